"""The client for http(s)://."""

import urllib.request
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz
from html.parser import HTMLParser
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from ..names import Source
from . import base
from .base import FOLDER, Answer, Changed, Client, IgnoresRange, Listing, Status, check_size


class _Links(HTMLParser):
    """A parser that collects the targets of a page's links."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self.targets: list[str] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attributes: list[tuple[str, str | None]]) -> None:
        if tag != "a":
            return
        if target := dict(attributes).get("href"):
            self.targets.append(target)


def _listing_of(page: str, url: str) -> Listing:
    """Return the links of an index page that lead to something directly in its folder."""
    here = urlsplit(url)
    listing = Listing()
    folder = unquote(here.path, errors="surrogateescape").rstrip("/") + "/"
    for target in _Links(page).targets:
        link = urlsplit(urljoin(url, target))
        path = unquote(link.path, errors="surrogateescape")
        name = path.removeprefix(folder).removesuffix("/")
        if link.hostname == here.hostname and path.startswith(folder) and name and "/" not in name:
            listing[name] = FOLDER if path.endswith("/") else None
    return listing


class Http(Client):
    """A client for HTTP servers.

    It uses only the driver's session, as the driver's reads ignore status and version, and its listing loses names.
    """

    def __init__(self, protocol: str, options: dict[str, Any]) -> None:
        import aiohttp

        defaults = {
            "timeout": aiohttp.ClientTimeout(total=None, sock_connect=base.TIMEOUT, sock_read=base.TIMEOUT),
            "trust_env": bool({"http", "https"} & urllib.request.getproxies().keys()),
            "read_bufsize": 1 << 20,
            "requote_redirect_url": False,  # A signature covers the URL as it is spelled.
        }
        client_kwargs = defaults | (options.get("client_kwargs") or {})
        super().__init__("http", options | {"client_kwargs": client_kwargs, "encoded": True})

    async def _send(self, method: str, url: str, headers: dict[str, str]) -> Any:
        headers = {**(self.fs.kwargs.get("headers") or {}), "Accept-Encoding": "identity", **headers}
        options = {"allow_redirects": True, "auto_decompress": False} | self.fs.kwargs | {"headers": headers}
        session = await self.fs.set_session()
        return await session.request(method, self.fs.encode_url(url), **options)

    async def _request(self, method: str, source: Source, headers: dict[str, str], version: str = "") -> Any:
        """Send a request for an object. ``version`` is the expected one, for a server that can check it."""
        return await self._send(method, source.whole_url(), headers)

    def _version(self, response: Any) -> str:
        return str(response.headers.get("ETag", "").removeprefix("W/") or response.headers.get("Last-Modified", ""))

    def _status_of(self, response: Any, size: int) -> Status:
        date = parsedate_tz(response.headers.get("Last-Modified", ""))
        modified = mktime_tz(date) if date else None
        return Status(size, self._version(response), modified)

    def _check(self, response: Any, status: Status | None = None) -> None:
        """Raise unless the response is a success, and has the version in ``status`` if that is given."""
        if response.status not in (200, 206):
            raise Answer(response.status, response.headers)
        if status and self._version(response) != status.version:
            raise Changed

    async def status(self, source: Source) -> Status:
        async with await self._request("HEAD", source, {}) as response:
            if response.history and response.url.path.endswith("/") and response.status in (200, 403):
                return FOLDER
            # A signature is for one method, and some servers know no HEAD.
            if response.status not in (400, 401, 403, 405, 501):
                self._check(response)
                if response.content_length is not None:
                    return self._status_of(response, response.content_length)
        async with await self._request("GET", source, {"Range": "bytes=0-0"}) as response:
            size = response.headers.get("Content-Range", "").rpartition("/")[2]
            if response.status != 416:  # which an empty object gives
                self._check(response)
            if size.isdigit():
                return self._status_of(response, int(size))
            if response.status != 200 or response.content_length is None:
                raise ValueError("the server does not say how large it is. Download it, and open the copy")
            return self._status_of(response, response.content_length)

    async def listing(self, source: Source) -> Listing:
        async with await self._send("GET", source.whole_url("/"), {}) as response:
            self._check(response)
            return _listing_of(await response.text("utf-8", "surrogateescape"), str(response.url))

    async def read(self, source: Source, status: Status, start: int, out: memoryview) -> None:
        end = start + len(out)
        headers = {"Range": f"bytes={start}-{end - 1}"}
        async with await self._request("GET", source, headers, status.version) as response:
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

            done = 0
            async for piece, _ in response.content.iter_chunks():
                done += len(piece)
                if done > len(out):
                    break
                out[done - len(piece) : done] = piece
            check_size(done, out)

    async def read_whole(self, source: Source, status: Status, take: Callable[[int, bytes], None]) -> None:
        async with await self._request("GET", source, {}, status.version) as response:
            self._check(response, status)
            if response.content_length not in (None, status.size):
                raise Changed
            for offset in range(0, status.size, 1 << 20):
                take(offset, await response.content.readexactly(min(1 << 20, status.size - offset)))
