"""Runs a pipeline's entries on many images: our steps on all at once, and anything else a sample at a time."""

import copy
import functools
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from ..base import draws, timing
from ..plans.steps import Step, Values
from ..storage.buffers import FRESH, Buffers
from ..table.column import SLAB_BYTES
from ..table.field import IMAGE, Field, numpy_dtype
from ..table.pictures import Picture
from . import scale
from .base import Compose, RandomApply
from .conversions import Normalize
from .images import Images, from_picture, to_picture, to_values
from .reading import Entry, walk
from .resizing import Resizing


class _Group(NamedTuple):
    """Some of the samples of a call, with their positions among all of them in ``places``.

    ``content`` is ``Images`` if the samples are stacked, and otherwise a list of whatever the user's code returned.
    """

    places: np.ndarray
    content: Images | list[Any]


def check(entry: Entry, images: Field) -> Field:
    """The field that an entry's step makes of such images.

    Raises ValueError if the step cannot take them, or would give another result than the user's own object.
    """
    assert entry.step is not None
    has_alpha = entry.on_pictures and images.name == IMAGE and images.dtype == torch.uint8 and images.shape[0] in (2, 4)
    if has_alpha and not entry.is_ours and entry.step._blends() and not entry.step._any_device:
        raise ValueError("Pillow takes the last channel for transparency, unless the step stands after ToTensor.")
    return entry.step._output(images)


def output_of(entries: tuple[Entry, ...], images: Field) -> Field:
    """The field that the entries make of such images.

    Its dtype is None if the user's code decides the result, and a side is None if it differs between samples.
    """
    for entry in entries:
        if entry.step is None or images.dtype is None:
            return replace(images, dtype=None, shape=())
        if not isinstance(entry.step, RandomApply):
            images = entry.step._output(images)
        elif (applied := output_of(entry.inner, images)).dtype != images.dtype:
            return replace(images, dtype=None, shape=())
        else:
            images = replace(
                images, shape=tuple(a if a == b else None for a, b in zip(images.shape, applied.shape, strict=True))
            )
    return images


def _each(content: Images | list[Any]) -> list[Any]:
    if isinstance(content, list):
        return content
    return (
        list(map(to_picture, content.values)) if content.is_picture else list(torch.as_tensor(content.values).unbind())
    )


def _as_image(value: Any, on_pictures: bool) -> Any:
    """A value from the user's code as (C, H, W), or None if our steps might not treat it as torchvision does."""
    if isinstance(value, np.ndarray):
        return None
    if on_pictures:
        return from_picture(value)
    plain = type(value) is torch.Tensor or (isinstance(value, torch.Tensor) and type(value).__name__ == "Image")
    fits = plain and value.ndim == 3 and value.is_cpu and not value.requires_grad and value.layout == torch.strided
    return value if fits and value.numel() and not value.is_complex() else None


def _stack(images: list[Any], memory: Buffers) -> Values:
    if isinstance(images[0], np.ndarray):
        return np.stack(images, out=memory.empty((len(images), *images[0].shape), images[0].dtype))
    return to_values(torch.stack(images).as_subclass(torch.Tensor).contiguous())


def resizes_pictures(entry: Entry) -> bool:
    """Whether an entry can take a ``Picture`` that has not been decoded yet."""
    step = entry.step
    return isinstance(step, Resizing) and step._blends() and bool(step.antialias or entry.on_pictures)


def _pieces(pictures: list[Picture]) -> list[np.ndarray]:
    """The pictures' positions in the list, cut into runs of a few megabytes."""
    ends = np.cumsum([picture.size for picture in pictures]) // SLAB_BYTES
    return np.split(np.arange(len(pictures)), np.flatnonzero(np.diff(ends)) + 1)


@dataclass(frozen=True)
class Run(Step):
    """The step that runs some entries of a pipeline, on the images or on their masks.

    We cannot see whether the user's code takes PIL images or tensors. If the entries fail before they have ever worked,
    ``otherwise`` is therefore tried, which is the same pipeline for the other kind of image.
    """

    entries: tuple[Entry, ...]
    on_host: bool = True
    role: str = IMAGE
    has_mask: bool = False  # whether a mask is moved beside these images, by a Run of its own with the same draws
    otherwise: "Run | None" = field(default=None, compare=False)
    # Empty until the entries have worked once. It is a container because the dataclass is frozen.
    worked: deque[bool] = field(default_factory=lambda: deque(maxlen=1), compare=False)

    takes_objects = True

    @functools.cached_property
    def random(self) -> bool:  # type: ignore[override]
        return any(entry.step and entry.step._random for entry in walk(self.entries))

    @functools.cached_property
    def runs_python(self) -> bool:  # type: ignore[override]
        return any(entry.step is None for entry in walk(self.entries))

    def _is_flat(self, shape: tuple[Any, ...]) -> bool:
        """Whether a sample is a mask of (H, W), which is given a channel axis while the steps run."""
        return self.role != IMAGE and len(shape) == 2

    def output(self, field: Field) -> Field:
        flat = self._is_flat(field.shape)
        found = output_of(self.entries, replace(field, name=self.role, shape=(1,) * flat + field.shape))
        return replace(found, name=field.name, shape=found.shape[flat:])

    def largest(self, field: Field) -> int | None:
        found = [replace(self, entries=self.entries[: end + 1]).output(field) for end in range(len(self.entries))]
        sizes = [int(np.prod(each.shape)) * numpy_dtype(each.dtype).itemsize for each in found if each.stacks]  # type: ignore[arg-type]
        return max(sizes) if found[-1].stacks else None

    def describe(self) -> list[tuple[str, str]]:
        def lines(entries: tuple[Entry, ...], indent: str) -> Iterator[tuple[str, str]]:
            for entry in entries:
                given = "a PIL image" if entry.on_pictures else "a tensor"
                yield indent + entry.name, "" if entry.step else f"on {given}, because {entry.why}"
                yield from lines(entry.inner, indent + "  ")

        return list(lines(self.entries, ""))

    def __call__(self, values: Any, memory: Buffers, seeds: np.ndarray | None = None) -> Any:
        # The user's code may seed torch's generator to get the same draw twice. Any of our steps that it calls must
        # therefore draw from that generator, so no seeds are offered to them.
        with timing.stage("transform"), draws.Offer(None):
            try:
                results = self._results(values, memory, seeds)
                self.worked.append(True)
                return results
            except (TypeError, AttributeError, ValueError) as error:
                if self.otherwise is None or self.worked:  # Once it has worked, the kind of image is not at fault.
                    raise
                try:
                    return self.otherwise._results(values, memory, seeds)
                except Exception:
                    raise error from None

    def _results(self, values: Any, memory: Buffers, seeds: np.ndarray | None) -> Any:
        if not len(values):
            return self._of_nothing(values)
        places, flat = np.arange(len(values)), self._is_flat(values[0].shape)
        entries = self.entries
        if isinstance(values, list) or (isinstance(values, np.ndarray) and values.dtype.hasobject):
            groups, entries = self._of_several_sizes([each[None] if flat else each for each in values], memory, seeds)
        elif flat or values.ndim == 4:
            own = copy.deepcopy(values) if self.otherwise and not self.worked else values
            groups = [_Group(places, Images(own[:, None] if flat else own, memory, self.role))]
        else:
            groups = [_Group(places, list(torch.as_tensor(values).unbind()))]
        for _, content in groups if entries is self.entries else ():
            if isinstance(content, Images):
                content.is_picture = entries[0].on_pictures
        groups = self._merged(self._through(entries, groups, seeds))
        for _, content in groups:
            if isinstance(content, Images):
                content.is_picture &= self.runs_python  # Only a ToPILImage can leave the results as PIL images.
        if len(groups) == 1 and isinstance(images := groups[0].content, Images) and not images.is_picture:
            return images.values[:, 0] if flat else images.values
        results: list[Any] = [None] * len(values)
        for some, content in groups:
            for place, result in zip(some.tolist(), _each(content), strict=True):
                results[place] = result[0] if flat else result
        return results

    def _decoded(self, image: Any, seed: np.ndarray | None) -> Any:
        """A ``Picture`` as an array, with the first entry done if that ``resizes_pictures``."""
        if not isinstance(image, Picture):
            return image
        if not resizes_pictures(first := self.entries[0]):
            return image.image()
        return first.step._of_picture(image, lambda count: draws.uniform(seed, first.number, count))  # type: ignore[union-attr, arg-type]

    def _of_several_sizes(
        self, images: list[Any], memory: Buffers, seeds: Any
    ) -> tuple[list[_Group], tuple[Entry, ...]]:
        """Runs the entries up to the first that gives all images one size. Returns the groups, and the entries left.

        Pictures are decoded a few at a time, so that they are never all held at full size.
        """
        found, groups = Field(self.role, torch.uint8, (images[0].shape[0], None, None)), []
        is_picture = isinstance(images[0], Picture)
        sizing = (n for n in range(len(self.entries) * is_picture) if output_of(self.entries[: n + 1], found).stacks)
        start, end = int(is_picture and resizes_pictures(self.entries[0])), next(sizing, len(self.entries) - 1) + 1
        for places in _pieces(images) if start < end and is_picture else [np.arange(len(images))]:
            some = [self._decoded(images[n], None if seeds is None else seeds[n : n + 1]) for n in places.tolist()]
            stacked = self._stacked(places, some, FRESH if start < end else memory)
            del some
            for _, content in stacked:
                content.is_picture = self.entries[0].on_pictures  # type: ignore[union-attr]
            for group in self._through(self.entries[start:end], stacked, seeds):
                if isinstance(group.content, Images):
                    # Reading the values carries out a noted crop, which frees the full-size pixels.
                    group.content.values, group.content.memory = group.content.values, memory
                groups.append(group)
        return self._merged(groups), self.entries[end:]

    def _of_nothing(self, values: Any) -> Any:
        """The result for no samples, with the right dtype and shape where those are known."""
        found = (
            self.output(Field(self.role, torch.as_tensor(values).dtype, values.shape[1:])) if values.ndim > 1 else None
        )
        return torch.empty(0, *found.shape, dtype=found.dtype) if found and found.stacks else []  # type: ignore[arg-type]

    def _stacked(self, places: np.ndarray, images: list[Any], memory: Buffers) -> list[_Group]:
        """A group for each shape and dtype."""
        alike = defaultdict(list)
        for number, image in enumerate(images):
            alike[image.shape, image.dtype].append(number)
        return [
            _Group(places[some], Images(_stack([images[number] for number in some], memory), memory, self.role))
            for some in alike.values()
        ]

    def _merged(self, groups: list[_Group]) -> list[_Group]:
        """Joins the groups into one, in the samples' order, if they all have the same shape and dtype."""
        stacks: Any = [content for _, content in groups]
        if len(groups) < 2 or not all(isinstance(each, Images) for each in stacks):
            return groups
        if len({(each.field, each.is_picture) for each in stacks}) > 1:
            return groups
        places, first = np.sort(np.concatenate([some for some, _ in groups])), stacks[0].values
        shape = (len(places), *first.shape[1:])
        out = stacks[0].memory.empty(shape, first.dtype) if isinstance(first, np.ndarray) else first.new_empty(shape)
        for (some, _), images in zip(groups, stacks, strict=True):
            out[np.searchsorted(places, some)] = images.values
        stacks[0].values = out
        return [_Group(places, stacks[0])]

    def _through(self, entries: tuple[Entry, ...], groups: list[_Group], seeds: Any) -> list[_Group]:
        for is_python, some in itertools.groupby(entries, lambda entry: entry.step is None):
            run = list(some)
            if is_python:
                groups = [self._as_written(run, group) for group in groups]
                continue
            for entry, after in zip(run, [*run[1:], None], strict=True):
                groups = [found for group in groups for found in self._one(entry, after, group, seeds)]
                groups = self._merged(groups) if entry.inner or entry.step._geometric else groups  # type: ignore[union-attr]
        return groups

    def _as_written(self, entries: list[Entry], group: _Group) -> _Group:
        # v2's steps look at their input's class, which stacking has lost.
        marking = [entries[0].to_image] if entries[0].to_image and isinstance(group.content, Images) else []
        function = Compose([*marking, *(entry.written for entry in entries)])
        if self.worked:
            return _Group(group.places, list(map(function, _each(group.content))))
        return _Group(group.places, scale.checked_map(entries[0].name, function, _each(group.content)))

    def _one(self, entry: Entry, after: Entry | None, group: _Group, seeds: Any) -> list[_Group]:
        """Runs one of our steps on a group. ``after`` is the next entry, which may take over this step's work."""
        places, content = group
        assert entry.step is not None
        if isinstance(entry.step, RandomApply):
            return self._on_some(entry, entry.step.p, group, seeds)
        if isinstance(content, list):
            images = [_as_image(value, entry.on_pictures) for value in content]
            if any(image is None for image in images):
                found = next(value for value, image in zip(content, images, strict=True) if image is None)
                kind = f"a PIL image of mode {found.mode}" if isinstance(found, Image.Image) else type(found).__name__
                return [self._instead(entry, group, f"an earlier step gives it {kind}.")]
            groups = self._stacked(places, images, FRESH)
            for _, stacked in groups:
                stacked.is_picture = entry.on_pictures  # type: ignore[union-attr]
            return [found for each in groups for found in self._one(entry, after, each, seeds)]
        if after and isinstance(after.step, Normalize) and after.step._fuses_with(entry.step, content):
            content.is_picture, content.unscaled = False, True
            return [group]
        try:
            check(entry, content.field)
        except ValueError as error:
            if entry.is_ours or self.role != IMAGE:
                raise
            return [self._instead(entry, group, str(error))]
        content.is_picture = entry.on_pictures
        entry.step._run(content, lambda count: draws.uniform(seeds[places], entry.number, count))
        content.is_picture = entry.on_pictures and not entry.step._ends_pictures
        return [group]

    def _instead(self, entry: Entry, group: _Group, why: str) -> _Group:
        """Calls the user's own object, because our step cannot take the values that have reached it."""
        if self.has_mask and entry.step and entry.step._geometric:
            raise ValueError(f"{entry.name} cannot move the mask with its image, because {why}")
        return self._as_written([entry], group)

    def _on_some(self, entry: Entry, chance: float, group: _Group, seeds: np.ndarray) -> list[_Group]:
        """Runs a RandomApply: splits the group by each sample's draw, and runs the inner entries on one part."""

        def part(chosen: np.ndarray) -> list[_Group]:
            places, content = group
            if chosen.all() or not chosen.any():
                return [group] * bool(chosen.any())
            if isinstance(content, list):
                return [_Group(places[chosen], list(itertools.compress(content, chosen)))]
            images = Images(content.values[chosen], content.memory, self.role)
            images.is_picture = content.is_picture
            return [_Group(places[chosen], images)]

        applies = draws.uniform(seeds[group.places], entry.number, 1)[:, 0] < chance
        return part(~applies) + self._through(entry.inner, part(applies), seeds)


@dataclass(frozen=True)
class EachTarget(Step):
    """Calls a ``target_transform`` on each label."""

    function: Callable[[Any], Any]

    on_host = takes_objects = runs_python = True

    def output(self, field: Field) -> Field:
        return replace(field, dtype=None, shape=())

    def describe(self) -> list[tuple[str, str]]:
        return [("target_transform", "which does not hold up the images")]

    def __call__(self, values: Any, memory: Buffers, seeds: np.ndarray | None = None) -> Any:
        with timing.stage("transform"):
            labels = values.tolist() if values.dtype == np.int64 else torch.as_tensor(values).unbind()
            targets = list(map(self.function, labels))
            # Collating whole numbers batch by batch would hold the GIL for longer than reading the images takes.
            return np.fromiter(targets, np.int64, len(targets)) if set(map(type, targets)) == {int} else targets
