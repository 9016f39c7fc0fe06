"""The client for hf://. The driver knows the repositories and their folders, and the bytes come over HTTP."""

import asyncio
from collections import defaultdict
from typing import Any
from urllib.parse import quote, urlsplit

from ..names import Source
from .base import FOLDER, Answer, Listing, Status, driver
from .http import Http

# Where the Hub has redirected us for a file, by the URL that we requested and the token. Its rate limit is a few
# thousand such requests in 5 minutes, so each is made once, and a forked process inherits the answers.
_redirects: dict[tuple[str, str], str] = {}


class Hub(Http):
    """A client for the Hugging Face Hub."""

    def __init__(self, protocol: str, options: dict[str, Any]) -> None:
        self._hub = driver(protocol, options)
        from huggingface_hub.utils import build_hf_headers

        super().__init__("http", {})
        self._headers = build_hf_headers(token=options.get("token"))
        self._urls: dict[str, str | None] = {}
        self._resolving: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def _look_up(self, name: str) -> str | None:
        """Return the Hub's URL for a file. None for a whole repository or bucket."""
        from huggingface_hub import hf_hub_url

        parts = name.removeprefix("hf://").split("/")
        repository_depth = 3 if parts[0] in ("datasets", "spaces", "buckets") else 2
        if len(parts) < repository_depth:  # above any repository
            raise FileNotFoundError
        resolved = self._hub.resolve_path(name)
        if parts[0] == "buckets":
            if not resolved.path:
                return None
            return f"{self._hub.endpoint}/buckets/{resolved.bucket_id}/resolve/{quote(resolved.path)}"
        if not resolved.path_in_repo:
            return None
        return hf_hub_url(
            resolved.repo_id,
            resolved.path_in_repo,
            repo_type=resolved.repo_type,
            revision=resolved.revision,
            endpoint=self._hub.endpoint,
        )

    async def _url(self, source: Source) -> str | None:
        if source.name not in self._urls:
            self._urls[source.name] = await self._call(self._look_up, source.name)
        return self._urls[source.name]

    async def _send(self, method: str, url: str, headers: dict[str, str]) -> Any:
        is_the_hub = urlsplit(url)[:2] == urlsplit(self._hub.endpoint)[:2]
        if is_the_hub:  # Only it may see the token.
            headers = headers | self._headers
        return await super()._send(method, url, headers)

    async def _request(self, method: str, source: Source, headers: dict[str, str], version: str = "") -> Any:
        """Send a request to where the Hub last redirected us. If that link has expired, ask the Hub again."""
        url = str(await self._url(source))
        expired = None
        key = url, self._headers.get("authorization", "")
        while True:
            async with self._resolving[url]:
                has_redirect = key in _redirects and _redirects[key] != expired
                if method == "HEAD" or not has_redirect:  # A status is that of the file as it is now.
                    response = await self._send(method, url, headers)
                    if response.history:
                        _redirects[key] = str(response.url)
                    elif response.ok:
                        _redirects[key] = url
                    return response
            location = _redirects[key]
            response = await self._send(method, location, headers)
            if response.status not in (400, 401, 403, 410) or expired:
                return response
            response.close()
            expired = location

    async def status(self, source: Source) -> Status:
        try:
            if await self._url(source):
                return await super().status(source)
        except Answer as answer:
            if answer.status != 404 or not await self._call(self._hub.ls, source.name, refresh=True):
                raise
        return FOLDER

    async def listing(self, source: Source) -> Listing:
        await self._url(source)  # It refuses a folder above any repository, which the driver cannot list.
        listing = Listing()
        for info in await self._call(self._hub.ls, source.name, detail=True, refresh=True):
            name = info["name"].rpartition("/")[2]
            listing[name] = FOLDER if info["type"] == "directory" else None
        return listing
