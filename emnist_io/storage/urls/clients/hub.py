"""The client for hf://. The driver knows the repositories and their folders, and the bytes come over HTTP."""

import asyncio
from collections import defaultdict
from typing import Any
from urllib.parse import quote, urlsplit

from ..names import Source
from .base import FOLDER, Answer, Listing, Status, driver
from .http import Http

# Where the Hub has sent us for a file, by the URL that we asked. It allows a few thousand such questions in 5 minutes,
# so each is put once, and a forked process inherits the answers.
_places: dict[tuple[str, str], str] = {}


class Hub(Http):
    def __init__(self, protocol: str, options: dict[str, Any]) -> None:
        self._hub = driver(protocol, options)
        from huggingface_hub.utils import build_hf_headers

        super().__init__("http", {})
        self._headers = build_hf_headers(token=options.get("token"))
        self._urls: dict[str, str | None] = {}
        self._resolving: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def _look_up(self, name: str) -> str | None:
        """The Hub's URL for a file. None for a whole repository or bucket."""
        from huggingface_hub import hf_hub_url

        steps = name.removeprefix("hf://").split("/")
        if len(steps) < 2 + (steps[0] in ("datasets", "spaces", "buckets")):  # above any repository
            raise FileNotFoundError
        at = self._hub.resolve_path(name)
        if steps[0] == "buckets":
            return f"{self._hub.endpoint}/buckets/{at.bucket_id}/resolve/{quote(at.path)}" if at.path else None
        where = {"repo_type": at.repo_type, "revision": at.revision, "endpoint": self._hub.endpoint}
        return hf_hub_url(at.repo_id, at.path_in_repo, **where) if at.path_in_repo else None

    async def _url(self, source: Source) -> str | None:
        if source.name not in self._urls:
            self._urls[source.name] = await self._call(self._look_up, source.name)
        return self._urls[source.name]

    async def _send(self, method: str, url: str, headers: dict[str, str]) -> Any:
        is_the_hub = urlsplit(url)[:2] == urlsplit(self._hub.endpoint)[:2]  # Only it may see the token.
        return await super()._send(method, url, headers | (self._headers if is_the_hub else {}))

    async def _request(self, method: str, source: Source, headers: dict[str, str], version: str = "") -> Any:
        url, expired = str(await self._url(source)), None
        key = url, self._headers.get("authorization", "")
        while True:
            async with self._resolving[url]:
                has_place = key in _places and _places[key] != expired
                if method == "HEAD" or not has_place:  # A status is that of the file as it is now.
                    response = await self._send(method, url, headers)
                    if response.history:
                        _places[key] = str(response.url)
                    elif response.ok:
                        _places[key] = url
                    return response
            response = await self._send(method, place := _places[key], headers)
            if response.status not in (400, 401, 403, 410) or expired:
                return response
            response.close()
            expired = place

    async def status(self, source: Source) -> Status:
        try:
            return await super().status(source) if await self._url(source) else FOLDER
        except Answer as answer:
            if answer.status != 404 or not await self._call(self._hub.ls, source.name, refresh=True):
                raise
        return FOLDER

    async def listing(self, source: Source) -> Listing:
        await self._url(source)  # It refuses a folder above any repository, which the driver cannot list.
        found = await self._call(self._hub.ls, source.name, detail=True, refresh=True)
        return {x["name"].rpartition("/")[2]: FOLDER if x["type"] == "directory" else None for x in found}
