"""ISA-L's gzip, and libdeflate for kernels. A checkout that is not installed may lack them, and is then slower."""

import gzip
import zlib
from typing import Any

from ..base.linking import link

_FUNCTIONS = [f"libdeflate_{x}" for x in ("alloc_decompressor", "free_decompressor", "zlib_decompress", "crc32")]
GzipFile: Any = gzip.GzipFile
GZIP_FAULTS: Any = (EOFError, gzip.BadGzipFile, zlib.error)
try:
    from isal import igzip, isal_zlib
except ImportError:
    pass
else:
    GzipFile, GZIP_FAULTS = igzip.IGzipFile, (*GZIP_FAULTS, igzip.BadGzipFile, isal_zlib.error)


def link_libdeflate() -> bool:
    """Whether kernels can now call the libdeflate that comes with imagecodecs."""
    return link("deflate", *_FUNCTIONS)
