"""Turns a dataset's ``transform`` into steps."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from ...table.field import ANYTHING, IMAGE, MASK, Field
from ...table.table import Table
from ..adapters.from_torchvision import by_role, read
from ..adapters.libraries import (
    BUILT_INS,
    ancestors,
    flattened,
    is_albumentations,
    is_library_transform,
    moves_pixels,
    name_of,
    takes_mask,
    timm_name,
    torchvision_name,
)
from ..ops.base import Transform
from ..ops.containers import RandomOrder, Routing, Views
from ..ops.conversions import Conversion, Normalize, PILToTensor, ToDtype, ToTensor, ToTensorOf
from ..ops.erasing import RandomErasing
from ..ops.filters import GaussianNoise
from . import extra_fields
from .advice import batching_advice
from .batched import BatchedTransform
from .branching import Routed, either
from .casting import Cast, CastMask, as_given
from .custom_code import PerSampleCalls, call_of
from .load_planning import decodes_one_by_one, decoding, encoded, grouped_by_size, with_loading
from .per_sample import with_custom_code_together
from .step import Fields, Line, Step
from .views import Fork, in_view

_NEEDS_TENSOR = "it is given a PIL image. Put ToTensor() before it for values in 0..1, or ToImage() for 0..255"


def _refuse_fill_by_name(original: Any) -> None:
    """Raise for a transform of torchvision's with our form of ``fill``, which it would ignore."""
    fill = getattr(original, "fill", None)
    if torchvision_name(original) and isinstance(fill, Mapping) and fill.keys() & {IMAGE, MASK}:
        remedy = 'Pass fill={tv_tensors.Mask: 255, "others": 0}'
        raise ValueError(f'torchvision\'s {name_of(original)} ignores the keys "image" and "mask" of fill=. {remedy}.')


def _built_in_class(original: Any) -> Any:
    """Return the built-in transform class that an object matches or derives from, or ``Transform`` if there is none."""
    if timm_name(original):
        transform = read(original)
        if isinstance(transform, Transform):
            return type(transform)
    for name in ancestors(original):
        if name in BUILT_INS and issubclass(BUILT_INS[name], Transform):
            return BUILT_INS[name]
    return Transform


def _describe_input(original: Any, image: Field) -> str:
    if is_albumentations(original):
        return "a NumPy array"
    if image.is_pil is None:
        return "what the transform before it returns"
    if image.is_pil:
        return "a PIL image"
    return "a tensor"


class _Planner:
    """Goes through the user's transforms, and keeps track of the batch's fields after each.

    Here ``original`` is an object that the user passed, and ``transform`` is the built-in transform that matches it.
    """

    def __init__(self, fields: Fields, dtype: torch.dtype) -> None:
        self.fields = fields | {IMAGE: as_given(fields[IMAGE])}
        self._dtype = dtype
        if dtype.is_floating_point and dtype != torch.float32:
            self._to_tensor_dtype = dtype
        else:
            self._to_tensor_dtype = torch.get_default_dtype()
        self._stored = fields[IMAGE].dtype  # None once a conversion or custom code has had the values
        self._has_mask = MASK in fields
        self._skipped_dtype: Any = None  # v2's ToDtype without scale, if it has passed a PIL image on unchanged
        self._numbers = itertools.count()  # Copies of the planner share it, so no two steps get the same number.

    def steps(self, transforms: list[Any]) -> list[Step]:
        """Return the steps for these transforms. Neighboring per-sample calls become one step."""
        steps: list[Step] = []
        for original in itertools.chain.from_iterable(map(flattened, transforms)):
            if steps and isinstance(steps[-1], PerSampleCalls):
                steps[-1] = steps[-1].before(original)
            for step in self._steps_of(original):
                self.fields = step.output(self.fields)
                if steps and isinstance(steps[-1], PerSampleCalls) and isinstance(step, PerSampleCalls):
                    steps[-1] = steps[-1].then(step)
                else:
                    steps.append(step)
        return steps

    def closed(self, steps: list[Step]) -> list[Step]:
        """Return the steps with their final conversion. A PIL image becomes a tensor, as if there were no transform."""
        if steps and isinstance(steps[-1], PerSampleCalls):
            last = steps[-1].as_last()
            if last is not None:
                return [*steps[:-1], last]
        self._refuse_implied_scaling()
        may_be_pil = self.fields[IMAGE].is_pil is not False
        if may_be_pil or self._stored not in (None, self._dtype):
            return [*steps, Cast(self._dtype, self._stored)]
        return steps

    def _steps_of(self, original: Any) -> Iterator[Step]:
        """Yield the steps for one object. The caller updates ``self.fields`` after each, and this relies on that."""
        if torchvision_name(original) == "ToPILImage" and self.fields[IMAGE].is_pil and original.mode is None:
            next(self._numbers)
            return
        if self._has_mask:
            _refuse_fill_by_name(original)
        if torchvision_name(original) == "ToDtype" and self.fields[IMAGE].is_pil and not original.scale:
            self._skipped_dtype = original
        if self._implies_to_tensor(original):
            self._refuse_implied_scaling()
            yield Cast(self._to_tensor_dtype, self._stored)
            self._stored = None
        step = self._main_step(original)
        yield step
        if issubclass(_built_in_class(original), Conversion) and not self.fields[IMAGE].is_pil:
            self._stored = None
        if isinstance(step, BatchedTransform) and self._has_mask and isinstance(getattr(original, "dtype", None), dict):
            _, mask_dtype = by_role(original.dtype)
            if mask_dtype:
                yield CastMask(mask_dtype)

    def _refuse_implied_scaling(self) -> None:
        """Raise instead of dividing a PIL image by 255, if the user has asked for its values without scaling."""
        if self._skipped_dtype is not None and self.fields[IMAGE].is_pil:
            raise ValueError(f"transform, {self._skipped_dtype}: {_NEEDS_TENSOR}.")

    def _main_step(self, original: Any) -> Step:
        """Return the step that runs an object: batched if possible, and otherwise per sample."""
        transform = read(original)
        number = next(self._numbers)
        step_or_reason: Step | str
        if isinstance(transform, str):
            step_or_reason = transform
        elif isinstance(transform, Routing):
            step_or_reason = self._routed(transform, number)
        else:
            step_or_reason = self._batched(original, transform, number)
        if isinstance(step_or_reason, str):
            return self._per_sample(original, step_or_reason)
        return step_or_reason

    def _implies_to_tensor(self, original: Any) -> bool:
        """Return whether an object needs tensors, or floats, which the images may not be yet."""
        kind = _built_in_class(original)
        if not kind._needs_tensor:
            return False
        erases_with_constant = kind is RandomErasing and original.value not in (None, "random")
        adds_noise_to_bytes = kind is GaussianNoise and self._stored == torch.uint8
        if self.fields[IMAGE].is_pil is not False:
            return True
        if erases_with_constant or adds_noise_to_bytes:
            return False
        return self._stored not in (None, self._to_tensor_dtype)

    def _routed(self, routing: Routing, number: int) -> Routed | str:
        """Return the step for a ``RandomApply``, ``RandomChoice`` or ``RandomOrder``, or the reason there is none."""
        image = self.fields[IMAGE]
        branches = []
        outputs = []
        stored_dtypes = set()
        for transforms in routing._branches():
            planner = copy.copy(self)
            branches.append(tuple(planner.steps(list(transforms))))
            outputs.append(planner.fields[IMAGE])
            stored_dtypes.add(planner._stored)
        expects_a_kind = image.is_pil is not None  # Steps after custom code take whatever comes.
        if isinstance(routing, RandomOrder) and expects_a_kind and either(image, *outputs).kind == ANYTHING:
            return "what its transforms are given depends on their order"
        if stored_dtypes != {self._stored}:
            self._stored = None
        return Routed(routing, tuple(branches), number)

    def _batched(self, original: Any, transform: Transform, number: int) -> BatchedTransform | str:
        """Return the step that runs an object on whole batches, or the reason that there is none."""
        image = self.fields[IMAGE]
        if type(transform) is ToTensor:
            transform = ToTensorOf(self._to_tensor_dtype)
        if isinstance(transform, ToTensor | PILToTensor) and self._stored and not image.is_pil:
            original = transform  # torchvision's would refuse the stored values, which no PIL image can hold.
        follows_custom_code = image.kind == ANYTHING
        step = BatchedTransform(transform, number, original, type(original), self._has_mask, follows_custom_code)
        why = step.refusal(self.fields)
        if image.is_pil and step.is_ours and isinstance(transform, ToDtype) and not transform.scale:
            why = _NEEDS_TENSOR
        if not why:
            return step
        if step.is_ours and len(image.shape) == 3:
            raise ValueError(f"transform, {transform}: {why}.")
        return why

    def _per_sample(self, original: Any, why: str) -> PerSampleCalls:
        """Return the step that calls an object on each sample. ``why`` is the reason that it cannot run batched."""
        if self._has_mask and not takes_mask(original):
            extra_fields.refuse_without_mask(original, why)
        if not is_library_transform(original):
            self._stored = None
        reason = f"on {_describe_input(original, self.fields[IMAGE])}, because {why}. {batching_advice(original)}"
        line = Line(name_of(original), reason.rstrip())
        return PerSampleCalls((call_of(original),), self._has_mask, (line,))


def _in_views(steps_by_view: Iterable[list[Step]]) -> list[Step]:
    return [in_view(view, step) for view, steps in enumerate(steps_by_view) for step in steps]


def _with_views(table: Table, planner: _Planner, shared: list[Step], views: Views) -> tuple[Table, list[Step]]:
    """Plan a transform that ends in ``Views``. ``shared`` are the steps before it, which ``planner`` has made."""
    steps_by_view = []
    for transform in views.transforms:
        view_planner = copy.copy(planner)
        steps = view_planner.closed(view_planner.steps([transform]))
        steps_by_view.append(with_custom_code_together(steps))
    roles = tuple(role for role in (IMAGE, MASK) if role in table.fields)
    if not shared and any(decodes_one_by_one(table, steps) for steps in steps_by_view):
        decodes, others = zip(*(decoding(table, steps) for steps in steps_by_view), strict=True)
        fork = Fork(len(steps_by_view), roles, decodes)
        return encoded(table, fork), [fork, *_in_views(others)]
    grouped = [grouped_by_size(steps, planner.fields) for steps in steps_by_view]
    return with_loading(table, [*shared, Fork(len(steps_by_view), roles), *_in_views(grouped)])


def plan_transform(
    table: Table, transform: Any, dtype: torch.dtype, aliases: Mapping[str, Any], of_labels: Sequence[Step]
) -> tuple[Table, list[Step]]:
    """Return the table to read, and the steps for ``transform`` and then ``of_labels``. ``dtype`` is the dataset's."""
    if moves_pixels(transform) is not False:
        spatial_field = extra_fields.field_on_image(table, aliases)
        if spatial_field:
            for original in flattened(transform):
                extra_fields.refuse_without_field(original, spatial_field)
    planner = _Planner(table.fields, dtype)
    parts = list(flattened(transform))
    if parts and type(parts[-1]) is Views:
        shared = with_custom_code_together(planner.steps(parts[:-1]))
        table, steps = _with_views(table, planner, shared, parts[-1])
        return table, with_custom_code_together([*steps, *of_labels])
    steps = planner.closed(planner.steps(parts))
    if any(step.custom_parts for step in steps):
        return with_loading(table, with_custom_code_together([*steps, *of_labels]))
    table, steps = with_loading(table, steps)
    return table, [*steps, *of_labels]


def plan_whole_sample(table: Table, step: Step) -> tuple[Table, list[Step]]:
    """Return the table and the steps for a step that takes each whole sample, with its image as a transform gets it."""
    if IMAGE not in table.fields:
        return table, [step]
    return with_loading(table, [step])


def takes_image_and_mask(transforms: Any) -> bool:
    """Return whether an object passed as ``transforms=`` is a library's pipeline, which ``transform=`` takes too."""
    return all(is_albumentations(part) or is_library_transform(part) for part in flattened(transforms))


def _leaves(transform: Any) -> Iterator[Transform | str]:
    """Yield what ``read`` makes of each object, also within a ``RandomApply``, ``RandomChoice`` or ``RandomOrder``."""
    if transform is None:
        return
    for original in flattened(transform):
        built_in = read(original)
        if isinstance(built_in, Routing):
            for part in built_in.transforms:
                yield from _leaves(part)
        else:
            yield built_in


def only_augments(transform: Any) -> bool:
    """Return whether a model that is trained with this transform can be evaluated on a dataset's images without it."""

    def is_optional(leaf: Transform | str) -> bool:
        # The random crops set a size, which the images for evaluation need not have.
        is_augmentation = isinstance(leaf, Transform) and leaf._random and not leaf._sets_size
        return is_augmentation or type(leaf) is ToTensor

    return all(map(is_optional, _leaves(transform)))


def may_normalize(transform: Any) -> bool:
    """Return whether the transform has a ``Normalize``, or custom code that could do the same."""
    return any(isinstance(leaf, str | Normalize) for leaf in _leaves(transform))


def normalizes(transform: Any) -> bool:
    """Return whether the transform has a ``Normalize``."""
    return any(isinstance(leaf, Normalize) for leaf in _leaves(transform))
