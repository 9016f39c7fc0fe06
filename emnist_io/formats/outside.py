"""Images, labels or masks that are not in the dataset's own files: in another file, a folder or an array."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..base.errors import data_error
from ..storage.files import File
from ..storage.inflate import peek
from ..storage.paths import absolute, exists, isdir, isfile, relpath
from ..storage.remote.names import is_url
from ..table.column import Column, InMemory, UsersArray, objects
from ..table.field import Field, storable
from ..table.joined import joined
from ..table.table import Typed, typed
from . import hdf5, idx, npy, npz, parquet, unread
from .files import partners_in
from .member_fields import arrays_in, spread
from .readings import names
from .readings.arrays import Array, Arrays, listing
from .readings.choices import NO_LABELS, choice, undecided
from .saved import frames as saved


def as_rows(values: Any, what: str) -> np.ndarray:
    """An array, a tensor or a list of numbers as an array with rows. It shares their memory where it can."""
    if isinstance(values, torch.Tensor):
        values = storable(values)
    rows = np.asarray(values)
    if rows.dtype.kind not in "biufc" or not rows.ndim or not len(rows):
        raise ValueError(f"{what} needs numbers with a row for each sample, not {rows.dtype} of shape {rows.shape}.")
    return rows.astype(rows.dtype.newbyteorder("="), copy=False)


def array_in(value: Any) -> np.ndarray | None:
    """The memory of an argument that is an array or a tensor on the host."""
    if isinstance(value, torch.Tensor):
        return storable(value) if value.is_cpu else None
    return value if isinstance(value, np.ndarray) else None


def _in_memory(values: Any, argument: str) -> Typed:
    if argument == "labels" and not isinstance(values, torch.Tensor) and np.ndim(values) == 1:
        is_numeric = getattr(getattr(values, "dtype", None), "kind", "O") in "biufc"
        listed = [] if is_numeric else list(values)
        if any(isinstance(value, str) for value in listed):  # A gap in a DataFrame's text is None or NaN.
            names = ["" if value is None else str(value) for value in listed]
            return Field("", None, kind="text"), InMemory(objects(names))
        values = listed or values
    return typed(UsersArray(as_rows(values, f"{argument}=")))


def are_files(value: Any) -> bool:
    """Whether an argument is a list of files, and not of values."""
    is_list = isinstance(value, list | tuple) and all(isinstance(each, str | os.PathLike) for each in value)
    return is_list and len(set(value)) == len(value) > 0 and all(isfile(absolute(each)) for each in value)


def normalised(value: Any, paths: list[str], format: str) -> Any:
    """What images=, labels= or masks= was given. A folder inside the dataset's folder becomes a name in the data.

    A file that is not found from the working directory is looked for in the dataset's folder.
    """
    if format == "files" and isinstance(value, str | os.PathLike) and len(paths) == 1:
        path = absolute(value)
        if isdir(path) and path.startswith(paths[0] + os.sep):
            return relpath(path, paths[0])
    is_relative = isinstance(value, str) and "." in value and not is_url(value)
    if is_relative and len(paths) == 1 and not exists(absolute(value)):
        inside = os.path.join(paths[0], value)
        return inside if isdir(paths[0]) and isfile(inside) else value
    return value


def is_file_or_array(images: Any) -> bool:
    """Whether images= leads outside the data. A plain word is a name inside it, whatever files there are."""
    if isinstance(images, str):
        return "." in images and isfile(absolute(images))
    return images is not None


def _arrays_in(path: str) -> Arrays | None:
    """None for a file of text."""
    start = peek(File.at(path), 1024)
    if idx.recognises(start):
        column = idx.open_array(path, "auto")
        return {"": Array(typed(column)[0], column.count, lambda: typed(column))}
    if npy.recognises(start):
        return {"": npy.open_array(path)}
    if npz.recognises(path, start):
        return npz.arrays_of(path)
    if parquet.recognises(start):
        return parquet.arrays_of(path)
    if hdf5.recognises(path):
        return hdf5.arrays_of(path)
    if not saved.recognises(path):
        unread.refuse_file(path, start)
        return None
    own = saved.Tensors(path)
    tensors = {name: found for name in own.describe(None) if (found := own.open(name))}
    tensors = tensors or {"": saved.open_frames(path, None)}
    return {name: Array(x[0], x[1].count, lambda x=x: x) for name, x in tensors.items()}  # type: ignore[misc]


def is_text_table(value: Any) -> bool:
    is_file = isinstance(value, str | os.PathLike) and isfile(path := absolute(value))
    return is_file and _arrays_in(path) is None


def _pick(path: str, arrays: Arrays, argument: str, label: str | None) -> Array:
    arrays = {name: array for name, array in arrays.items() if array.count is not None}
    if argument == "labels" and label in arrays:
        return arrays[label]
    if argument == "labels" and label not in (None, "first", "last", "none"):
        raise undecided(
            path, f"has no array {label!r} for label=.", [choice(label=name) for name in arrays] or [NO_LABELS]
        )
    says = {"labels": names.suggests_labels, "masks": names.says_masks, "images": names.says_images}[argument]
    free = [name for name in arrays if not names.is_bookkeeping(name) or not name]
    called = [name for name in free if name in (argument, argument.removesuffix("s"))]
    if len(found := called or list(filter(says, free)) or free) == 1:
        return arrays[found[0]]
    problem = f"has {'several arrays' if found else 'no array'} that could be the {argument}: {listing(arrays)}."
    if argument == "labels" and arrays:
        raise undecided(path, problem, [choice(label=name) for name in found or arrays])
    raise data_error(path, None, f"{problem} Pass {argument}=FrameDataset(path, key)[:] for one of them.")


def open_file(path: str, argument: str, label: str | None = None) -> Typed:
    """The one array in a file that ``argument`` can mean. ``label`` picks among several, for labels=."""
    if (arrays := _arrays_in(path)) is None:
        which = "one of several files" if argument == "labels" else "a file"
        kinds = "HDF5, .npy, .npz, Parquet, IDX or a saved tensor"
        raise data_error(
            path,
            None,
            f"is not {kinds}, as {which} for {argument}= must be.",
        )
    found = _pick(path, arrays, argument, label).open()
    return (
        typed(idx.labels_among(found[1])) if argument == "labels" and idx.recognises(peek(File.at(path), 4)) else found
    )


def open_column(
    value: Any, argument: str, keys: Callable[[], Column] | None, whole: bool, label: str | None
) -> tuple[str, Typed]:
    """Where the values are, in words, and their column.

    ``keys`` names the samples, if they have names. ``whole`` says that they are all the samples of their folder.
    """
    if are_files(value):
        found = [open_file(absolute(path), argument, label) for path in value]
        for path, (field, _) in zip(value, found, strict=True):
            if (field.stacks, field.shape) != (found[0][0].stacks, found[0][0].shape):
                raise data_error(path, None, f"holds {field}, but {value[0]} holds {found[0][0]}.")
        column = joined([column for _, column in found])
        return absolute(value[0]), typed(column) if found[0][0].stacks else (found[0][0], column)
    if not isinstance(value, str | os.PathLike):
        return f"{argument}=", _in_memory(value, argument)
    path = absolute(value)
    if not isdir(path):
        return path, open_file(path, argument, label)
    if keys is None or argument != "masks":
        problem = "is a folder, which can only hold masks for samples that have names: files, or members of shards."
        raise data_error(path, None, problem)
    column = keys()
    files = partners_in(path, [os.fsencode(name) for name in column.take(np.arange(column.count))], whole)
    return path, arrays_in(files, spread(len(files)))


def without_secrets(value: Any) -> Any:
    """What images=, labels= or masks= was given, with each URL replaced by its name."""
    if isinstance(value, list | tuple) and len(value) and is_url(value[0]):
        return [without_secrets(each) for each in value]
    return absolute(value) if is_url(value) else value
