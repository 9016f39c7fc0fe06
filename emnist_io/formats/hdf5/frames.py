"""Find the stack of frames in an HDF5 file."""

import re

import h5py

from ...base.errors import data_error
from ...table.column import Column
from ..readings.arrays import listing
from . import nexus
from .arrays import numeric_arrays, open_array
from .checksums import RESULTS, check_whole, is_weakly_checked, written_as
from .library import child, datasets, lookup, once_each, opened


def _series(group: object) -> list[str]:
    """An Eiger master file's data_000001, data_000002, ..."""
    if not isinstance(group, h5py.Group):
        return []
    names = sorted(name for name in group if re.fullmatch(r"data_\d{6}", name))
    for number, name in enumerate(names):
        if int(name[5:]) != int(names[0][5:]) + number:
            raise data_error(group.file.filename, group.name, f"the series of frames has a gap before {name}.")
    return names


def every_array(path: str) -> list[Column]:
    with opened(path) as file:
        written_as(file)
        everything = datasets(file)
        for key in sorted(everything.keys() - (numeric := numeric_arrays(everything)).keys()):
            check_whole(everything[key])
        return [open_array(dataset) for dataset in numeric.values()]


def has_weak_checksums(path: str) -> bool:
    with opened(path) as file:
        return is_weakly_checked(file)


def _only_stack(file: h5py.File) -> str:
    stacks = found = numeric_arrays(once_each(datasets(file)))
    if written_as(file) != RESULTS:  # There a reduced result can look more like frames than the rows do.
        stacks = {key: dataset for key, dataset in found.items() if dataset.ndim >= 3}
        stacks = stacks or {key: dataset for key, dataset in found.items() if dataset.ndim == 2} or found
    if len(stacks) != 1:
        raise data_error(file.filename, None, f"pass key= (--key) to pick an array. It has {listing(stacks)}.")
    return next(iter(stacks))


def _default_key(file: h5py.File) -> str:
    usual = file.get("entry/data")
    # Walking the whole file would fail at any link to a missing file, even one that the frames do not need.
    if len(signals := nexus.signals(file, {})) == 1:
        return signals[0]
    if isinstance(usual, h5py.Group) and "data" in list(usual):
        return "entry/data/data"
    if _series(usual):
        return "entry/data"
    signals = list(once_each({key: child(file, key) for key in nexus.signals(file, datasets(file))}))
    return signals[0] if len(signals) == 1 else _only_stack(file)


def open_frames(path: str, key: str | None) -> list[Column]:
    with opened(path) as file:
        key = _default_key(file) if key is None else key
        item = lookup(file, key)
        # One at a time, so that a long series does not hold a descriptor for each of its files.
        return [open_array(child(item, name)) for name in _series(item)] or [open_array(item)]
