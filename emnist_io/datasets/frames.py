"""Any numeric array, as a dataset of its rows."""

import torch

from ..base.errors import check_choice, data_error
from ..formats import hdf5, npy
from ..formats.assembly import Contents
from ..formats.saved import frames as saved
from ..storage.files import File, Paths, expand, head
from ..table.column import Column
from ..table.field import IMAGE, Field, torch_dtype
from ..table.joined import joined
from ..table.table import Table
from .base import CACHES, PlannedDataset

_LARGE_FRAME = 1 << 20


def _open(path: str, key: str | None) -> tuple[list[Column], torch.dtype]:
    File.at(path)
    if hdf5.recognises(path):
        columns = hdf5.open_frames(path, key)
    elif head(path, 6) == b"\x93NUMPY":
        if key is not None:
            raise ValueError(f"{path} is a .npy file, which holds one array. Drop key={key!r}.")
        columns = [npy.open_frames(path)]
    elif saved.recognises(path):
        column, dtype = saved.open_frames(path, key)
        return [column], dtype
    else:
        raise data_error(path, None, "is not HDF5, .npy or a saved tensor.")
    return columns, torch_dtype(columns[0].dtype)


class FrameDataset(PlannedDataset):
    """The rows of an array in HDF5, .npy or a saved tensor, with values and dtype as stored.

    Args:
        path: A file, or a list or glob of files, read as one stack. An Eiger master file is one stack.
        key: Which array, where a file has more than one that could be meant.
        cache: As for the image datasets, but "auto" leaves out frames of 1 MiB or more with chunks of their own.
    """

    def __init__(self, path: Paths, key: str | None = None, *, cache: str = "auto") -> None:
        check_choice("cache", cache, CACHES)
        paths = expand(path)
        opened = [(each, *_open(each, key)) for each in paths]
        _, (first, *_), dtype = opened[0]
        for each, columns, its_dtype in opened:
            for column in columns:
                if (column.shape, column.dtype, its_dtype) != (first.shape, first.dtype, dtype):
                    found = f"{column.dtype} {column.shape}, but the first are {first.dtype} {first.shape}"
                    raise data_error(each, key, f"has frames of {found}.")
        frames = joined([column for _, columns, _ in opened for column in columns])
        # A pass decodes each large frame once anyway, and filling fresh memory would halve its speed.
        if cache == "auto" and frames.row_bytes >= _LARGE_FRAME and frames.chunk_starts() is None:
            cache = "none"
        table = Table({IMAGE: frames}, {IMAGE: Field(IMAGE, dtype, frames.shape)})
        super().__init__(Contents(paths, "frames", table), cache, (), IMAGE)

    def __repr__(self) -> str:
        field, method = self._plan.field(IMAGE), self._plan.table.columns[IMAGE].method
        return f"FrameDataset({self._contents.where}: {len(self):,} frames of {field.shape} {field.dtype}; {method})"
