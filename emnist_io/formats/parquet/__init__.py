"""Parquet as Hugging Face and pandas write it, through pyarrow, which is an extra."""

import importlib.util

from ...base.errors import data_error
from ..listing import ArrayFile


def recognizes(path: str, start: bytes) -> bool:
    return start.startswith(b"PAR1")


def open_file(path: str, cache: str) -> ArrayFile:
    if importlib.util.find_spec("pyarrow") is None:
        raise data_error(path, None, "is Parquet, which needs pyarrow. Run: pip install pyarrow")
    from .file import ParquetFile

    return ParquetFile(path)
