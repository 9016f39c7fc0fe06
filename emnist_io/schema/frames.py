"""Which array of a file is a stack of frames."""

from ..base.errors import data_error
from ..formats.listing import Array, ArrayFile, listing
from ..formats.registry import open_arrays
from ..table.column import Column
from .convention import AS_STORED
from .part import Images, Part


def check_alike(path: str, key: str | None, frames: Column, first: Column) -> None:
    """Raise unless a file's frames have the shape and the dtype of the first file's."""
    if (frames.shape, frames.dtype) != (first.shape, first.dtype):
        problem = f"has frames of {frames.dtype} {frames.shape}, but the first are {first.dtype} {first.shape}."
        raise data_error(path, key, problem)


def _only_stack(file: ArrayFile) -> str:
    stacks = {key: array for key, array in file.arrays.items() if array.count is not None and array.field.stacks}
    if file.missing:
        raise next(iter(file.missing.values()))
    if not file.holds_results:  # There a reduced result can look more like frames than the rows do.
        frames = {key: array for key, array in stacks.items() if len(array.shape) >= 3}
        matrices = {key: array for key, array in stacks.items() if len(array.shape) == 2}
        stacks = frames or matrices or stacks
    if len(stacks) != 1:
        raise data_error(file.path, None, f"pass key= (--key) to pick an array. It has {listing(stacks)}.")
    return next(iter(stacks))


def _stack(file: ArrayFile, key: str | None) -> Array:
    if not file.has_names:
        if key is not None:
            raise ValueError(f"{file.path} holds one array, which has no name. Drop key={key!r}.")
        key = ""
    elif key is None:
        key = file.signal()
        if key is None:
            key = _only_stack(file)
    array = file.find(key)
    if array is None:
        raise data_error(file.path, None, f"has no {key!r} for key= (--key). Its arrays are {listing(file.arrays)}.")
    if array.count is None or not array.field.stacks:
        raise data_error(file.path, key or None, "is not an array of numbers with rows.")
    return array


def read(file: ArrayFile, key: str | None, with_frames: bool) -> Part:
    """Return an open file as a part. With ``with_frames``, its images are the stack ``key``, or the only stack."""
    frames = None
    if with_frames:
        frames = Images(*_stack(file, key).open(), layout=None)
    linked_files: frozenset[str] = frozenset()
    if key is None:
        linked_files = frozenset(file.linked_files())
    return Part(file.path, AS_STORED, file.fields, images=frames, linked_files=linked_files)


def open_part(path: str, key: str | None, with_frames: bool) -> Part:
    with open_arrays(path) as file:
        return read(file, key, with_frames)


def open_stack(path: str, key: str) -> Column:
    with open_arrays(path) as file:
        return _stack(file, key).open()[1]
