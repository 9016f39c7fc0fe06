"""ISA-L's gzip. A checkout that is not installed may lack it, and then gets Python's slower one."""

import gzip
import zlib
from typing import Any

GzipFile: Any = gzip.GzipFile
GZIP_FAULTS: Any = (EOFError, gzip.BadGzipFile, zlib.error)
try:
    from isal import igzip, isal_zlib
except ImportError:
    pass
else:
    GzipFile, GZIP_FAULTS = igzip.IGzipFile, (*GZIP_FAULTS, igzip.BadGzipFile, isal_zlib.error)
