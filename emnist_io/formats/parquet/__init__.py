"""Parquet as Hugging Face and pandas write it, through pyarrow, which is an extra."""

import importlib.util

from ...base.errors import data_error
from ..parts import Options, Part
from ..readings.arrays import Arrays


def recognises(start: bytes) -> bool:
    return start.startswith(b"PAR1")


def _require_pyarrow(path: str) -> None:
    if importlib.util.find_spec("pyarrow") is None:
        raise data_error(path, None, "is Parquet, which needs pyarrow. Run: pip install pyarrow")


def arrays_of(path: str) -> Arrays:
    _require_pyarrow(path)
    from .schema import Schema

    return Schema(path).arrays


def open_file(path: str, options: Options) -> Part:
    _require_pyarrow(path)
    from .schema import open_file

    return open_file(path, options)
