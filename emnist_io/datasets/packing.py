"""The last stage of a pipeline: from the fields of a ``Batch`` to the user's batches, or to single samples."""

import functools
import itertools
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from ..base import timing
from ..base.errors import DataError
from ..base.tensors import as_tensor
from ..table.field import ANYTHING, IMAGE, INDEX, LABEL, MASK, Field, numpy_dtype, role_of, torch_dtype
from ..transforms.engine.stacking import as_images
from ..transforms.engine.step import Batch, Fields
from ..transforms.ops.images import Images
from .collate import with_listed

# The structure of a sample, with a field's name in each value's place. A list holds the views of one image.
Packing = str | tuple["Packing", ...] | list["Packing"] | dict[str, "Packing"]


class _TupleOf(tuple[Packing, ...]):
    """The packing of a sample that is a list or a named tuple. ``kind`` is its class."""

    kind: Any


class _DictOf(dict[Any, Packing]):
    """The packing of a sample that is a mapping other than a plain dict. ``kind`` is its class."""

    kind: Any


def packing_like(sample: Any, parts: Sequence[Packing]) -> Packing:
    """Return the packing that has the structure of ``sample``, with ``parts`` in the place of its values.

    ``sample`` may itself be a packing.
    """
    if isinstance(sample, _TupleOf | _DictOf):
        kind = getattr(sample, "kind", None)
    else:
        kind = type(sample)
    packing: _DictOf | _TupleOf
    if isinstance(sample, Mapping):
        items = zip(sample, parts, strict=True)
        if kind is dict:
            return dict(items)
        packing = _DictOf(items)
    else:
        if kind is tuple:
            return tuple(parts)
        packing = _TupleOf(parts)
    packing.kind = kind
    return packing


def _mapping(kind: Any, values: dict[Any, Any]) -> Any:
    try:
        return kind(values)
    except TypeError:  # torch's default_collate gives a plain dict then, too.
        return values


def pack(packing: Packing, values: Mapping[str, list[Any]], sequence: type) -> list[Any]:
    """Put values into the tuples and dicts of ``packing``. ``sequence`` is the class that stands for its tuples.

    ``values`` has a list for each field, with an item for each sample or batch. So has the result.
    """
    if isinstance(packing, str):
        return values[packing]
    parts = packing.values() if isinstance(packing, dict) else packing
    rows = zip(*(pack(part, values, sequence) for part in parts), strict=True)
    if isinstance(packing, dict):
        dicts = [dict(zip(packing, row, strict=True)) for row in rows]
        if isinstance(packing, _DictOf):
            return [_mapping(packing.kind, sample) for sample in dicts]
        return dicts
    if isinstance(packing, _TupleOf) and hasattr(packing.kind, "_fields"):
        return list(itertools.starmap(packing.kind, rows))
    if isinstance(packing, list | _TupleOf):
        return list(map(list, rows))
    return list(map(sequence, rows))


def names_in(packing: Packing) -> list[str]:
    """Return the names of all fields in a packing, in order."""
    if isinstance(packing, str):
        return [packing]
    parts = packing.values() if isinstance(packing, dict) else packing
    return [name for part in parts for name in names_in(part)]


def renamed(packing: Packing, names: Mapping[str, Packing]) -> Packing:
    """Return the packing with each name replaced by what ``names`` maps it to."""
    if isinstance(packing, str):
        return names[packing]
    parts = packing.values() if isinstance(packing, dict) else packing
    new_parts = [renamed(part, names) for part in parts]
    if isinstance(packing, list):
        return new_parts
    return packing_like(packing, new_parts)


def places_in(packing: Packing) -> dict[int | str, str]:
    """Return the field's name at each position or key of a sample that is one tuple or one dict."""
    if isinstance(packing, str | list):
        return {}
    places = packing.items() if isinstance(packing, dict) else enumerate(packing)
    return {place: name for place, name in places if isinstance(name, str)}


class Collated(list[Any]):
    """A field's values, with an item for each of the user's batches."""


def finished(values: Any, field: Field) -> np.ndarray | torch.Tensor | list[Any]:
    """Convert a field's values from the steps' internal forms to an array, a tensor, or a list of samples' values."""
    if isinstance(values, Images):
        return values.stacked()
    if isinstance(values, list):
        return [as_tensor(value.stacked()[0]) if isinstance(value, Images) else value for value in values]
    if isinstance(values, np.ndarray) and values.dtype.hasobject:
        if field.dtype is None:
            return list(values)
        return [as_tensor(value) for value in values]
    if field.dtype is not None and field.dtype != torch_dtype(numpy_dtype(field.dtype)):
        return as_tensor(values).view(field.dtype)  # NumPy lacks the dtype, so the column holds its bits.
    return values


def stays_a_list(name: str, field: Field) -> bool:
    """Return whether a field is a list in a batch: text, bytes, JSON, or arrays of varying shape.

    Images and masks are not, because they must stack.
    """
    return not field.stacks and field.kind != ANYTHING and role_of(name) not in (IMAGE, MASK)


def refuse_unlike(batch: Batch, name: str, shapes: Sequence[tuple[int, ...]], start: int = 0) -> None:
    """Raise unless the samples from ``start`` on, which have these shapes, can be stacked."""
    for position, shape in enumerate(shapes, start):
        if shape != shapes[0]:
            raise DataError(
                f"{batch.name_of(position, name)}: the {name} has shape {tuple(shape)}, but "
                f"{batch.name_of(start, name)} has {tuple(shapes[0])}. All {name}s of a batch must be alike. Use a "
                "transform that ends in one size, such as Resize(256) and CenterCrop(224), or the loader's "
                "pad=, or a collate_fn, or batch_size=1."
            )


def _split_array(values: np.ndarray | torch.Tensor, sizes: list[int]) -> list[Any]:
    if isinstance(values, torch.Tensor):
        # Autograd refuses changes in place to the views that split() gives. These share the memory, but are no views.
        return [piece.data for piece in values.split(sizes)]
    if len(sizes) == 1:
        return [torch.from_numpy(values)]
    if sizes.count(sizes[0]) == len(sizes):
        return list(map(torch.from_numpy, values.reshape(len(sizes), sizes[0], *values.shape[1:])))
    return list(map(torch.from_numpy, np.split(values, list(itertools.accumulate(sizes[:-1])))))


@dataclass(frozen=True, eq=False)
class Packer:
    """Packs a batch's fields into the user's samples or batches. ``fields`` are as they are after the steps."""

    packing: Packing
    fields: Fields

    @functools.cached_property
    def names(self) -> list[str]:
        return names_in(self.packing)

    def _split(self, batch: Batch, name: str) -> list[Any]:
        """Split one field into a value for each of the user's batches. A list is collated as torch would do it."""
        values = batch.values[name]
        if isinstance(values, Collated):
            return values
        values = finished(values, self.fields[name])
        if not isinstance(values, list):
            return _split_array(values, batch.sizes)
        pieces = []
        start = 0
        for size in batch.sizes:
            piece = values[start : start + size]
            if piece and not stays_a_list(name, self.fields[name]):
                if isinstance(piece[0], torch.Tensor):
                    refuse_unlike(batch, name, [value.shape for value in piece], start)
                # Text stays in what it is given in. torch gives it a list for dicts, and a tuple for tuples.
                given: Any = piece if isinstance(self.packing, dict) else tuple(piece)
                with timing.stage("transform"):
                    piece = default_collate(given)
            pieces.append(piece)
            start += size
        return pieces

    def collate_lists(self, batch: Batch, but: Container[str]) -> Batch:
        """Collate the fields that are lists, before an upload. ``but`` names images that later steps will finish."""
        batch.values = {name: batch.values[name] for name in self.names}
        for name, values in batch.values.items():
            is_list = isinstance(values, list) or (isinstance(values, np.ndarray) and values.dtype.hasobject)
            if not is_list:
                continue
            if name in but:
                batch.values[name] = as_images(values, role_of(name), batch.memory)
            else:
                batch.values[name] = Collated(self._split(batch, name))
        return batch

    def batches(self, batch: Batch, sequence: type = list) -> list[Any]:
        """Return the user's batches, of which one ``Batch`` may hold several."""
        return pack(self.packing, {name: self._split(batch, name) for name in self.names}, sequence)

    def of_each_sample(self, batch: Batch, name: str) -> list[Any]:
        """Return one field of each sample, as ``data[i]`` gives it. Labels and indices are Python integers."""
        values = finished(batch.values[name], self.fields[name])
        if isinstance(values, list):
            return values
        tensor = as_tensor(values)
        if role_of(name) in (LABEL, INDEX) and tensor.dtype == torch.int64 and tensor.ndim == 1:
            return tensor.tolist()
        return list(tensor.unbind())

    @functools.cached_property
    def listed(self) -> list[int | str]:
        """The places in a sample whose values torch would collate wrongly."""
        return [place for place, name in places_in(self.packing).items() if stays_a_list(name, self.fields[name])]

    def samples(self, batch: Batch) -> list[Any]:
        """Return the batch's samples, each as ``data[i]`` gives it."""
        samples = pack(self.packing, {name: self.of_each_sample(batch, name) for name in self.names}, tuple)
        if self.listed:
            return [with_listed(sample, self.listed) for sample in samples]
        return samples
