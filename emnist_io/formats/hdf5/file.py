"""An HDF5 file as named arrays, whether we wrote it or not."""

import functools
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import h5py

from ...base.errors import data_error
from ...emnist import splits
from ...table.column import Column
from ..content import Description
from ..listing import SIGNAL, Array, ArrayFile, Arrays, NamedFields, array_of, listing
from . import foreign, nexus
from .arrays import numeric_arrays, open_array
from .checksums import RESULTS, SAMPLES, check_whole, is_weakly_checked, written_as
from .contents import contents
from .fields import ASIDE, ENDS, FileFields, open_field, paged_field
from .groups import gathered
from .library import child, datasets, once_each, opened, text_of, without_collecting
from .through_h5py import sources_of


def _description(file: h5py.File) -> Description:
    split = None
    if "split" in file.attrs:
        split = text_of(file.attrs["split"])
    if split is not None and split not in splits.SPLITS:
        raise data_error(file.filename, "attribute 'split'", f"is {split!r}, which is no split of EMNIST.")
    classes = None
    if "classes" in list(file):
        check_whole(file["classes"])
        classes = [text_of(name) for name in file["classes"][()]]
    images = file.get("images")
    shape: tuple[int | None, ...]
    if images is None:
        shape = ()
    elif isinstance(images, h5py.Group):
        shape = paged_field(images).shape
    else:
        shape = images.shape[1:]
    if len(shape) == 2:
        shape = (1, *shape)
    return Description(split, classes, shape)


class Hdf5File(ArrayFile):
    """An open HDF5 file. Walking a whole file is slow, so that is done only if a name does not lead to an array."""

    def __init__(self, file: h5py.File) -> None:
        super().__init__(file.filename, {})
        self._file = file
        kind = written_as(file)
        self.described = _description(file) if kind == SAMPLES else None
        self.holds_results = kind == RESULTS

    @functools.cached_property
    def _series(self) -> dict[str, list[str]]:
        """The members of an Eiger run, by the group that links to them."""
        places = {"entry/data", *map(posixpath.dirname, nexus.signals(self._file, {}))}
        series = {place: nexus.series(self._file.get(place or "/")) for place in places}
        return {place: names for place, names in series.items() if names}

    @functools.cached_property
    def _datasets(self) -> dict[str, h5py.Dataset]:
        # A long series would hold a descriptor for each of its files.
        members = {posixpath.join(place, name) for place, names in self._series.items() for name in names}
        return datasets(self._file, skipped=members, missing=self.missing)

    @functools.cached_property
    def is_column_major(self) -> bool:  # type: ignore[override]
        return any("MATLAB_class" in dataset.attrs for dataset in list(self._datasets.values())[:4])

    @functools.cached_property
    def arrays(self) -> Arrays:
        listed = self._datasets
        if self.is_column_major:  # MATLAB stores text as numbers, and the contents of cell arrays under "#refs#".
            listed = {
                key: dataset
                for key, dataset in listed.items()
                if not key.startswith("#") and text_of(dataset.attrs.get("MATLAB_class")) != "char"
            }
        signal = self.signal()
        if signal is not None and signal in self._series:
            return {signal: self._run(signal)} | foreign.arrays_of(self._file, listed, [])
        return foreign.arrays_of(self._file, listed, self._signals)

    @property
    def fields(self) -> NamedFields:
        return FileFields(self.path)

    def _run(self, place: str) -> Array:
        """Return the Eiger run that the group at ``place`` links to, as one array."""
        return array_of(nexus.open_series(self._file[place or "/"]), SIGNAL)

    def find(self, name: str) -> Array | None:
        file = self._file
        if self.described and name not in file and ASIDE + name in file:
            name = ASIDE + name
        if file.get(name or "/", getlink=bool(name)) is None and name not in file:
            if self.described:
                return None
            return super().find(name)  # a member of a compound array, or an attribute
        item = child(file, name or "/")
        if isinstance(item, h5py.Dataset):
            return foreign.listed(file, name, item, None).get(name)
        if self.described and ENDS in item:
            plain = foreign.later(file, open_field, f"/{name}", False)
            encoded = foreign.later(file, open_field, f"/{name}", True)
            return Array(paged_field(item), len(item[ENDS]), plain, encoded=encoded)
        if nexus.series(item):
            return self._run(name)
        raise data_error(self.path, name, f"is a group. Name an array: {listing(datasets(item, name + '/'))}.")

    @functools.cached_property
    def _signals(self) -> list[str]:
        """The paths of the arrays or series that the file declares to be its data."""
        usual = self._file.get("entry/data")
        named = nexus.signals(self._file, {})
        if len(named) != 1:
            if isinstance(usual, h5py.Group) and "data" in list(usual):
                return ["entry/data/data"]
            if "entry/data" in self._series:
                return ["entry/data"]
            candidates = nexus.signals(self._file, self._datasets)
            named = list(once_each({key: child(self._file, key) for key in candidates}))
        signals = []
        for place, name in map(posixpath.split, named):
            if name in self._series.get(place, ()):  # One member of a series stands for all of it.
                signals.append(place)
            else:
                signals.append(posixpath.join(place, name))
        return signals

    def signal(self) -> str | None:
        return self._signals[0] if len(self._signals) == 1 else None

    def linked_files(self) -> set[str]:
        places = {"entry/data", *self._series}
        return {path for place in places for path in nexus.linked_files(self._file.get(place or "/"))}

    def contents_later(self) -> Callable[..., list[str]]:
        return functools.partial(contents, self.path)

    def grouped_arrays(self) -> dict[str, bool]:
        grouped = {key: dataset for key, dataset in self._datasets.items() if "/" in key}
        fitting: set[str] = set()  # Looking at one array of each name is enough.
        for key, dataset in grouped.items():
            name = posixpath.basename(key)
            if name not in fitting and (dataset.ndim in (2, 3) or foreign.holds_an_encoded_image(dataset)):
                fitting.add(name)
        return {key: posixpath.basename(key) in fitting for key in grouped}

    def gathered(self, groups: list[str], name: str) -> Arrays:
        return gathered(self._file, self._datasets, groups, name)

    def every_column(self) -> list[Column]:
        everything = datasets(self._file)
        numeric = numeric_arrays(everything)
        for key in sorted(everything.keys() - numeric.keys()):
            check_whole(everything[key])
        return [open_array(dataset) for dataset in numeric.values()]


@contextmanager
def open_file(path: str) -> Iterator[ArrayFile]:
    with without_collecting(), opened(path) as file:
        yield Hdf5File(file)


def has_weak_checksums(path: str) -> bool:
    """Return whether we wrote the file, but it lacks the checksums of version 2."""
    with opened(path) as file:
        return is_weakly_checked(file)


def is_ours(path: str) -> bool:
    """Return whether we wrote the file, as samples or as results."""
    with opened(path) as file:
        return written_as(file) in (SAMPLES, RESULTS)


def files_behind(path: str) -> list[str]:
    """List the files that hold this one's arrays: itself, and those of its links, virtual and external arrays."""
    with opened(path) as file:
        arrays = datasets(file, missing={}).values()
        return sorted({source.path for dataset in arrays for source in sources_of(dataset)})
