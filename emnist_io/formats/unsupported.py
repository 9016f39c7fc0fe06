"""Formats that we recognize but do not read. The error names the format, and the way in."""

import os
from collections.abc import Collection
from typing import NamedTuple

from ..base.errors import DataError, data_error
from ..storage.paths import listdir
from .csv.lines import wide_encoding


class _Unread(NamedTuple):
    name: str
    way_in: str


def _as_arrays(name: str, load: str) -> _Unread:
    return _Unread(name, f"{load}, and pass the arrays: open_dataset(images, labels=labels).")


_TORCH = _as_arrays("a file of torch.save", "Load it with torch.load(path, weights_only=True)")
_PICKLE = _as_arrays("a Python pickle", "Loading one can run any code. If you trust it, load it yourself")
_SHEET = _as_arrays("a spreadsheet", "Save it as CSV. Or load it with pandas.read_excel")
_MATLAB = _as_arrays("a MATLAB file older than 7.3", "Save it with -v7.3. Or load it with scipy.io.loadmat")
_MRC = _as_arrays("an MRC file", "Open it with mrcfile.mmap(path).data")
_NIFTI = _as_arrays("a NIfTI file", "Open it with nibabel.load(path).dataobj")
_DICOM = _as_arrays("a DICOM file", "Load it with pydicom.dcmread(path).pixel_array")
_FITS = _as_arrays("a FITS file", "Load it with astropy.io.fits.getdata(path)")
_TFRECORD = _as_arrays("a TFRecord file", "Read it with TensorFlow")
_BINARY = _as_arrays(
    "a file of an unknown kind with zero bytes in it",
    "If it is text, remove those. Or load it with the library that wrote it",
)
_ARROW = _Unread("an Arrow file", "Load it with datasets or pyarrow, and save it as Parquet.")
_LMDB = _Unread("an LMDB database", 'Read it with a dataset class of your own, and run convert(dataset, "data.h5").')
_ZARR = _Unread("a Zarr store", "Open it with Zarr, and pass the array: open_dataset(zarr.open(path), labels=labels).")
_ZIP = _Unread("a zip archive other than .npz", "Unzip it, and open what it holds.")
_COCO = _Unread(
    "a file of COCO annotations",
    'Give torchvision\'s CocoDetection to Loader, or open the images alone with fields=("image", "__key__").',
)
BOXES_ARE_NOT_READ = (
    "emnist-io does not read boxes. Give Loader a custom dataset that does, or open the images alone with "
    'fields=("image", "__key__").'
)
_BY_MARK = {  # the place of some bytes, and the bytes
    (0, b"MATLAB 5.0"): _MATLAB,
    (0, b"\x80\x02\x8a\x0al\xfc\x9cF"): _TORCH,
    **{(0, bytes([0x80, protocol])): _PICKLE for protocol in range(2, 6)},
    (0, b"\xd0\xcf\x11\xe0"): _SHEET,
    (0, b"ARROW1"): _ARROW,
    (0, b"SIMPLE  ="): _FITS,
    (4, b"n+2\0"): _NIFTI,
    (128, b"DICM"): _DICOM,
    (344, b"n+1\0"): _NIFTI,
}
_BY_SUFFIX = {
    **dict.fromkeys((".pt", ".pth"), _TORCH),
    **dict.fromkeys((".pkl", ".pickle"), _PICKLE),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _SHEET),
    **dict.fromkeys((".tfrecord", ".tfrecords"), _TFRECORD),
    **dict.fromkeys((".mrc", ".mrcs"), _MRC),
    ".nii": _NIFTI,
    ".dcm": _DICOM,
    ".fits": _FITS,
    ".mat": _MATLAB,
    ".arrow": _ARROW,
    ".mdb": _LMDB,
}
_IN_A_ZIP = {b"/data.pkl": _TORCH, **dict.fromkeys((b"[Content_Types]", b"docProps/", b"xl/", b"opendocument"), _SHEET)}
_IN_A_FOLDER = {".zarray": _ZARR, ".zgroup": _ZARR, "zarr.json": _ZARR, "data.mdb": _LMDB}
_UNREAD_IMAGES = {".avif", ".heic", ".heif", ".jxl", ".exr", ".svg", ".dcm", ".fits", ".nii", ".mrc"}
_UNREAD_IMAGES |= {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2"}
_DAMAGED_OF_OURS = (".tar", ".tgz", ".h5", ".hdf5", ".hdf")  # Their readers say better what is wrong.


def _error(path: str, kind: _Unread) -> DataError:
    return data_error(path, None, f"is {kind.name}, which emnist-io does not read. {kind.way_in}")


def _suffix(path: str) -> str:
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]


def refuse_file(path: str, start: bytes) -> None:
    """For a file that none of our readers has recognized, and that begins with ``start``. Text passes."""
    for (place, mark), kind in _BY_MARK.items():
        if start.startswith(mark, place):
            raise _error(path, kind)
    if start.startswith(b"PK\x03\x04"):
        named = _BY_SUFFIX.get(_suffix(path), _ZIP)
        raise _error(path, next((kind for mark, kind in _IN_A_ZIP.items() if mark in start[:300]), named))
    if start.startswith((b"(dp", b"(lp")) and _BY_SUFFIX.get(_suffix(path)) == _PICKLE:
        raise _error(path, _PICKLE)
    if b"\0" in start and _suffix(path) in _BY_SUFFIX:
        raise _error(path, _BY_SUFFIX[_suffix(path)])
    if b"\0" in start[:200] and not wide_encoding(start) and _suffix(path) not in _DAMAGED_OF_OURS:
        raise _error(path, _MRC if start.startswith(b"MAP ", 208) else _BINARY)


def refuse_store(folder: str, names: Collection[str]) -> None:
    """For any folder, with the ``names`` in it."""
    for name in _IN_A_FOLDER.keys() & names:
        raise _error(folder, _IN_A_FOLDER[name])


def refuse_folder(path: str) -> None:
    """For a folder in which no samples were found."""
    for name in sorted(listdir(path)):
        if _suffix(name) in _BY_SUFFIX:
            raise _error(os.path.join(path, name), _BY_SUFFIX[_suffix(name)])


def is_unsupported_image(name: str) -> bool:
    """Whether a file is named as an image in a format that Pillow cannot open here."""
    return _suffix(name) in _UNREAD_IMAGES


def coco_error(path: str) -> DataError:
    return _error(path, _COCO)
