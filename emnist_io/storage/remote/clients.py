"""What is asked of a server: what an object is, what a folder holds, and a range of bytes. fsspec's drivers do it.

Each method makes one try, on fsspec's event loop. ``asking`` adds the retries.
"""

import asyncio
import functools
import os
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from urllib.parse import unquote

from .names import Source

IN_FLIGHT = 64  # requests at a time. They mostly wait, so this does not depend on the cores.
TIMEOUT = 20.0  # seconds without a byte
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf"}


class Status(NamedTuple):
    """What a server says about one object. A folder has the status ``FOLDER``."""

    size: int
    version: str  # which changes when the bytes do. Empty if the server gives none.


FOLDER = Status(-1, "")
Listing = dict[str, Status | None]  # by name. None is for a file of which no more is known.


class Answer(Exception):
    """An HTTP status other than success."""

    def __init__(self, status: int, retry_after: str = "") -> None:
        super().__init__(f"HTTP status {status}")
        self.status, self.retry_after = status, retry_after


class Changed(Exception):
    """The object is not the version that was asked for."""


class IgnoresRange(Exception):
    """The server began to send the whole object."""


def _check_size(sent: int, out: memoryview) -> None:
    if sent != len(out):
        raise ConnectionError(f"it sent {sent:,} bytes, and not {len(out):,}")


class Client:
    """Serves any protocol that fsspec knows, such as gs://, with the calls that all of its drivers have."""

    def __init__(self, protocol: str, options: dict[str, Any]) -> None:
        import fsspec

        try:
            kind = fsspec.get_filesystem_class(protocol)
        except ImportError:
            if protocol not in _EXTRAS:
                raise
            raise ImportError(
                f"{protocol}:// needs a driver. In the emnist-io folder run: pip install '.[{_EXTRAS[protocol]}]'"
            ) from None
        self.fs = kind(**{"skip_instance_cache": True, "use_listings_cache": False} | options)
        self._threads = ThreadPoolExecutor(IN_FLIGHT // 2, "remote-client")

    async def _call(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        call = functools.partial(function, *arguments, **options)
        return await asyncio.get_running_loop().run_in_executor(self._threads, call)

    def _status(self, info: dict[str, Any]) -> Status | None:
        if info["type"] == "directory":
            return FOLDER
        version = next((info[key] for key in ("generation", "ETag", "etag", "mtime", "created") if info.get(key)), "")
        return Status(int(info["size"]), str(version))

    async def status(self, source: Source) -> Status:
        return self._status(await self._call(self.fs.info, source.name))  # type: ignore[return-value]

    async def listing(self, source: Source) -> Listing:
        found = await self._call(self.fs.ls, source.name, detail=True)
        # Some tools make an empty object for each folder, which is listed within that folder.
        real = (info for info in found if info["type"] == "directory" or not info["name"].endswith("/"))
        return {info["name"].rstrip("/").rpartition("/")[2]: self._status(info) for info in real}

    async def read(self, source: Source, status: Status, start: int, out: memoryview) -> None:
        """Fill ``out`` with the bytes from ``start`` on."""
        data = await self._call(self.fs.cat_file, source.name, start, start + len(out))
        if await self.status(source) != status:  # afterwards, to see a change made during the read
            raise Changed
        _check_size(len(data), out)
        out[:] = data

    async def read_whole(self, source: Source, status: Status, take: Callable[[int, bytes], None]) -> None:
        """For a server that ignores Range. ``take`` is given each piece with its offset."""
        raise NotImplementedError


class S3(Client):
    """The client for s3://. It reads through the driver's session, so that each request names the object's version."""

    def __init__(self, protocol: str, options: dict[str, Any]) -> None:
        own = {"max_pool_connections": IN_FLIGHT, "retries": {"total_max_attempts": 1}, "read_timeout": TIMEOUT}
        super().__init__(protocol, options | {"config_kwargs": own | (options.get("config_kwargs") or {})})
        self.fs.retries = 1

    async def read(self, source: Source, status: Status, start: int, out: memoryview) -> None:
        bucket, key, _ = self.fs.split_path(source.name)
        await self.fs.set_session()
        wanted = {
            "Bucket": bucket,
            "Key": key,
            "Range": f"bytes={start}-{start + len(out) - 1}",
            "IfMatch": status.version,
        }
        keys = {name: value for name, value in self.fs.s3_additional_kwargs.items() if name.startswith("SSECustomer")}
        answer = await (await self.fs.get_s3(bucket)).get_object(**wanted, **keys, **self.fs.req_kw)
        try:
            if answer.get("ETag", "").strip('"') != status.version.strip('"'):  # Not every server heeds If-Match.
                raise Changed
            _check_size(len(data := await answer["Body"].read()), out)
            out[:] = data
        finally:
            answer["Body"].close()


def _version(response: Any) -> str:
    return str(response.headers.get("ETag", "").removeprefix("W/") or response.headers.get("Last-Modified", ""))


class Http(Client):
    """The client for http(s)://. It uses the driver's session, as the driver's reads ignore status and version."""

    def __init__(self, protocol: str, options: dict[str, Any]) -> None:
        import aiohttp

        own = {
            "timeout": aiohttp.ClientTimeout(total=None, sock_connect=TIMEOUT, sock_read=TIMEOUT),
            "trust_env": bool({"http", "https"} & urllib.request.getproxies().keys()),
            "read_bufsize": 1 << 20,
        }
        client = own | (options.get("client_kwargs") or {})
        super().__init__("http", {"simple_links": False} | options | {"client_kwargs": client, "encoded": True})
        self._with_user: dict[str, Any] = {}

    async def _url(self, source: Source) -> str:
        scheme, _, rest = source.url.partition("://")
        return f"{scheme}://{source.user}{'@' * bool(source.user)}{rest}{'?' * bool(source.query)}{source.query}"

    async def _request(self, method: str, source: Source, wanted: str | None = None) -> Any:
        headers = {**(self.fs.kwargs.get("headers") or {}), "Accept-Encoding": "identity"}
        options = self.fs.kwargs | {"headers": headers | ({"Range": f"bytes={wanted}"} if wanted else {})}
        session, url = await self.fs.set_session(), self.fs.encode_url(await self._url(source))
        return await session.request(method, url, **{"allow_redirects": True, "auto_decompress": False} | options)

    def _check(self, response: Any, status: Status | None = None) -> None:
        if response.status not in (200, 206):
            raise Answer(response.status, response.headers.get("Retry-After", ""))
        if status and _version(response) != status.version:
            raise Changed

    async def status(self, source: Source) -> Status:
        async with await self._request("HEAD", source) as response:
            if response.history and response.url.path.endswith("/") and response.status in (200, 403):
                return FOLDER
            # A signature is for one method, and some servers know no HEAD.
            if response.status not in (400, 401, 403, 405, 501):
                self._check(response)
                if response.content_length is not None:
                    return Status(response.content_length, _version(response))
        async with await self._request("GET", source, "0-0") as response:
            size = response.headers.get("Content-Range", "").rpartition("/")[2]
            if response.status != 416:  # which an empty object gives
                self._check(response)
            if not size.isdigit() and (response.status != 200 or response.content_length is None):
                raise ValueError("the server does not say how large it is. Download it, and open the copy")
            return Status(int(size) if size.isdigit() else response.content_length, _version(response))

    async def listing(self, source: Source) -> Listing:
        """The links of the folder's index page."""
        import aiohttp

        fs, folder = self.fs, source.url + "/"
        if source.user:  # The driver logs a URL as it is given.
            if source.user not in self._with_user:
                auth = aiohttp.BasicAuth(*map(unquote, source.user.partition(":")[::2]))
                self._with_user[source.user] = type(fs)(
                    **fs.storage_options | {"auth": auth, "skip_instance_cache": True}
                )
            fs = self._with_user[source.user]
        links = (link.removeprefix(folder).removeprefix("./") for link in await self._call(fs.ls, folder, detail=False))
        inside = (
            x for x in links if x.strip("./") and not {*"?#/"} & {*x.removesuffix("/")} and not x.startswith("mailto:")
        )
        return {
            unquote(x.removesuffix("/"), errors="surrogateescape"): FOLDER if x[-1] == "/" else None for x in inside
        }

    async def read(self, source: Source, status: Status, start: int, out: memoryview) -> None:
        end, done = start + len(out), 0
        async with await self._request("GET", source, f"{start}-{end - 1}") as response:
            if response.status == 416:
                raise Changed
            self._check(response, status)
            if response.status == 206:
                sent, _, size = response.headers.get("Content-Range", "").partition("/")
                if size not in ("*", str(status.size)):
                    raise Changed
                if sent != f"bytes {start}-{end - 1}":
                    raise ConnectionError(f"it sent {sent}, and not bytes {start}-{end - 1}")
            elif response.content_length not in (None, status.size):
                raise Changed
            elif end - start < status.size:
                raise IgnoresRange
            async for piece, _ in response.content.iter_chunks():
                if (done := done + len(piece)) > len(out):
                    break
                out[done - len(piece) : done] = piece
            _check_size(done, out)

    async def read_whole(self, source: Source, status: Status, take: Callable[[int, bytes], None]) -> None:
        async with await self._request("GET", source) as response:
            self._check(response, status)
            if response.content_length not in (None, status.size):
                raise Changed
            for offset in range(0, status.size, 1 << 20):
                take(offset, await response.content.readexactly(min(1 << 20, status.size - offset)))


class Hub(Http):
    """hf://. Its driver knows the folders and the addresses. The bytes come over HTTP, with many requests at a time."""

    def __init__(self, protocol: str, options: dict[str, Any]) -> None:
        self._hub = Client(protocol, options).fs
        from huggingface_hub.utils import build_hf_headers

        super().__init__("http", {"headers": build_hf_headers(token=options.get("token"))})
        self._urls: dict[str, str] = {}

    async def _url(self, source: Source) -> str:
        if source.name not in self._urls:
            from huggingface_hub import hf_hub_url

            at = await self._call(self._hub.resolve_path, source.name)
            where = {"repo_type": at.repo_type, "revision": at.revision, "endpoint": self._hub.endpoint}
            self._urls[source.name] = hf_hub_url(at.repo_id, at.path_in_repo, **where)
        return self._urls[source.name]

    async def status(self, source: Source) -> Status:
        if (await self._call(self._hub.info, source.name))["type"] == "directory":
            return FOLDER
        return await super().status(source)

    async def listing(self, source: Source) -> Listing:
        found = await self._call(self._hub.ls, source.name, detail=True, refresh=True)
        return {x["name"].rpartition("/")[2]: FOLDER if x["type"] == "directory" else None for x in found}


_KINDS: dict[str, type[Client]] = {"http": Http, "https": Http, "s3": S3, "s3a": S3, "hf": Hub}
_made: list[tuple[str, dict[str, Any], Client]] = []
_inherited: list[object] = []  # Closing a parent's clients in a forked child would disturb the parent's connections.


def _after_fork() -> None:
    _inherited.extend(_made)
    _made.clear()


os.register_at_fork(after_in_child=_after_fork)


def client_for(source: Source) -> Client:
    """The client for this protocol and these options. It is made once, so that its connections are used again."""
    protocol, options = source.protocol, source.options
    for made_for, made_with, client in _made:
        if made_for == protocol and (made_with is options or made_with == options):
            return client
    # As in fsspec's chained URLs, the options may be given by protocol.
    is_by_protocol = bool(options) and all(key in (*_KINDS, *_EXTRAS) for key in options)
    client = _KINDS.get(protocol, Client)(protocol, options.get(protocol, {}) if is_by_protocol else options)
    _made.append((protocol, options, client))
    return client
