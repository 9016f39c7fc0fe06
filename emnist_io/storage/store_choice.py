"""Which store reads which files."""

from collections.abc import Sequence

import numpy as np

from .files import File
from .mapped import MappedStore
from .paths import expect, isfile
from .prefetch_buffer import PrefetchingStore
from .remote.file import RemoteFile
from .remote.store import RemoteStore
from .urls.names import is_url

_START = 16 << 10  # bytes


def open_store(files: Sequence[File]) -> PrefetchingStore:
    """The files must all be local, or all be remote."""
    return RemoteStore(files) if isinstance(files[0], RemoteFile) else MappedStore(files)  # type: ignore[arg-type]


def fetch_starts(paths: Sequence[str]) -> None:
    """Bring the first bytes of the remote files into the disk cache together, as each is about to be looked at.

    Bytes that the cache has already are not requested again, and local paths are ignored.
    """
    expect(urls := list(filter(is_url, paths)))
    for first in range(0, len(urls), 1024):
        if files := [RemoteFile.named(url) for url in urls[first : first + 1024] if isfile(url)]:
            sizes = np.minimum([file.size for file in files], _START)
            which, out = np.arange(len(files), dtype=np.int32), np.empty(sizes.sum(), np.uint8)
            RemoteStore(files, maps=False).gather(which, np.zeros_like(sizes), sizes, out)
