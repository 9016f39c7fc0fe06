"""Any numeric array, as a dataset of its rows."""

from collections.abc import Sequence
from typing import Any

import torch

from ..base.errors import data_error
from ..formats import hdf5, npy
from ..formats.saved import frames as saved
from ..storage.files import File, Paths, expand, head
from ..table.column import Column
from ..table.field import torch_dtype
from ..table.joined import joined
from .images import CACHES, ReadDataset, as_indices, as_one_index, check_choice

_LARGE_FRAME = 1 << 20


def _open(path: str, key: str | None) -> tuple[list[Column], torch.dtype]:
    File.at(path)
    if hdf5.recognises(path):
        sources = hdf5.open_frames(path, key)
    elif head(path, 6) == b"\x93NUMPY":
        if key is not None:
            raise ValueError(f"{path} is a .npy file, which holds one array. Drop key={key!r}.")
        sources = [npy.open_frames(path)]
    elif saved.recognises(path):
        source, dtype = saved.open_frames(path, key)
        return [source], dtype
    else:
        raise data_error(path, None, "is not HDF5, .npy or a saved tensor.")
    return sources, torch_dtype(sources[0].dtype)


class FrameDataset(ReadDataset):
    """The rows of an array in HDF5, .npy or a saved tensor, with values and dtype as stored.

    Args:
        path: A file, or a list or glob of files, read as one stack. An Eiger master file is one stack.
        key: Which array, where a file has more than one that could be meant.
        cache: As for the image datasets, but "auto" leaves out frames of 1 MiB or more with chunks of their own.
    """

    def __init__(self, path: Paths, key: str | None = None, *, cache: str = "auto") -> None:
        check_choice("cache", cache, CACHES)
        self._paths = expand(path)
        opened = [(each, *_open(each, key)) for each in self._paths]
        _, (first, *_), dtype = opened[0]
        for each, sources, its_dtype in opened:
            for source in sources:
                if (source.shape, source.dtype, its_dtype) != (first.shape, first.dtype, dtype):
                    problem = (
                        f"has frames of {source.dtype} {source.shape}, but the first are {first.dtype} {first.shape}."
                    )
                    raise data_error(each, key, problem)
        stored = joined([source for _, sources, _ in opened for source in sources])
        if cache == "auto" and stored.row_bytes >= _LARGE_FRAME and stored.chunk_starts() is None:
            cache = (
                "none"  # A pass decodes each such frame once anyway, and filling fresh memory would halve its speed.
            )
        self._set_reader(stored, cache, None, dtype=dtype, stored_dtype=dtype)

    def __getitem__(self, index: Any) -> torch.Tensor:
        if (one := as_one_index(index)) is not None:
            return self._tensor(as_indices([one], self._reader.source.count))[0]
        return self._tensor(as_indices(index, self._reader.source.count))

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        if self._is_overridden() or (len(indices) and as_one_index(indices[0]) is None):
            return [self[index] for index in indices]
        return list(self[list(indices)].unbind())

    def __repr__(self) -> str:
        source = self._reader.source
        frames = f"{len(self):,} frames of {source.shape} {self._reader.dtype}"
        return f"FrameDataset({self._where()}: {frames}; {source.method})"
