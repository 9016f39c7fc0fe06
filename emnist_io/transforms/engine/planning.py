"""From a dataset's ``transform`` to its steps."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from ...table.field import ANYTHING, IMAGE, MASK, Field
from ...table.table import Table
from ..adapters.from_torchvision import by_role, read
from ..adapters.libraries import (
    OURS,
    ancestors,
    in_order,
    is_albumentations,
    is_stock,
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
from .advice import stock_advice
from .batched import BatchedTransform
from .branching import Routed, either
from .casting import Cast, CastMask, as_given
from .custom_code import PerSampleCalls, call_of
from .load_planning import decodes_one_by_one, decoding, encoded, grouped_by_size, with_loading
from .per_sample import with_custom_code_together
from .step import Fields, Line, Step
from .views import Fork, in_view


def _stock_class(written: Any) -> Any:
    """Our class for the step that this object is, or is derived from. ``Transform`` if there is none."""
    if timm_name(written) and isinstance(transform := read(written), Transform):
        return type(transform)
    kinds = (OURS[name] for name in ancestors(written) if name in OURS)
    return next((kind for kind in kinds if issubclass(kind, Transform)), Transform)


def _given_in_words(written: Any, image: Field) -> str:
    if is_albumentations(written):
        return "a NumPy array"
    if image.is_pil is None:
        return "what the step before it returns"
    return "a PIL image" if image.is_pil else "a tensor"


class _Planner:
    """Goes through a pipeline, and keeps track of what the batch is like at each step."""

    def __init__(self, fields: Fields, dtype: torch.dtype) -> None:
        self.fields = fields | {IMAGE: as_given(fields[IMAGE])}
        self._dtype = dtype
        is_chosen = dtype.is_floating_point and dtype != torch.float32
        self._floats = dtype if is_chosen else torch.get_default_dtype()  # what ToTensor gives
        self._stored = fields[IMAGE].dtype  # None once a conversion or the user's code has had the values
        self._has_mask = MASK in fields
        self._numbers = itertools.count()

    def steps(self, transforms: list[Any]) -> list[Step]:
        steps: list[Step] = []
        for written in (written for transform in transforms for written in in_order(transform)):
            if steps and isinstance(steps[-1], PerSampleCalls):
                steps[-1] = steps[-1].before(written)
            for step in self._steps_of(written):
                self.fields = step.output(self.fields)
                if steps and isinstance(steps[-1], PerSampleCalls) and isinstance(step, PerSampleCalls):
                    step = steps.pop().then(step)  # type: ignore[attr-defined]
                steps.append(step)
        return steps

    def closed(self, steps: list[Step]) -> list[Step]:
        """The steps with their end. A PIL image that is left becomes a tensor, as if there were no transform."""
        if steps and isinstance(steps[-1], PerSampleCalls) and (last := steps[-1].as_last()):
            return [*steps[:-1], last]
        is_left = self.fields[IMAGE].is_pil is not False or self._stored not in (None, self._dtype)
        return [*steps, Cast(self._dtype, self._stored)] if is_left else steps

    def _steps_of(self, written: Any) -> Iterator[Step]:
        is_pil = self.fields[IMAGE].is_pil
        if torchvision_name(written) == "ToPILImage" and is_pil and written.mode is None:
            next(self._numbers)
            return
        if self._implies_to_tensor(written):
            yield Cast(self._floats, self._stored)
            self._stored = None
        transform, number = read(written), next(self._numbers)
        step = (
            self._routed(transform, number)
            if isinstance(transform, Routing)
            else self._known(written, transform, number)
        )
        yield self._as_written(written, step) if isinstance(step, str) else step
        if issubclass(_stock_class(written), Conversion) and not self.fields[IMAGE].is_pil:
            self._stored = None
        if isinstance(step, BatchedTransform) and self._has_mask and isinstance(getattr(written, "dtype", None), dict):
            if dtype := by_role(written.dtype)[1]:
                yield CastMask(dtype)

    def _implies_to_tensor(self, written: Any) -> bool:
        kind = _stock_class(written)
        if not kind._needs_tensor:
            return False
        takes_integers = kind is RandomErasing and written.value not in (None, "random")
        needs_floats = not takes_integers and not (kind is GaussianNoise and self._stored == torch.uint8)
        return self.fields[IMAGE].is_pil is not False or (needs_floats and self._stored not in (None, self._floats))

    def _routed(self, routing: Routing, number: int) -> Routed | str:
        before, branches, outputs, stored = self.fields, [], [], set()
        for transforms in routing._branches():
            branch = copy.copy(self)
            branches.append(tuple(branch.steps(list(transforms))))
            outputs.append(branch.fields[IMAGE])
            stored.add(branch._stored)
        expects_a_kind = before[IMAGE].is_pil is not None  # Steps after the user's code take whatever comes.
        if isinstance(routing, RandomOrder) and expects_a_kind and either(before[IMAGE], *outputs).kind == ANYTHING:
            return "what its steps are given depends on their order"
        self._stored = self._stored if stored == {self._stored} else None
        return Routed(routing, tuple(branches), number)

    def _known(self, written: Any, transform: Transform | str, number: int) -> BatchedTransform | str:
        """The step that runs an object on whole batches, or the reason that there is none."""
        image = self.fields[IMAGE]
        if isinstance(transform, str):
            return transform
        if type(transform) is ToTensor:
            transform = ToTensorOf(self._floats)
        if isinstance(transform, ToTensor | PILToTensor) and self._stored and not image.is_pil:
            written = transform  # torchvision's would refuse the stored values, which no PIL image can hold.
        step = BatchedTransform(transform, number, written, type(written), self._has_mask, image.kind == ANYTHING)
        why = step.refusal(self.fields)
        if image.is_pil and step.is_ours and isinstance(transform, ToDtype) and not transform.scale:
            why = "it is given a PIL image. Put ToTensor() before it for values in 0..1, or ToImage() for 0..255"
        if why and step.is_ours and len(image.shape) == 3:
            raise ValueError(f"transform, {transform}: {why}.")
        return why or step

    def _as_written(self, written: Any, why: str) -> PerSampleCalls:
        if self._has_mask and not takes_mask(written):
            extra_fields.refuse_without_mask(written, why)
        if not is_stock(written):
            self._stored = None
        reason = f"on {_given_in_words(written, self.fields[IMAGE])}, because {why}. {stock_advice(written)}"
        return PerSampleCalls((call_of(written),), self._has_mask, (Line(name_of(written), reason.rstrip()),))


def _in_views(of_views: Iterable[list[Step]]) -> list[Step]:
    return [in_view(view, step) for view, steps in enumerate(of_views) for step in steps]


def _with_views(table: Table, planner: _Planner, shared: list[Step], views: Views) -> tuple[Table, list[Step]]:
    """``shared`` are the steps before the views, which ``planner`` has been through."""
    of_views = []
    for transform in views.transforms:
        branch = copy.copy(planner)
        of_views.append(with_custom_code_together(branch.closed(branch.steps([transform]))))
    roles = tuple(role for role in (IMAGE, MASK) if role in table.fields)
    if not shared and any(decodes_one_by_one(table, steps) for steps in of_views):
        decodes, others = zip(*(decoding(table, steps) for steps in of_views), strict=True)
        fork = Fork(len(of_views), roles, decodes)
        return encoded(table, fork), [fork, *_in_views(others)]
    grouped = [grouped_by_size(steps, planner.fields) for steps in of_views]
    return with_loading(table, [*shared, Fork(len(of_views), roles), *_in_views(grouped)])


def plan_transform(
    table: Table, transform: Any, dtype: torch.dtype, aliases: Mapping[str, Any], of_labels: Sequence[Step]
) -> tuple[Table, list[Step]]:
    """The steps for a ``transform`` and then ``of_labels``, and the table to read. ``dtype`` is the dataset's."""
    if moves_pixels(transform) is not False and (left := extra_fields.field_on_image(table, aliases)):
        for written in in_order(transform):
            extra_fields.refuse_without_field(written, left)
    planner, parts = _Planner(table.fields, dtype), list(in_order(transform))
    if parts and type(parts[-1]) is Views:
        table, steps = _with_views(table, planner, with_custom_code_together(planner.steps(parts[:-1])), parts[-1])
        return table, with_custom_code_together([*steps, *of_labels])
    steps = planner.closed(planner.steps(parts))
    if any(step.custom_parts for step in steps):
        return with_loading(table, with_custom_code_together([*steps, *of_labels]))
    table, steps = with_loading(table, steps)
    return table, [*steps, *of_labels]


def plan_whole_sample(table: Table, step: Step) -> tuple[Table, list[Step]]:
    """For a step that is given each whole sample, with its image as a ``transform`` would get it."""
    return with_loading(table, [step]) if IMAGE in table.fields else (table, [step])


def takes_image_and_mask(transforms: Any) -> bool:
    """Whether an object that is passed as ``transforms=`` is a library's pipeline, which ``transform=`` takes too."""
    return all(is_albumentations(each) or is_stock(each) for each in in_order(transforms))


def _leaves(transform: Any) -> Iterator[Transform | str]:
    """What ``read`` makes of each object in a pipeline, also of those within a ``RandomApply`` and its kin."""
    for written in () if transform is None else in_order(transform):
        if isinstance(found := read(written), Routing):
            for part in found.transforms:
                yield from _leaves(part)
        else:
            yield found


def only_augments(transform: Any) -> bool:
    """Whether a model that is trained with this transform can be evaluated on a dataset's images without it."""

    def is_optional(step: Transform | str) -> bool:
        # The random crops set a size, which the images for evaluation need not have.
        is_augmentation = isinstance(step, Transform) and step._random and not step._sets_size
        return is_augmentation or type(step) is ToTensor

    return all(map(is_optional, _leaves(transform)))


def may_normalize(transform: Any) -> bool:
    """Whether the transform has a ``Normalize``, or code of the user's that could do the same."""
    return any(isinstance(step, str | Normalize) for step in _leaves(transform))


def normalizes(transform: Any) -> bool:
    return any(isinstance(step, Normalize) for step in _leaves(transform))
