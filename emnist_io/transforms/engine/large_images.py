"""The step that reads large images a few at a time, so that a batch of them is never held at full size."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...base import timing
from ...base.errors import DataError
from ...base.threads import ordered_map
from ...storage.buffers import FRESH
from ...table.column import SLAB_BYTES, LazyRow, is_lazy, read_rows
from ...table.field import IMAGE, MASK
from ..ops.resizing import Resizing
from .batched import BatchedTransform
from .casting import ToPIL, as_given
from .lazy_images import LazyImages
from .stacking import Group, rejoin
from .step import Batch, Compound, Fields, Step, output_of, run


def _sizes(values: Any) -> list[tuple[int, ...]]:
    if values.dtype.hasobject:
        return [tuple(value.shape[-2:]) for value in values]
    return [tuple(values.shape[-2:])] * len(values)


def check_masks(batch: Batch, image: str, mask: str) -> None:
    """Raise if a mask's size differs from its image's. Images of one size were checked when the dataset was opened."""
    images = batch.values[image]
    masks = batch.values[mask]
    if not (images.dtype.hasobject or masks.dtype.hasobject):
        return
    for position, (image_size, mask_size) in enumerate(zip(_sizes(images), _sizes(masks), strict=True)):
        if image_size != mask_size:
            problem = f"the mask of sample {batch.indices[position]} is {mask_size}, but its image is {image_size}."
            raise DataError(f"{batch.name_of(position, mask)}: {problem}")


def read_deferred(piece: Batch) -> Batch:
    """Read the deferred images and masks, in place. Those whose shape is known wait until their pixels are needed."""
    deferred = [role for role in (IMAGE, MASK) if is_lazy(piece.values.get(role))]
    for role in deferred:
        rows = piece.values[role]
        if not all(type(row) is LazyRow and row.shape for row in rows):
            with timing.stage("read"):
                piece.values[role] = read_rows(rows)
    if deferred and MASK in piece.values:
        check_masks(piece, IMAGE, MASK)
    for role in deferred:
        if is_lazy(piece.values[role]):
            piece.values[role] = LazyImages(piece.values[role].tolist(), role)
    return piece


def pieces_of(batch: Batch, names: Iterable[str], steps: Sequence[Step] = ()) -> list[Group]:
    """Cut a batch of deferred images into pieces that take a few megabytes at any point of ``steps``."""
    sizes = _largest_sizes(batch, steps)
    if is_lazy(batch.values.get(MASK)):
        sizes = sizes + [mask.size for mask in batch.values[MASK]]
    slab_numbers = np.cumsum(sizes) // SLAB_BYTES
    starts = np.flatnonzero(np.diff(slab_numbers)) + 1
    unpooled = replace(batch, memory=FRESH)
    present = [name for name in names if name in batch.values]
    return [(positions, unpooled.select(positions, present)) for positions in np.split(np.arange(len(batch)), starts)]


def _largest_sizes(batch: Batch, steps: Sequence[Step]) -> np.ndarray:
    """Return each image's bytes before or after its first resize, whichever is more.

    A resize to a given shorter side may make a narrow strip many times larger.
    """
    images = batch.values[IMAGE]
    sizes = np.array([image.size for image in images])
    sizing_steps = (step for step in steps if isinstance(step, BatchedTransform) and step.transform._sets_size)
    first = next(sizing_steps, None)
    # An image that has yet to be read is taken to have its column's shape.
    shapes = [image.shape or image.column.shape for image in images]
    if first is None or not isinstance(first.transform, Resizing) or set(map(len, shapes)) != {3}:
        return sizes
    channels = shapes[0][0]
    new_sizes = first.transform._new_sizes(first.uniform(batch.seeds), np.array(shapes)[:, 1:])
    return np.asarray(np.maximum(sizes, channels * new_sizes.prod(axis=1)))


def join_pieces(batch: Batch, pieces: Sequence[Group], names: Iterable[str]) -> Batch:
    """Replace the batch's fields ``names`` with the fields of its pieces, and return it."""
    for name in names:
        batch.values.pop(name, None)
    return rejoin(batch, pieces, list(pieces[0][1].values))


@dataclass(frozen=True)
class LoadLargeImages(Compound):
    """Reads a few deferred images, and runs ``steps`` on them, which make them small, before it reads the next."""

    steps: tuple[Step, ...]

    @property
    def _later_steps(self) -> tuple[Step, ...]:
        """The steps that are left to run after ``_load``."""
        return self.steps

    def output(self, fields: Fields) -> Fields:
        return output_of(self.steps, fields | {IMAGE: as_given(fields[IMAGE])})

    def _load(self, piece: Batch) -> Batch:
        piece = ToPIL()(read_deferred(piece))
        if self.steps[0].runs_custom_code:  # It would otherwise be read on the caller's thread.
            piece.apply_pending_crops()
        return piece

    def _pieces(self, batch: Batch) -> list[Group]:
        return pieces_of(batch, self.names, self.steps)

    def __call__(self, batch: Batch) -> Batch:
        if not batch.values[IMAGE].dtype.hasobject:  # They are small, and have been read.
            return run(self._later_steps, self._load(batch))
        pieces = self._pieces(batch)
        # Custom code stays on this thread, but the next images can be loaded meanwhile.
        threads = batch.threads if self.runs_custom_code else 0
        for piece in self._loaded([piece for _, piece in pieces], threads):
            run(self._later_steps, piece).apply_pending_crops()
        return join_pieces(batch, pieces, self.names)

    def _loaded(self, pieces: list[Batch], threads: int) -> Iterator[Batch]:
        """Yield each piece once it is loaded. With ``threads``, the next ones are loaded in the background."""
        if not threads:
            yield from map(self._load, pieces)
            return

        def timed(piece: Batch) -> tuple[Batch, timing.Tally]:
            with timing.own_tally() as tally:
                return self._load(piece), tally

        for piece, tally in ordered_map(timed, pieces, threads, ahead=1):
            timing.add(tally, threads)
            yield piece


def without_deferring(steps: Sequence[Step]) -> list[Step]:
    """Return the same steps, for images that something else has read or decoded."""
    if steps and isinstance(steps[0], LoadLargeImages):
        return [ToPIL(), *steps[0].steps, *steps[1:]]
    return list(steps)
