"""The base class of clients, which request an object's status, a folder's listing, or a range of bytes.

Each method makes one try, on fsspec's event loop. ``retry`` adds the retries.
"""

import asyncio
import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from ..names import Source

IN_FLIGHT = 64  # requests at a time. They mostly wait, so this does not depend on the cores.
TIMEOUT = 20.0  # seconds without a byte
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf"}


@dataclass(frozen=True)
class Status:
    """What a server says about one object. A folder has the status ``FOLDER``."""

    size: int
    version: str  # which changes when the bytes do. Empty if the server gives none.
    modified: float | None = field(default=None, compare=False)  # in seconds since 1970


FOLDER = Status(-1, "")
Listing = dict[str, Status | None]  # by name. None is for a file of which no more is known.


class Answer(Exception):
    """An HTTP status other than success."""

    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        super().__init__(f"HTTP status {status}")
        self.status = status
        self.headers = headers


class Changed(Exception):
    """The object is not the version that was asked for."""


class IgnoresRange(Exception):
    """The server began to send the whole object."""


def check_size(sent: int, out: memoryview) -> None:
    """Raise ``ConnectionError``, which is retried, unless the server sent exactly enough bytes to fill ``out``."""
    if sent != len(out):
        raise ConnectionError(f"it sent {sent:,} bytes, and not {len(out):,}")


def driver(protocol: str, options: dict[str, Any]) -> Any:
    """Return a new fsspec file system for this protocol. By default its caches are off."""
    import fsspec

    try:
        filesystem_class = fsspec.get_filesystem_class(protocol)
    except ImportError:
        if protocol not in _EXTRAS:
            raise
        raise ImportError(
            f"{protocol}:// needs a driver. In the emnist-io folder run: pip install '.[{_EXTRAS[protocol]}]'"
        ) from None
    return filesystem_class(**{"skip_instance_cache": True, "use_listings_cache": False} | options)


class Client:
    """A client for any protocol that fsspec knows, which uses only the calls that all of its drivers have."""

    def __init__(self, protocol: str, options: dict[str, Any]) -> None:
        self.fs = driver(protocol, options)
        self._threads = ThreadPoolExecutor(IN_FLIGHT // 2, "remote-client")

    async def _call(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Run a blocking function on a thread, so that the event loop goes on."""
        call = functools.partial(function, *arguments, **options)
        return await asyncio.get_running_loop().run_in_executor(self._threads, call)

    def _status(self, info: dict[str, Any]) -> Status | None:
        if info["type"] == "directory":
            return FOLDER
        version = next((info[key] for key in ("ETag", "etag", "mtime", "created") if info.get(key)), "")
        date = info.get("LastModified")
        modified = date.timestamp() if isinstance(date, datetime) else None
        return Status(int(info["size"]), str(version), modified)

    async def status(self, source: Source) -> Status:
        return self._status(await self._call(self.fs.info, source.name))  # type: ignore[return-value]

    async def listing(self, source: Source) -> Listing:
        listing = Listing()
        for info in await self._call(self.fs.ls, source.name, detail=True):
            # Some tools make an empty object for each folder, which is listed within that folder.
            if info["type"] == "directory" or not info["name"].endswith("/"):
                name = info["name"].rstrip("/").rpartition("/")[2]
                listing[name] = self._status(info)
        return listing

    async def read(self, source: Source, status: Status, start: int, out: memoryview) -> None:
        """Fill ``out`` with the bytes from ``start`` on."""
        data = await self._call(self.fs.cat_file, source.name, start, start + len(out))
        if await self.status(source) != status:  # afterwards, to see a change made during the read
            raise Changed
        check_size(len(data), out)
        out[:] = data

    async def read_whole(self, source: Source, status: Status, take: Callable[[int, bytes], None]) -> None:
        """Read the whole object, from a server that ignores Range. ``take`` is given each piece with its offset."""
        raise NotImplementedError
