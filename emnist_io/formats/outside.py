"""Images, labels or masks that are not in the dataset's own files: in another file, a folder or an array."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..base.errors import data_error
from ..storage.files import File
from ..storage.inflate import peek
from ..table.column import Column, InMemory
from ..table.field import storable
from ..table.table import Typed, typed
from . import frames, idx
from .files import partners_in
from .member_fields import arrays_in, spread


def as_rows(values: Any, what: str) -> np.ndarray:
    """An array, a tensor or a list of numbers as an array with rows. It shares their memory where it can."""
    if isinstance(values, torch.Tensor):
        values = storable(values)
    rows = np.asarray(values)
    if rows.dtype.kind not in "biufc" or not rows.ndim or not len(rows):
        raise ValueError(f"{what} needs numbers with a row for each sample, not {rows.dtype} of shape {rows.shape}.")
    return rows.astype(rows.dtype.newbyteorder("="), copy=False)


def normalised(value: Any, paths: list[str], format: str) -> Any:
    """What images=, labels= or masks= was given. A folder inside the dataset's folder becomes a name in the data."""
    if format == "files" and isinstance(value, str | os.PathLike) and len(paths) == 1:
        path = os.path.abspath(os.path.expanduser(value))
        if os.path.isdir(path) and path.startswith(paths[0] + os.sep):
            return os.path.relpath(path, paths[0])
    return value


def is_file_or_array(images: Any) -> bool:
    """Whether images= leads outside the data. A plain word is a name inside it, whatever files there are."""
    if isinstance(images, str):
        return "." in images and os.path.isfile(os.path.expanduser(images))
    return images is not None


def open_column(value: Any, argument: str, keys: Callable[[], Column] | None, whole: bool) -> tuple[str, Typed]:
    """Where the values are, in words, and their column.

    ``keys`` names the samples, if they have names. ``whole`` says that they are all the samples of their folder.
    """
    if not isinstance(value, str | os.PathLike):
        return f"{argument}=", typed(InMemory(as_rows(value, f"{argument}=")))
    path = os.path.abspath(os.path.expanduser(value))
    if os.path.isdir(path):
        if keys is None or argument != "masks":
            problem = "is a folder, which can only hold masks for samples that have names: files, or members of shards."
            raise data_error(path, None, problem)
        column = keys()
        files = partners_in(path, [os.fsencode(name) for name in column.take(np.arange(column.count))], whole)
        return path, arrays_in(files, spread(len(files)))
    if idx.recognises(peek(File.at(path), 4)):
        return path, typed(idx.open_array(path, "auto"))
    if not frames.recognises(path):
        raise data_error(path, None, f"is not HDF5, .npy, IDX or a saved tensor, as a file for {argument}= must be.")
    own = frames.open_part(path, None, with_frames=False).own
    names = [name for name, field in own.describe(None).items() if field.stacks]
    if len(called := [name for name in names if name in (argument, argument.removesuffix("s"))] or names) > 1:
        problem = f"has several arrays, and none is called {argument!r}: {', '.join(map(repr, names[:12]))}."
        raise data_error(path, None, f"{problem} Pass {argument}=FrameDataset(path, key)[:] for one of them.")
    return path, (own.open(called[0]) if called else None) or frames.open_stack(path, None)
