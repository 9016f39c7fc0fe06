"""The first step of a custom dataset's pipeline. It calls ``__getitem__``, and sorts the samples into fields."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...base import timing
from ...table.column import LazyRow, objects
from ...table.field import IMAGE, MASK
from ...transforms.engine import extra_fields
from ...transforms.engine.large_images import join_pieces
from ...transforms.engine.step import Batch, Compound, Line, Step, lines_of, run
from .encoded import Encoded
from .forms import Form, bytes_of, check_kinds, size_of
from .layout import Layout, misfit
from .masks import Masks

_PIECE_BYTES = 16 << 20  # This much of decoded images goes through the steps before more samples are fetched.
_SMALL = 1 << 15  # Below this many bytes for an image, a whole batch is fetched at once.


def items_of(dataset: Any, indices: list[int]) -> Sequence[Any]:
    """Fetch samples as ``DataLoader`` does, through ``__getitems__`` if the dataset has it."""
    if get_items := getattr(dataset, "__getitems__", None):
        return list(get_items(indices))
    return [dataset[index] for index in indices]


@dataclass(frozen=True)
class _Always:
    """A stand-in dataset for the warm-up, which returns one sample for every index."""

    sample: Any

    def __getitem__(self, index: int) -> Any:
        return self.sample


@dataclass(frozen=True, eq=False)
class GetItems(Compound):
    """The step that fetches the dataset's samples for a batch, and runs the ``steps`` that make their images small."""

    dataset: Any
    layout: Layout
    fields: tuple[str, ...]  # those of the layout that are wanted
    kinds: dict[str, str]  # of the image and the mask
    form: Form
    masks: Masks | None
    mover: Any  # the transform, if it may move pixels
    first_sample: Any
    steps: tuple[Step, ...] = ()

    runs_custom_code = True
    is_splittable = False

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.fields, *super().names]))

    def describe(self, name: str) -> list[Line]:
        return lines_of(self.steps, name)

    def for_warm_up(self) -> "GetItems | None":
        if any(step.runs_custom_code for step in self.steps):
            return None
        return replace(self, dataset=_Always(self.first_sample))

    def alone(self) -> "GetItems":
        """Return this step for another library, which decodes and transforms. Nothing is cached or left unread."""
        form = self.form
        if isinstance(form, Encoded):
            form = replace(form, cached=None)
        masks = self.masks
        if masks:
            masks = replace(masks, is_deferred=False)
        return replace(self, form=form, masks=masks, steps=())

    def __call__(self, batch: Batch) -> Batch:
        if isinstance(self.dataset, _Always):
            batch.values[IMAGE][:] = 0  # It is sample 0, and must be cached under that index.
        indices = batch.values[IMAGE].tolist()
        pieces = []
        for positions, samples in self._few_at_a_time(indices):
            if len(positions) == len(batch):
                piece = batch
            else:
                piece = batch.select(positions, self._given(batch))
            with timing.stage("read"):
                self._fill(piece, samples, piece.values[IMAGE].tolist())
            del samples
            run(self.steps, piece)
            if piece is batch:
                return batch
            piece.apply_pending_crops()
            pieces.append((positions, piece))
        return join_pieces(batch, pieces, self.names)

    def _given(self, batch: Batch) -> list[str]:
        return [name for name in self.names if name in batch.values]

    def _few_at_a_time(self, indices: list[int]) -> Iterator[tuple[np.ndarray, Sequence[Any]]]:
        """Yield positions in the batch with their samples, in pieces if the images are large."""
        if not self.steps or self.form.size < _SMALL or hasattr(self.dataset, "__getitems__"):
            yield np.arange(len(indices)), items_of(self.dataset, indices)
            return
        samples: list[Any] = []
        size = 0
        for end, index in enumerate(indices, 1):
            samples.append(self.dataset[index])
            size += bytes_of(self.layout.fields_of(samples[-1:], [index])[IMAGE][0])
            if size >= _PIECE_BYTES or end == len(indices):
                yield np.arange(end - len(samples), end), samples
                samples = []
                size = 0

    def _fill(self, batch: Batch, samples: Sequence[Any], indices: list[int]) -> None:
        fields = self.layout.fields_of(samples, indices)
        for role, kind in self.kinds.items():
            check_kinds(fields[role], indices, kind, role)
        for name in self.fields:
            if name not in self.kinds:
                self._check_extra_field(name, fields[name][0])
                batch.values[name] = objects(list(fields[name]))
        batch.values[IMAGE] = self.form.values(fields[IMAGE], indices, batch)
        if self.masks:
            batch.values[MASK] = self.masks.values(fields[MASK], indices)
            if not self.masks.as_given:
                self._check_sizes(batch, fields[IMAGE], indices)

    def _check_extra_field(self, name: str, value: Any) -> None:
        """Refuse an extra field, such as boxes, that the transform would leave behind.

        The first sample may have had no boxes. Checking one sample of each batch is enough to notice them.
        """
        if self.mover is not None and extra_fields.has_two_axes(value):
            extra_fields.refuse_without_field(self.mover, extra_fields.in_sample(self.layout.places[name]))

    def _check_sizes(self, batch: Batch, images: Sequence[Any], indices: list[int]) -> None:
        if isinstance(self.form, Encoded):
            sizes = [tuple(image.shape[-2:]) for image in batch.values[IMAGE]]
        else:
            sizes = list(map(size_of, images))
        for index, size, mask in zip(indices, sizes, batch.values[MASK], strict=True):
            if type(mask) is not LazyRow and mask.shape[-2:] != size:
                problem = f"its mask is {mask.shape[-2:]}, but its image is {size}."
                remedy = "For a target of another size, leave out masks=, and pass a function as transforms=."
                raise misfit(index, f"{problem} {remedy}")
