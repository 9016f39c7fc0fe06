"""Chooses the store that reads a list of files."""

from collections.abc import Sequence

import numpy as np

from .files import File
from .mapped import MappedStore
from .paths import expect, isfile
from .prefetch_buffer import PrefetchingStore
from .remote.file import RemoteFile
from .remote.store import RemoteStore
from .urls.names import is_url

_HEAD_BYTES = 16 << 10  # that `fetch_starts` fetches of each file


def open_store(files: Sequence[File]) -> PrefetchingStore:
    """Return a store for these files, which must all be local, or all be remote."""
    if isinstance(files[0], RemoteFile):
        return RemoteStore(files)  # type: ignore[arg-type]
    return MappedStore(files)


def fetch_starts(paths: Sequence[str]) -> None:
    """Bring the first bytes of the remote files into the disk cache together, as each is about to be looked at.

    Bytes that the cache has already are not requested again, and local paths are ignored.
    """
    urls = list(filter(is_url, paths))
    expect(urls)
    for first in range(0, len(urls), 1024):
        files = [RemoteFile.named(url) for url in urls[first : first + 1024] if isfile(url)]
        if files:
            sizes = np.minimum([file.size for file in files], _HEAD_BYTES)
            which = np.arange(len(files), dtype=np.int32)
            out = np.empty(sizes.sum(), np.uint8)
            RemoteStore(files, maps=False).gather(which, np.zeros_like(sizes), sizes, out)
