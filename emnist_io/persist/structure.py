"""A nested object as JSON plus named tensors, and back.

None, booleans, integers and strings stand for themselves. Everything else is ``[tag, ...]``.
"""

import warnings
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..base import limits
from ..base.errors import data_error
from ..formats.saved.header import Entry, Header, can_store, corrupt
from . import kinds


@dataclass(frozen=True)
class Description:
    """What ``describe`` gives in place of a tensor or an array."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    layout: str  # "row-major", "column-major", or the axes from the slowest to the fastest
    kind: str  # "tensor" or "numpy"


def layout_name(order: list[int]) -> str:
    """Return ``Description.layout`` for this order of the axes."""
    if order == sorted(order):
        return "row-major"
    if order == sorted(order, reverse=True):
        return "column-major"
    return f"axes {order}"


def _axis_order(tensor: torch.Tensor) -> list[int]:
    """Return the axes in their order in memory, from the slowest to the fastest."""
    if tensor.is_contiguous() or 0 in tensor.stride():
        return list(range(tensor.ndim))
    return sorted(range(tensor.ndim), key=lambda axis: -tensor.stride()[axis])


def _tensor_of(array: np.ndarray, writable: bool) -> torch.Tensor:
    """Return the array as a tensor, which shares its memory if it can. With ``writable``, it must."""
    shareable = array.dtype.isnative and all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    if writable and not (shareable and array.flags.writeable):
        raise ValueError("An array in out= is read-only, reversed or byte-swapped, so it cannot be filled in place.")
    if not shareable:
        array = array.astype(array.dtype.newbyteorder("="))
    with warnings.catch_warnings(action="ignore"):  # torch warns of read-only arrays, which are only read here.
        return torch.from_numpy(array)


class Flattened:
    """An object taken apart into its JSON ``structure`` and its ``tensors``, each of which has a unique name.

    ``originals`` has the user's tensor or array for each name. With ``writable``, every tensor shares its original's
    memory, so that filling the tensor fills the object.
    """

    def __init__(self, obj: Any, writable: bool = False) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self.originals: dict[str, Any] = {}
        self._writable = writable
        self.structure = self._node(obj, ())

    def _leaf(self, obj: Any, path: tuple[str, ...]) -> list[Any]:
        # A flat dict keeps its keys as names, so that other programs can use a saved state_dict.
        name = "tensor"
        if path:
            name = ".".join(path).encode(errors="replace").decode()
        while name in self.tensors or name == "__metadata__":
            name += "_"
        if isinstance(obj, torch.Tensor):
            tag = "tensor"
            tensor = obj.detach()
        elif obj.dtype.kind in "biufc" and obj.dtype.char not in "gG" and not np.ma.isMaskedArray(obj):
            is_array = isinstance(obj, np.ndarray)
            tag = "numpy" if is_array else "numpy-scalar"
            tensor = _tensor_of(np.asarray(obj), self._writable and is_array)
        else:
            raise TypeError(
                f"Cannot save {name}: a {type(obj).__name__} of {obj.dtype}. Only plain numbers are stored."
            )
        if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested or not can_store(tensor.dtype):
            raise TypeError(f"Cannot save {name}: a {tensor.layout} tensor of {tensor.dtype} on {tensor.device}.")
        self.tensors[name] = tensor
        self.originals[name] = obj
        return [tag, name, _axis_order(tensor)]

    def _node(self, obj: Any, path: tuple[str, ...], depth: int = 0) -> Any:
        """Return the JSON for ``obj``, which the keys in ``path`` lead to."""
        if depth > limits.NESTING:
            raise ValueError(f"The object is nested more than {limits.NESTING} deep, or contains itself.")
        if kind := kinds.BY_CLASS.get(type(obj)):
            return ["kind", kind.name, self._node(kind.describe(obj), path, depth + 1)]
        if obj is None or type(obj) in (bool, int) or isinstance(obj, str):
            return obj
        if isinstance(obj, torch.Tensor | np.ndarray | np.generic):
            return self._leaf(obj, path)
        if isinstance(obj, float):
            return ["float", obj.hex()]
        if isinstance(obj, complex):
            return ["complex", obj.real.hex(), obj.imag.hex()]
        if isinstance(obj, list | tuple):
            tag = "list" if isinstance(obj, list) else "tuple"
            return [tag, [self._node(item, (*path, str(index)), depth + 1) for index, item in enumerate(obj)]]
        if isinstance(obj, dict):
            return self._dict_node(obj, path, depth)
        where = ".".join(path) or "the object"
        raise TypeError(f"Cannot save {where}: a {type(obj).__qualname__}. Nothing is pickled; see register_kind.")

    def _dict_node(self, obj: dict[Any, Any], path: tuple[str, ...], depth: int) -> list[Any]:
        def child(item: Any, name: object) -> Any:
            return self._node(item, (*path, str(name)), depth + 1)

        keys = [key.item() if isinstance(key, np.generic) else key for key in obj]
        if any(isinstance(key, torch.Tensor) for key in keys):
            raise TypeError(f"Cannot save {'.'.join(path) or 'the dict'}: its keys are tensors.")
        pairs = [[child(key, "key"), child(value, key)] for key, value in zip(keys, obj.values(), strict=True)]
        if isinstance(obj, OrderedDict):  # A module's state_dict carries its layers' versions in _metadata.
            return ["ordered", pairs, child(getattr(obj, "_metadata", None), "_metadata")]
        return ["dict", pairs]


Leaf = Callable[[str, Entry, list[int]], Any]  # given the tag, the entry and the order of the axes


def build(path: str, header: Header, leaf: Leaf, rebuild: bool, need_kinds: bool = True) -> Any:
    """Return the saved object, with ``leaf``'s results for its tensors.

    Without ``rebuild``, an instance of a registered kind is given as a dict of its name and parts, and no custom
    code runs. ``need_kinds`` makes a kind that is not registered an error.
    """
    if header.structure is None:
        return {name: leaf("tensor", entry, list(range(len(entry.shape)))) for name, entry in header.entries.items()}

    def node(item: Any, depth: int, in_key: bool = False) -> Any:
        limits.require(path, "header", "the depth of nesting", depth, limits.NESTING)
        match item:
            case None | bool() | int() | str():
                return item
            case ["tensor" | "numpy" | "numpy-scalar" as tag, str(name), list(order)] if name in header.entries:
                entry = header.entries[name]
                if all(type(axis) is int for axis in order) and sorted(order) == list(range(len(entry.shape))):
                    return leaf(tag, entry, order)
            case ["float", str(value)]:
                return float.fromhex(value)
            case ["complex", str(real), str(imaginary)]:
                return complex(float.fromhex(real), float.fromhex(imaginary))
            case ["list", list(items)]:
                return [node(element, depth + 1, in_key) for element in items]
            case ["tuple", list(items)]:
                return tuple(node(element, depth + 1, in_key) for element in items)
            case ["dict", list(pairs)]:
                return {node(key, depth + 1, in_key=True): node(value, depth + 1) for key, value in pairs}
            case ["ordered", list(pairs), metadata]:
                ordered = OrderedDict(node(["dict", pairs], depth))
                if metadata is not None:
                    ordered._metadata = node(metadata, depth + 1)  # type: ignore[attr-defined]
                return ordered
            case ["kind", str(name), parts]:
                return instance(name, parts, depth, in_key)
        raise corrupt(path, f"unknown item {item!r:.60}")

    def instance(name: str, saved_parts: Any, depth: int, in_key: bool) -> Any:
        if need_kinds and name not in kinds.BY_NAME:
            problem = f"holds the unknown kind {name!r}. Call register_kind for it before loading."
            raise data_error(path, "header", problem)
        parts = node(saved_parts, depth + 1)
        if rebuild:
            return kinds.BY_NAME[name].rebuild(parts)
        if in_key:  # A dict cannot be a key.
            return f"{name}({parts!r})"
        return {"kind": name, "parts": parts}

    try:
        (root,) = header.structure
        return node(root, 0)
    except (ValueError, TypeError, OverflowError) as error:
        if rebuild:  # The structure has been walked once already, so this comes from the user's function.
            raise
        raise corrupt(path, error) from None
