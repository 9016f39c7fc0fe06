"""All that an HDF5 file holds, so that neither converting it nor replacing it loses anything."""

import posixpath
from collections.abc import Collection, Iterator

import h5py

from ...base.errors import DataError
from .checksums import RESULTS, SAMPLES, check_whole, our_attributes, sealed_arrays, written_as
from .library import datasets, once_each, opened

# These attributes are how HDF5, MATLAB, PyTables and NeXus lay out the arrays. They are nobody's data.
_LAYOUT_ATTRIBUTES = frozenset(
    {
        *("CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST", "_NCProperties"),
        *("MATLAB_class", "MATLAB_int_decode", "MATLAB_empty"),
        *("TITLE", "VERSION", "FLAVOR", "EXTDIM", "NROWS", "PYTABLES_FORMAT_VERSION"),
        *("NX_class", "signal", "axes", "default"),
    }
)
_ARRAYS_OF_VERSION_1 = ("images", "labels", "masks", "classes")


def _objects(file: h5py.File) -> Iterator[tuple[str, h5py.HLObject]]:
    """Yield the root, and every group and array that lies in this file."""
    yield "", file["/"]
    names: list[str] = []
    file.visit(names.append)
    for name in names:
        yield name, file[name]


def _users_attributes(file: h5py.File, ours: bool) -> Iterator[str]:
    for key, item in _objects(file):
        known = our_attributes(item) if ours else _LAYOUT_ATTRIBUTES
        for name in item.attrs:
            if name not in known:
                yield posixpath.join(key, name)


def _name_in_its_sample(key: str, groups: Collection[str]) -> str:
    group, name = posixpath.split(key)
    return name if group in groups else key


def contents(path: str, sample_groups: Collection[str] = ()) -> list[str]:
    """Return the names of the arrays and attributes. Of a file that we wrote, only those that were added since.

    What lies in one of ``sample_groups`` has its name within that group.
    """
    with opened(path) as file:
        is_ours = written_as(file) in (SAMPLES, RESULTS)
        arrays = once_each(datasets(file))
        if is_ours:
            sealed = sealed_arrays(file)
            keys = [key for key in arrays if sealed is not None and f"/{key}" not in sealed]
        else:
            keys = [key for key in arrays if not key.startswith("#")]  # MATLAB's own
        keys += _users_attributes(file, is_ours)
    groups = set(sample_groups)
    return list(dict.fromkeys(_name_in_its_sample(key, groups) for key in keys))


def _added_objects(file: h5py.File, ours: Collection[str]) -> Iterator[str]:
    """Yield the names of the arrays that are not among ``ours``, the groups with none of those, and all links."""
    for key, item in _objects(file):
        if isinstance(item, h5py.Dataset):
            if f"/{key}" not in ours:
                yield key
            continue
        if key and not any(name.startswith(f"/{key}/") for name in ours):
            yield key
        for name in item:
            if not isinstance(item.get(name, getlink=True), h5py.HardLink):
                yield posixpath.join(key, name)


def _additions(file: h5py.File) -> Iterator[str]:
    sealed = sealed_arrays(file)
    if sealed is not None:
        yield from map(repr, _added_objects(file, sealed))
    elif file.attrs.get("format_version") == 1:
        yield from map(repr, _added_objects(file, {f"/{name}" for name in _ARRAYS_OF_VERSION_1}))
    else:
        yield "changes that were made after its checksums were removed"
        return
    yield from map(repr, _users_attributes(file, ours=True))
    for key in sealed or ():
        try:
            check_whole(file[key])
        except DataError:
            yield f"other values in {key[1:]!r}"


def first_addition(path: str) -> str | None:
    """Describe the first thing that may be the user's in a file that we wrote, or return None."""
    with opened(path) as file:
        return next(_additions(file), None)
