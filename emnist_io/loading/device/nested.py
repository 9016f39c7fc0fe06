"""Functions over the tensors of a batch, in whatever containers a dataset or a ``collate_fn`` has put them."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence
from typing import Any

import numpy as np
import torch

from ...base.tensors import as_tensor
from . import cuda as cudas


def _with_attributes(batch: Any, names: list[str], inner: Callable[[Any], Any]) -> Any:
    """Return a shallow copy of ``batch`` with ``inner`` applied to the named attributes."""
    clone = copy.copy(batch)
    for name in names:
        object.__setattr__(clone, name, inner(getattr(batch, name)))  # It may be a frozen dataclass.
    return clone


def _rebuilt(batch: Any, inner: Callable[[Any], Any]) -> Any:
    """Return a container of the same class with ``inner`` applied to its items, or ``batch`` if it is no container."""
    if isinstance(batch, Mapping):
        items = {key: inner(value) for key, value in batch.items()}
        try:
            if not isinstance(batch, MutableMapping):
                return type(batch)(items)  # type: ignore[call-arg]
            clone = copy.copy(batch)
            clone.update(items)
            return clone
        except TypeError:
            return items
    if isinstance(batch, tuple) and hasattr(batch, "_fields"):
        return type(batch)(*map(inner, batch))
    if type(batch) is list or isinstance(batch, tuple):
        return list(map(inner, batch))
    if isinstance(batch, MutableSequence) and not isinstance(batch, bytearray):
        sequence = copy.copy(batch)
        for index, item in enumerate(batch):
            sequence[index] = inner(item)
        return sequence
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        field_names = [field.name for field in dataclasses.fields(batch) if hasattr(batch, field.name)]
        names = list(dict.fromkeys([*field_names, *getattr(batch, "__dict__", ())]))
        return _with_attributes(batch, names, inner)
    return batch


def _is_tensor(batch: Any) -> bool:
    return isinstance(batch, torch.Tensor) or (isinstance(batch, np.ndarray) and batch.dtype.kind in "biufc")


def map_tensors(function: Callable[[Any], Any], batch: Any, leaf_types: tuple[type, ...] = ()) -> Any:
    """Return ``batch`` with ``function`` applied to every tensor, every array and every object that can move itself.

    Instances of ``leaf_types`` are passed to ``function`` too.
    """
    if isinstance(batch, leaf_types):
        return function(batch)
    if _is_tensor(batch):
        return function(as_tensor(batch))
    # A closure that called itself would be a cycle, which keeps the device's memory until the collector runs.
    inner = functools.partial(map_tensors, function, leaf_types=leaf_types)
    if not hasattr(batch, "pin_memory") or isinstance(batch, Mapping):
        return _rebuilt(batch, inner)
    if hasattr(batch, "to"):
        return function(batch)
    rebuilt = _rebuilt(batch, inner)
    if rebuilt is not batch:
        return rebuilt
    slots = [name for kind in type(batch).__mro__ for name in vars(kind).get("__slots__", ()) if name[:2] != "__"]
    names = [name for name in (*getattr(batch, "__dict__", ()), *slots) if hasattr(batch, name)]
    return _with_attributes(batch, names, inner)


def leaves_of(batch: Any, leaf_types: tuple[type, ...] = ()) -> list[Any]:
    """Return the values that ``map_tensors`` would pass to its function, in the same order."""
    leaves: list[Any] = []

    def collect(leaf: Any) -> Any:
        leaves.append(leaf)
        return leaf

    map_tensors(collect, batch, leaf_types)
    return leaves


def pinned(batch: Any) -> Any:
    """Return ``batch`` in pinned memory. As in torch, an object with a ``pin_memory`` method pins itself."""
    if _is_tensor(batch):
        return cudas.pinned_copy(as_tensor(batch))
    if hasattr(batch, "pin_memory"):
        return batch.pin_memory()
    return _rebuilt(batch, pinned)
