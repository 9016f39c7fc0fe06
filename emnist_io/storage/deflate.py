"""ISA-L's zlib and gzip. A checkout that is not installed may lack them, and then gets Python's slower ones."""

import gzip as _gzip
import zlib as _zlib
from typing import Any

zlib: Any
GzipFile: Any
try:
    from isal import igzip, isal_zlib

    zlib, GzipFile = isal_zlib, igzip.IGzipFile
except ImportError:
    zlib, GzipFile = _zlib, _gzip.GzipFile

GZIP_FAULTS: Any = (EOFError, _gzip.BadGzipFile, zlib.error, _zlib.error)
