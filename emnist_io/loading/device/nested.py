"""Finds the tensors in a batch, whatever a dataset or a ``collate_fn`` has put around them."""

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
    clone = copy.copy(batch)
    for name in names:
        object.__setattr__(clone, name, inner(getattr(batch, name)))  # It may be a frozen dataclass.
    return clone


def _rebuilt(batch: Any, inner: Callable[[Any], Any]) -> Any:
    """A container of the same class, with ``inner`` applied to what it holds. Anything else is given back."""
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
        for place, item in enumerate(batch):
            sequence[place] = inner(item)
        return sequence
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        names = [each.name for each in dataclasses.fields(batch) if hasattr(batch, each.name)]
        return _with_attributes(batch, list(dict.fromkeys([*names, *getattr(batch, "__dict__", ())])), inner)
    return batch


def _is_tensor(batch: Any) -> bool:
    return isinstance(batch, torch.Tensor) or (isinstance(batch, np.ndarray) and batch.dtype.kind in "biufc")


def map_tensors(function: Callable[[Any], Any], batch: Any, also: tuple[type, ...] = ()) -> Any:
    """A batch with ``function`` applied to every tensor and array in it, and to every object that can move itself.

    The function is ``also`` given the objects of these classes.
    """
    if isinstance(batch, also):
        return function(batch)
    if _is_tensor(batch):
        return function(as_tensor(batch))
    # A closure that called itself would be a cycle, which keeps the device's memory until the collector runs.
    inner = functools.partial(map_tensors, function, also=also)
    if not hasattr(batch, "pin_memory") or isinstance(batch, Mapping):
        return _rebuilt(batch, inner)
    if hasattr(batch, "to"):
        return function(batch)
    if (rebuilt := _rebuilt(batch, inner)) is not batch:
        return rebuilt
    slots = [name for kind in type(batch).__mro__ for name in vars(kind).get("__slots__", ()) if name[:2] != "__"]
    names = [name for name in (*getattr(batch, "__dict__", ()), *slots) if hasattr(batch, name)]
    return _with_attributes(batch, names, inner)


def leaves_of(batch: Any, also: tuple[type, ...] = ()) -> list[Any]:
    """What ``map_tensors`` would give its function, in that order."""
    found: list[Any] = []

    def note(leaf: Any) -> Any:
        found.append(leaf)
        return leaf

    map_tensors(note, batch, also)
    return found


def pinned(batch: Any) -> Any:
    """As in torch, an object with a ``pin_memory`` method pins itself."""
    if _is_tensor(batch):
        return cudas.pinned_copy(as_tensor(batch))
    return batch.pin_memory() if hasattr(batch, "pin_memory") else _rebuilt(batch, pinned)
