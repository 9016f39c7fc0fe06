"""Formats that we recognize but do not read. The error names the format, and says how to load the data instead."""

import os
from collections.abc import Collection
from typing import NamedTuple

from ..base.errors import DataError, data_error
from ..storage.paths import listdir
from .csv.lines import wide_encoding


class _Unsupported(NamedTuple):
    name: str
    remedy: str


def _as_arrays(name: str, load: str) -> _Unsupported:
    return _Unsupported(name, f"{load}, and pass the arrays: open_dataset(images, labels=labels).")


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
_ARROW = _Unsupported("an Arrow file", "Load it with datasets or pyarrow, and save it as Parquet.")
_LMDB = _Unsupported(
    "an LMDB database", 'Read it with a dataset class of your own, and run convert(dataset, "data.h5").'
)
_ZARR = _Unsupported(
    "a Zarr store", "Open it with Zarr, and pass the array: open_dataset(zarr.open(path), labels=labels)."
)
_ZIP = _Unsupported("a zip archive other than .npz", "Unzip it, and open what it holds.")
_COCO = _Unsupported(
    "a file of COCO annotations",
    'Give torchvision\'s CocoDetection to Loader, or open the images alone with fields=("image", "__key__").',
)
BOXES_ARE_NOT_READ = (
    "emnist-io does not read boxes. Give Loader a custom dataset that does, or open the images alone with "
    'fields=("image", "__key__").'
)
_BY_SIGNATURE = {  # The keys are an offset and the bytes there.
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
_UNSUPPORTED_IMAGES = {".avif", ".heic", ".heif", ".jxl", ".exr", ".svg", ".dcm", ".fits", ".nii", ".mrc"}
_UNSUPPORTED_IMAGES |= {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2"}
# A file with one of these suffixes is probably corrupt, and its format's reader gives a better error.
_SUPPORTED_SUFFIXES = (".tar", ".tgz", ".h5", ".hdf5", ".hdf")


def _error(path: str, kind: _Unsupported) -> DataError:
    return data_error(path, None, f"is {kind.name}, which emnist-io does not read. {kind.remedy}")


def _suffix(path: str) -> str:
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]


def refuse_file(path: str, start: bytes) -> None:
    """Raise for a file that none of our readers has recognized, unless it may be text. It begins with ``start``."""
    for (offset, signature), kind in _BY_SIGNATURE.items():
        if start.startswith(signature, offset):
            raise _error(path, kind)
    suffix = _suffix(path)
    if start.startswith(b"PK\x03\x04"):
        for member_name, kind in _IN_A_ZIP.items():
            if member_name in start[:300]:
                raise _error(path, kind)
        raise _error(path, _BY_SUFFIX.get(suffix, _ZIP))
    if start.startswith((b"(dp", b"(lp")) and _BY_SUFFIX.get(suffix) == _PICKLE:
        raise _error(path, _PICKLE)
    if b"\0" in start and suffix in _BY_SUFFIX:
        raise _error(path, _BY_SUFFIX[suffix])
    if b"\0" in start[:200] and not wide_encoding(start) and suffix not in _SUPPORTED_SUFFIXES:
        if start.startswith(b"MAP ", 208):
            raise _error(path, _MRC)
        raise _error(path, _BINARY)


def refuse_store(folder: str, names: Collection[str]) -> None:
    """Raise if the ``names`` in a folder show that it is a Zarr store or an LMDB database."""
    markers = _IN_A_FOLDER.keys() & names
    if markers:
        raise _error(folder, _IN_A_FOLDER[markers.pop()])


def refuse_folder(path: str) -> None:
    """Raise if a folder in which no samples were found has a file of an unsupported format."""
    for name in sorted(listdir(path)):
        if _suffix(name) in _BY_SUFFIX:
            raise _error(os.path.join(path, name), _BY_SUFFIX[_suffix(name)])


def is_unsupported_image(name: str) -> bool:
    """Return whether a file is named as an image in a format that Pillow cannot open here."""
    return _suffix(name) in _UNSUPPORTED_IMAGES


def coco_error(path: str) -> DataError:
    return _error(path, _COCO)
