"""ISA-L's gzip, and libdeflate for kernels. A checkout that is not installed may lack them, and is then slower."""

import gzip
import zlib
from typing import Any

from ..base.compiling import c_function
from ..base.linking import link

_FUNCTIONS = [f"libdeflate_{name}" for name in ("alloc_decompressor", "free_decompressor", "zlib_decompress", "crc32")]
# For kernels, once `link_libdeflate` has succeeded. It takes the checksum so far, an address and a size.
crc32_at = c_function("emnist_io_libdeflate_crc32", "uint32", "uint32", "uintp", "uint64")
GzipFile: Any = gzip.GzipFile
GZIP_FAULTS: Any = (EOFError, gzip.BadGzipFile, zlib.error)
try:
    from isal import igzip, isal_zlib
except ImportError:
    pass
else:
    GzipFile = igzip.IGzipFile
    GZIP_FAULTS = (*GZIP_FAULTS, igzip.BadGzipFile, isal_zlib.error)


def link_libdeflate() -> bool:
    """Make the libdeflate that comes with imagecodecs callable from kernels, and return whether that succeeded."""
    return link("deflate", *_FUNCTIONS)
