"""Formats that we recognise but do not read. The error names the format, and the way in through ``convert``."""

import os

from ..base.errors import data_error
from ..storage.paths import listdir

_PAIRS = 'emnist_io.convert(list(zip(images, labels)), "data.h5")'
_TORCH = "a file of torch.save", f"Load it with torch.load(path, weights_only=True), then run {_PAIRS}."
_PICKLE = "a Python pickle", f"Loading one can run any code. If you trust it, load it yourself and run {_PAIRS}."
_SHEET = "a spreadsheet", f"Save it as CSV, or load it with pandas.read_excel and run {_PAIRS}."
_ZARR = "a Zarr store", f"Open its arrays with zarr.open, then run {_PAIRS}."
_ARROW = (
    "an Arrow file",
    'Load it with datasets or pyarrow, and save it as Parquet or run emnist_io.convert(dataset, "data.h5").',
)
_LMDB = "an LMDB database", 'Read it with a dataset class of your own, then run emnist_io.convert(dataset, "data.h5").'
_BY_START = {
    b"MATLAB 5.0": (
        "a MATLAB file older than 7.3",
        f"Save it with -v7.3, or load it with scipy.io.loadmat and run {_PAIRS}.",
    ),
    b"\x80\x02\x8a\x0al\xfc\x9cF": _TORCH,
    **{bytes([0x80, protocol]): _PICKLE for protocol in range(2, 6)},
    b"\xd0\xcf\x11\xe0": _SHEET,
    b"ARROW1": _ARROW,
}
_BY_SUFFIX = {
    **dict.fromkeys((".pt", ".pth"), _TORCH),
    **dict.fromkeys((".pkl", ".pickle"), _PICKLE),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _SHEET),
    **dict.fromkeys((".tfrecord", ".tfrecords"), ("TFRecord", f"Read it with TensorFlow, then run {_PAIRS}.")),
    ".mat": _BY_START[b"MATLAB 5.0"],
    ".arrow": _ARROW,
    ".mdb": _LMDB,
    ".safetensors": ("saved tensors", f"Open them with FrameDataset, or load them and run {_PAIRS}."),
}
_IN_A_ZIP = {
    b"/data.pkl": _TORCH,
    b"[Content_Types]": _SHEET,
    b"docProps/": _SHEET,
    b"xl/": _SHEET,
    b"opendocument": _SHEET,
}
_IN_A_FOLDER = {".zarray": _ZARR, ".zgroup": _ZARR, "zarr.json": _ZARR, "data.mdb": _LMDB, "dataset_info.json": _ARROW}


def _refuse(path: str, found: tuple[str, str] | None) -> None:
    if found:
        raise data_error(path, None, f"is {found[0]}, which emnist-io does not read. {found[1]}")


def refuse_file(path: str, start: bytes) -> None:
    """For a file that none of our readers has recognised, and that begins with ``start``."""
    _refuse(path, next((found for mark, found in _BY_START.items() if start.startswith(mark)), None))
    if start.startswith(b"PK\x03\x04"):
        _refuse(path, next((found for mark, found in _IN_A_ZIP.items() if mark in start[:300]), None))
    if b"\0" in start or start.startswith((b"(dp", b"(lp")):
        _refuse(path, _BY_SUFFIX.get(os.path.splitext(path)[1].lower()))


def refuse_folder(path: str) -> None:
    """For a folder in which no samples were found."""
    present = sorted(listdir(path))
    _refuse(path, next((_IN_A_FOLDER[name] for name in present if name in _IN_A_FOLDER), None))
    for name in present:
        _refuse(os.path.join(path, name), _BY_SUFFIX.get(os.path.splitext(name)[1].lower()))
