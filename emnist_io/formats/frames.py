"""Any numeric array in HDF5, .npy or a saved tensor, as a stack of frames."""

from ..base.errors import data_error
from ..storage.files import File, head
from ..table.column import Column
from ..table.joined import joined
from ..table.table import Typed, typed
from . import hdf5, npy
from .parts import Convention, OwnFields, Part
from .saved import frames as saved


def _is_npy(path: str) -> bool:
    return npy.recognises(head(path, 6))


def recognises(path: str) -> bool:
    return hdf5.recognises(path) or _is_npy(path) or saved.recognises(path)


def check_alike(path: str, key: str | None, frames: Column, first: Column) -> None:
    if (frames.shape, frames.dtype) != (first.shape, first.dtype):
        found = f"{frames.dtype} {frames.shape}, but the first are {first.dtype} {first.shape}"
        raise data_error(path, key, f"has frames of {found}.")


def open_stack(path: str, key: str | None) -> Typed:
    File.at(path)  # A folder or an empty file gets its own error here.
    if hdf5.recognises(path):
        series = hdf5.open_frames(path, key)
        for column in series:
            check_alike(path, key, column, series[0])
        return typed(joined(series))
    if _is_npy(path):
        if key is not None:
            raise ValueError(f"{path} is a .npy file, which holds one array. Drop key={key!r}.")
        return typed(npy.open_frames(path))
    if saved.recognises(path):
        return saved.open_frames(path, key)
    raise data_error(path, None, "is not HDF5, .npy or a saved tensor.")


def _own_fields(path: str) -> OwnFields:
    if hdf5.recognises(path):
        return hdf5.FileFields(path)
    return saved.Tensors(path) if saved.recognises(path) else OwnFields()


def open_part(path: str, key: str | None, with_frames: bool) -> Part:
    frames = open_stack(path, key) if with_frames else None
    return Part(path, Convention(None, False, 0, "read as stored"), _own_fields(path), frames)
