"""Images, labels or masks that are not in the dataset's own files: in another file, a folder or an array."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..base.errors import data_error
from ..formats import arrays as user_arrays
from ..formats.files import partners_in
from ..formats.listing import Array, Arrays, listing
from ..formats.member_fields import arrays_in, spread
from ..formats.registry import format_of, has_arrays, open_arrays
from ..storage.paths import absolute, exists, isdir, isfile, relpath
from ..storage.remote.names import is_url
from ..table.column import Column, InMemory, objects
from ..table.field import Field, storable
from ..table.joined import joined
from ..table.table import Typed, typed
from . import names
from .arrays import idx, matlab
from .choices import NO_LABELS, choice, undecided


def array_in(value: Any) -> np.ndarray | None:
    """The memory of an argument that is an array or a tensor on the host."""
    if isinstance(value, torch.Tensor):
        return storable(value) if value.is_cpu else None
    return value if isinstance(value, np.ndarray) else None


def _in_memory(values: Any, argument: str) -> Typed:
    if argument == "labels" and not user_arrays.is_array(values) and np.ndim(values) == 1:
        listed = list(values) if isinstance(values, list | tuple) else np.asarray(values, object).tolist()
        if any(isinstance(value, str) for value in listed):  # A gap in a DataFrame's text is None or NaN.
            names = ["" if value is None else str(value) for value in listed]
            return Field("", None, kind="text"), InMemory(objects(names))
        values = listed
    return typed(user_arrays.column_of(values, f"{argument}="))


def targets_in(labels: Any, count: int) -> Typed | None:
    """``labels=`` as it is, if that has floats or rows in memory. Whole numbers and names are classes."""
    is_text = isinstance(labels, list | tuple) and any(isinstance(each, str | os.PathLike) for each in labels)
    if labels is None or isinstance(labels, str | os.PathLike) or is_text:
        return None
    field, column = _in_memory(labels, "labels")
    is_one_long_row = (column.count, *column.shape) == (1, count) != (1, 1)
    has_classes = is_one_long_row or (not column.shape and column.dtype.kind != "f")
    if field.kind == "text" or has_classes:
        return None
    if not column.shape and (gaps := np.isnan(column.take(np.arange(column.count)))).any():
        raise data_error("labels=", f"row {gaps.argmax()}", "the label is missing (nan).")
    return field, column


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


def is_text_table(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and isfile(path := absolute(value)) and not has_arrays(path)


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
    found = called or list(filter(says, free))
    if len(found or free) == 1 and (found or len(arrays) == 1 or argument != "labels"):
        return arrays[(found or free)[0]]
    found = found or free
    problem = f"has {'several arrays that could be' if found[1:] else 'no array that is called'} the {argument}: "
    problem += f"{listing(arrays)}."
    if argument == "labels" and arrays:
        raise undecided(path, problem, [choice(label=name) for name in found or arrays])
    raise data_error(path, None, f"{problem} Pass {argument}=FrameDataset(path, key)[:] for one of them.")


def open_file(path: str, argument: str, label: str | None = None) -> Typed:
    """The one array in a file that ``argument`` can mean. ``label`` picks among several, for labels=."""
    with open_arrays(path) as file:
        arrays = matlab.with_samples_first(path, file.arrays)[0] if file.is_column_major else file.arrays
        for name, error in (file.missing | file.unreadable).items():
            if name == label or names.mentions_labels(name) or not arrays:
                raise error
        found = _pick(path, arrays, argument, label).open()
    return typed(idx.labels_among(found[1])) if argument == "labels" and format_of(path) == "idx" else found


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
