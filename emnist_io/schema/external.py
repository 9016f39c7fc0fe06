"""Images, labels or masks that are not in the dataset's own files: in another file, a folder or an array."""

import functools
import os
from typing import Any

import numpy as np
import torch

from ..base.errors import data_error
from ..codecs.suffixes import is_image_name
from ..formats import arrays as user_arrays
from ..formats.files import open_folders, partners_in
from ..formats.idx import IdxFile, labels_among
from ..formats.listing import Array, Arrays, listing
from ..formats.member_fields import arrays_in
from ..formats.registry import has_arrays, open_arrays
from ..storage.paths import Expanded, absolute, exists, getsize, isdir, isfile, relpath
from ..storage.small_files import SmallFiles
from ..storage.urls.names import is_url
from ..table.column import Chosen, Column, objects, spread
from ..table.field import Field, storable
from ..table.field import listing as field_listing
from ..table.in_memory import InMemory
from ..table.joined import joined
from ..table.table import FieldColumn, typed
from . import names
from .arrays import matlab
from .choices import NO_LABELS, choice, undecided
from .fields import keys_of, not_there, on_offer
from .options import Options
from .part import Part, counts_of, have_counts


def array_in(value: Any) -> np.ndarray | None:
    """Return the memory of an argument that is an array or a tensor on the host."""
    if isinstance(value, torch.Tensor) and value.is_cpu:
        return storable(value)
    if isinstance(value, np.ndarray):
        return value
    return None


def _in_memory(values: Any, argument: str) -> FieldColumn:
    if argument == "labels" and not user_arrays.is_array(values) and np.ndim(values) == 1:
        if isinstance(values, list | tuple):
            values = list(values)
        else:
            values = np.asarray(values, object).tolist()
        if any(isinstance(value, str) for value in values):  # A gap in a DataFrame's text is None or NaN.
            names = ["" if value is None else str(value) for value in values]
            return Field("", None, kind="text"), InMemory(objects(names))
    return typed(user_arrays.column_of(values, f"{argument}="))


def _is_one_long_row(column: Column, count: int) -> bool:
    """Whether the column has the shape (1, count), and so holds the labels of several samples in one row."""
    return column.count == 1 and column.shape == (count,) and count != 1


def targets_in(labels: Any, count: int) -> FieldColumn | None:
    """Return ``labels=`` as it is, if that has floats or rows in memory. Whole numbers and names are classes."""
    is_text = isinstance(labels, list | tuple) and any(isinstance(label, str | os.PathLike) for label in labels)
    if labels is None or isinstance(labels, str | os.PathLike) or is_text:
        return None
    field, column = _in_memory(labels, "labels")
    if field.kind == "text" or _is_one_long_row(column, count):
        return None
    if column.shape:
        return field, column
    if column.dtype.kind != "f":
        return None
    gaps = np.isnan(column.take(np.arange(column.count)))
    if gaps.any():
        raise data_error("labels=", f"row {gaps.argmax()}", "the label is missing (nan).")
    return field, column


def _are_paths(value: Any, argument: str) -> bool:
    """Whether an argument is a list of files, and not of values. Labels may also be the names of classes."""
    if isinstance(value, str | os.PathLike) or user_arrays.is_array(value) or not hasattr(value, "__len__"):
        return False
    if not len(value) or not all(isinstance(item, str | os.PathLike) for item in value):
        return False
    if argument != "labels":
        return True
    return len(set(value)) == len(value) and all(isfile(absolute(path)) for path in value)


def normalized(value: Any, paths: list[str], format: str) -> Any:
    """Resolve what images=, labels= or masks= was given against the dataset's folder.

    A folder inside it becomes a name in the data. A file that is not found from the working directory is looked for
    there.
    """
    if format == "files" and isinstance(value, str | os.PathLike) and len(paths) == 1:
        path = absolute(value)
        if isdir(path) and path.startswith(paths[0] + os.sep):
            return relpath(path, paths[0])
    is_relative = isinstance(value, str) and "." in value and not is_url(value)
    if is_relative and len(paths) == 1 and not exists(absolute(value)):
        inside = os.path.join(paths[0], value)
        if isdir(paths[0]) and isfile(inside):
            return inside
    return value


def is_text_table(value: Any) -> bool:
    """Whether an argument names a file that holds no arrays."""
    if not isinstance(value, str | os.PathLike):
        return False
    path = absolute(value)
    return isfile(path) and not has_arrays(path)


def _candidates(arrays: Arrays, argument: str) -> tuple[list[str], bool]:
    """Return the arrays that ``argument`` can mean, and whether their names say so."""
    usable = [name for name in arrays if not names.is_bookkeeping(name) or not name]
    named = [name for name in usable if name in (argument, argument.removesuffix("s"))]
    if not named:
        says = {"labels": names.suggests_labels, "masks": names.says_masks, "images": names.says_images}[argument]
        named = list(filter(says, usable))
    if named:
        return named, True
    return usable, False


def _pick(path: str, arrays: Arrays, argument: str, label: str | None) -> Array:
    arrays = {name: array for name, array in arrays.items() if array.count is not None}
    if argument == "labels" and label in arrays:
        return arrays[label]
    if argument == "labels" and label not in (None, "first", "last", "none"):
        choices = [choice(label=name) for name in arrays] or [NO_LABELS]
        raise undecided(path, f"has no array {label!r} for label=.", choices)
    candidates, are_named = _candidates(arrays, argument)
    if len(candidates) == 1 and (are_named or len(arrays) == 1 or argument != "labels"):
        return arrays[candidates[0]]
    if len(candidates) > 1:
        problem = f"has several arrays that could be the {argument}: {listing(arrays)}."
    else:
        problem = f"has no array that is called the {argument}: {listing(arrays)}."
    if argument == "labels" and arrays:
        raise undecided(path, problem, [choice(label=name) for name in candidates or arrays])
    raise data_error(path, None, f"{problem} Pass {argument}=FrameDataset(path, key)[:] for one of them.")


def open_file(path: str, argument: str, label: str | None = None) -> FieldColumn:
    """Open the one array in a file that ``argument`` can mean. ``label`` picks among several, for labels=."""
    with open_arrays(path) as file:
        arrays = file.arrays
        if file.is_column_major:
            arrays, _ = matlab.with_samples_first(path, arrays)
        for name, error in (file.missing | file.unreadable).items():
            if name == label or names.mentions_labels(name) or not arrays:
                raise error
        field, column = _pick(path, arrays, argument, label).open()
    if argument == "labels" and isinstance(file, IdxFile):
        return typed(labels_among(column))
    return field, column


def name_in_the_data(part: Part, argument: str, value: Any) -> str | None:
    """Return the name in the data that an argument gives, or None if it is another file, a folder or an array."""
    if not isinstance(value, str):
        return None
    if part.fields.has(value.removeprefix("/")):
        return value.removeprefix("/")
    path = absolute(value)
    if exists(path):
        return None
    if is_url(path):
        getsize(path)  # This raises what the server said, which may be that access is denied.
    raise not_there(part, f"has no {value!r} for {argument}=, and there is no such file or folder.")


def sample_paths(parts: list[Part]) -> list[str]:
    """Return where each sample lies: its file, its name in a shard, or else the file that has its row."""
    paths: list[str] = []
    for part, count in zip(parts, counts_of(parts), strict=True):
        if part.sample_paths:
            paths += part.sample_paths()
        elif part.keys:
            paths += part.keys().take(np.arange(count)).tolist()
        else:
            paths += [part.path] * count
    return paths


def require_order(paths: list[str], parts: list[Part], argument: str) -> None:
    """Refuse to pair rows by their order with the samples of files that we have put in an order ourselves."""
    first = parts[0]
    is_one_array = len(parts) == 1 and first.keys is None
    if first.is_ours or is_one_array or sum(counts_of(parts)) < 2:
        return
    is_glob = isinstance(paths, Expanded) and paths.by_glob
    are_samples = first.sample_paths is not None or all(part.count == 1 for part in parts)
    is_in_doubt = is_glob and (are_samples or paths != sorted(paths, key=names.by_number))
    if not isdir(paths[0]) and not is_in_doubt:
        return
    if is_glob:
        where = os.path.dirname(paths[0])
        kind = "glob"
    else:
        where = paths[0]
        kind = "folder"
    problem = f"the files of a {kind} have no order for {argument}= to follow."
    remedy = f"Pass a list of paths in that order: open_dataset(paths, {argument}=...)."
    if argument == "labels":
        remedy += " Or add a column of file names to a table of labels."
    raise data_error(where, None, f"{problem} {remedy}")


def _a_file_for_each_sample(files: list[str], parts: list[Part], argument: str) -> FieldColumn:
    real_folder = functools.cache(os.path.realpath)

    def real(path: str) -> tuple[str, str]:
        folder, name = os.path.split(path)
        return real_folder(folder), name

    for file, image in zip(files, sample_paths(parts), strict=False):
        if argument == "masks" and real(file) == real(image):
            raise data_error(file, None, "is in masks= for itself. A mask is never its own image.")
    (folder,) = open_folders(files).folders
    members = SmallFiles(folder.path, folder.names)
    return arrays_in(members, spread(len(members)), colors=argument == "images")


def _open_files(files: list[str], parts: list[Part], argument: str, label: str | None) -> FieldColumn:
    """Open a list of files, which have either one sample each or many."""
    are_images = all(is_image_name(os.fsencode(file)) for file in files)
    may_be_stacks = all(file.lower().endswith((".npy", ".tif", ".tiff")) for file in files)
    are_samples = parts[0].sample_paths is not None or len(files) == sum(counts_of(parts))
    if argument != "labels" and are_images and (are_samples or not may_be_stacks):
        return _a_file_for_each_sample(files, parts, argument)
    pieces = [open_file(file, argument, label) for file in files]
    first = pieces[0][0]
    for file, (field, _) in zip(files, pieces, strict=True):
        if (field.stacks, field.shape) != (first.stacks, first.shape):
            raise data_error(file, None, f"holds {field}, but {files[0]} holds {first}.")
    column = joined([column for _, column in pieces])
    if first.stacks:
        return typed(column)
    return first, column


def _open_mask_folder(folder: str, paths: list[str], parts: list[Part], argument: str) -> FieldColumn:
    if parts[0].keys is None or argument != "masks":
        problem = "is a folder, which can only hold masks for samples that have names: files, or members of shards."
        raise data_error(folder, None, problem)
    _, keys = keys_of(parts)
    samples = [os.fsencode(name) for name in keys.take(np.arange(keys.count))]
    image_paths = sample_paths(parts) if parts[0].sample_paths else []
    files = partners_in(folder, samples, all(map(isdir, paths)), image_paths)
    return arrays_in(files, spread(len(files)))


def _open(paths: list[str], parts: list[Part], argument: str, options: Options) -> tuple[str, FieldColumn]:
    value = getattr(options, argument)
    label = options.label if isinstance(options.label, str) else None
    is_path = isinstance(value, str | os.PathLike)
    if is_path and isdir(absolute(value)):
        return absolute(value), _open_mask_folder(absolute(value), paths, parts, argument)
    require_order(paths, parts, argument)
    if is_path:
        return absolute(value), open_file(absolute(value), argument, label)
    if _are_paths(value, argument):
        files = [absolute(file) for file in value]
        return files[0], _open_files(files, parts, argument, label)
    return f"{argument}=", _in_memory(value, argument)


def share_out(paths: list[str], parts: list[Part], argument: str, options: Options) -> tuple[str, list[FieldColumn]]:
    """Open what images=, labels= or masks= was given. Return where that is, in words, and each part's share."""
    where, (field, column) = _open(paths, parts, argument, options)
    counts = counts_of(parts)
    if argument == "labels" and _is_one_long_row(column, sum(counts)):
        field, column = typed(InMemory(column.take(np.zeros(1, np.int64))[0]))
    if not have_counts(parts) and len(parts) > 1:
        raise ValueError(f"To share {argument}= out among several files, also ask for a field of theirs.")
    if have_counts(parts) and column.count != sum(counts):
        problem = f"has {column.count:,} rows, but {parts[0].path} has {sum(counts):,} samples."
        if field.kind == "picture":
            problem = f"{argument}= lists {column.count:,} files, but there are {sum(counts):,} samples."
        raise data_error(where, None, f"{problem} Its own fields are {field_listing(on_offer(parts[0], None))}.")
    if len(parts) == 1:
        return where, [(field, column)]
    shares = np.split(np.arange(column.count), np.cumsum(counts)[:-1])
    return where, [(field, Chosen(column, rows)) for rows in shares]


def without_secrets(value: Any) -> Any:
    """Return what images=, labels= or masks= was given, with each URL replaced by its name."""
    if isinstance(value, list | tuple) and len(value) and is_url(value[0]):
        return [without_secrets(item) for item in value]
    return absolute(value) if is_url(value) else value
