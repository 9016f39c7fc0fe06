"""ISA-L's gzip, and libdeflate for kernels. A checkout that is not installed may lack them, and is then slower."""

import ctypes
import functools
import gzip
import zlib
from typing import Any

from llvmlite import binding

GzipFile: Any = gzip.GzipFile
GZIP_FAULTS: Any = (EOFError, gzip.BadGzipFile, zlib.error)
try:
    from isal import igzip, isal_zlib
except ImportError:
    pass
else:
    GzipFile, GZIP_FAULTS = igzip.IGzipFile, (*GZIP_FAULTS, igzip.BadGzipFile, isal_zlib.error)


@functools.cache
def link_libdeflate() -> bool:
    """Whether kernels can now call the libdeflate that comes with imagecodecs, under names such as emnist_io_crc32."""
    try:
        from imagecodecs import _deflate

        library = ctypes.CDLL(_deflate.__file__)  # A lookup also searches the libraries that this one needs.
        for name in ("alloc_decompressor", "free_decompressor", "zlib_decompress", "crc32"):
            binding.add_symbol(f"emnist_io_{name}", ctypes.cast(library[f"libdeflate_{name}"], ctypes.c_void_p).value)
    except (ImportError, OSError, AttributeError):
        return False
    return True
