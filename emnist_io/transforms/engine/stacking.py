"""Sorts a batch into groups of images that stack, and puts the groups together again."""

import sys
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from ...base import timing
from ...base.tensors import as_tensor
from ...storage.buffers import Buffers
from ...table.column import objects
from ...table.field import IMAGE, MASK
from ..ops.images import PIL_MODES, Images, from_pil, to_values
from .step import Batch, Step

Group = tuple[np.ndarray, Batch]  # some samples' positions in a batch, and those samples

_AXES = {IMAGE: (3,), MASK: (2, 3)}  # how many axes one sample may have


def as_images(values: Any, role: str, memory: Buffers) -> Images | list[Any]:
    """Return a field's values as ``Images``, if they are still the arrays that were read. Others stay as they are."""
    if isinstance(values, Images | list):
        return values
    if isinstance(values, np.ndarray) and values.dtype.hasobject:
        return [Images(row[None], role) if row.ndim in _AXES[role] else torch.from_numpy(row) for row in values]
    if values.ndim - 1 in _AXES[role]:
        return Images(values, role, memory)
    return list(as_tensor(values).unbind())


def samples_of(batch: Batch, role: str) -> list[Any]:
    """Return each sample's image or mask, as custom code receives it."""
    values = as_images(batch.values[role], role, batch.memory)
    if isinstance(values, Images):
        return values.samples()
    return [value.samples()[0] if isinstance(value, Images) else value for value in values]


def _is_plain_tensor(value: Any) -> bool:
    tv_image = getattr(sys.modules.get("torchvision.tv_tensors"), "Image", None)
    if type(value) is not torch.Tensor and type(value) is not tv_image:
        return False
    is_dense = value.layout == torch.strided and value.numel() > 0
    return is_dense and value.is_cpu and not value.requires_grad and not value.is_complex()


def _stacking_key(value: Any, role: str) -> tuple[Any, ...] | None:
    """Return a key that is equal for values that stack.

    It is None for a value that the built-in transforms might not treat as torchvision does.
    """
    if isinstance(value, Images):
        return value.field, value.is_flat, value.is_unscaled, value.tensor_class
    if isinstance(value, Image.Image):
        if role == IMAGE and value.mode in PIL_MODES.values() and 0 not in value.size:
            return value.mode, value.size
        return None
    if _is_plain_tensor(value) and value.ndim in _AXES[role]:
        return type(value), value.dtype, value.shape
    return None


def _stack(values: list[Any], role: str, memory: Buffers) -> Images:
    if isinstance(values[0], Images):
        return _merged([np.array([position]) for position in range(len(values))], values, memory)
    if isinstance(values[0], Image.Image):
        return from_pil(values, memory)
    stack = torch.stack(values).as_subclass(torch.Tensor).contiguous()
    images = Images(to_values(stack), role, memory)
    if type(values[0]) is not torch.Tensor:
        images.tensor_class = type(values[0])
    return images


def _merged(positions: Sequence[np.ndarray], parts: Sequence[Images], memory: Buffers) -> Images:
    """Return one stack of parts that are alike. ``positions`` has each part's rows in it."""
    if len(parts) == 1:
        return parts[0]
    first = parts[0].pixels
    shape = sum(map(len, parts)), *first.shape[1:]
    if isinstance(first, np.ndarray):
        out = memory.empty(shape, first.dtype)
    else:
        out = first.new_empty(shape)
    for rows, part in zip(positions, parts, strict=True):
        out[rows] = part.pixels
    merged = parts[0].holding(out)
    merged.memory = memory
    merged.info = None
    return merged


def groups_of(batch: Batch, names: Sequence[str]) -> list[Group]:
    """Split a batch into groups in which each of these fields is ``Images``.

    Samples that cannot be stacked form one group of lists.
    """
    for name in names:
        batch.values[name] = as_images(batch.values[name], name, batch.memory)
    listed = [name for name in names if isinstance(batch.values[name], list)]
    if not listed:
        return [(np.arange(len(batch)), batch)]
    by_key = defaultdict(list)
    keys_by_field = [[_stacking_key(value, name) for value in batch.values[name]] for name in listed]
    for position, keys in enumerate(zip(*keys_by_field, strict=True)):
        key = None if None in keys else keys
        by_key[key].append(position)
    groups = []
    for key, members in by_key.items():
        positions = np.array(members)
        group = batch if len(by_key) == 1 else batch.select(positions, names)
        if key is not None:
            group.values |= {name: _stack(group.values[name], name, batch.memory) for name in listed}
        groups.append((positions, group))
    return groups


def split_by(keys: np.ndarray, batch: Batch, names: Sequence[str]) -> Iterator[Group]:
    """Yield a group for each distinct key, in the order of the keys. There is a key for each sample."""
    distinct = np.unique(keys)
    for key in distinct:
        positions = np.flatnonzero(keys == key)
        if len(distinct) == 1:
            yield positions, batch
        else:
            yield positions, batch.select(positions, names)


def one_by_one(values: Any) -> list[Any]:
    """Return a field's values as a list with an item for each sample. ``Images`` become ``Images`` of one."""
    if isinstance(values, list):
        return values
    if not isinstance(values, Images):
        if values.dtype == object:
            return list(values)
        return list(as_tensor(values).unbind())
    if len(values) == 1:
        return [values]
    return [values.holding(values.pixels[position : position + 1]) for position in range(len(values))]


def joined(positions: Sequence[np.ndarray], parts: Sequence[Any], memory: Buffers) -> Any:
    """Join one field of several groups, in the order of the samples. It is stacked if all parts are alike."""
    if len(parts) == 1:
        return parts[0]
    count = sum(map(len, positions))
    if all(isinstance(part, Images) for part in parts):
        if len({part.is_unscaled for part in parts}) > 1:
            for part in parts:
                part.finish()
        if len({_stacking_key(part, part.role) for part in parts}) == 1:
            return _merged(positions, parts, memory)
    elif all(isinstance(part, np.ndarray) for part in parts):
        if len({(part.dtype, part.shape[1:]) for part in parts}) == 1:
            out = memory.empty((count, *parts[0].shape[1:]), parts[0].dtype)
            for rows, part in zip(positions, parts, strict=True):
                out[rows] = part
            return out
    values = np.empty(count, object)
    for rows, part in zip(positions, parts, strict=True):
        values[rows] = objects(one_by_one(part))
    return values.tolist()


def rejoin(batch: Batch, groups: Sequence[Group], names: Sequence[str]) -> Batch:
    """Give the batch these fields of its groups, which together have each sample once."""
    positions = [rows for rows, _ in groups]
    for name in names:
        parts = [group.values[name] for _, group in groups]
        if name in _AXES:
            parts = [as_images(part, name, batch.memory) for part in parts]
        batch.values[name] = joined(positions, parts, batch.memory)
    return batch


class InGroups(Step):
    """Base of the steps that work on one group of a batch after another."""

    @abstractmethod
    def groups(self, batch: Batch) -> Iterator[Group]:
        """Yield each group when the step is done with it."""

    def __call__(self, batch: Batch) -> Batch:
        with timing.stage("transform"):
            return rejoin(batch, list(self.groups(batch)), self.names)
