"""The client for gs://. The driver gives the address and the credentials, and the requests are those of the JSON API.

The driver's own requests have no timeout, retry a refusal, and ask for the object's status around each read.
"""

import errno
import re
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from ..names import Source
from .base import FOLDER, Answer, Changed, Listing, Status, driver
from .http import Http

_READ_GZIPPED = re.compile(r"(\.(gz|tgz|csv|tsv|tar)|-ubyte)$", re.IGNORECASE)


def _status_of_item(item: dict[str, Any]) -> Status:
    date = item.get("timeCreated")
    modified = datetime.fromisoformat(date).timestamp() if date else None
    return Status(int(item["size"]), str(item["generation"]), modified)


class Gcs(Http):
    """A client for Google Cloud Storage."""

    def __init__(self, protocol: str, options: dict[str, Any]) -> None:
        self._driver = driver(protocol, options)
        super().__init__("http", {"client_kwargs": options.get("session_kwargs")})

    async def _get(self, url: str, parameters: dict[str, str | None], headers: dict[str, str]) -> Any:
        payer = self._driver.requester_pays
        if isinstance(payer, str):
            parameters["userProject"] = payer
        elif payer:
            parameters["userProject"] = self._driver.project
        if self._driver.credentials.credentials is not None:
            await self._call(self._driver.credentials.apply, headers)
        query = urlencode({name: value for name, value in parameters.items() if value}, quote_via=quote)
        if query:
            url = f"{url}?{query}"
        return await self._send("GET", url, headers)

    async def _json(self, source: Source, path: str, **parameters: str | None) -> Any:
        url = f"{self._driver.base}b/{source.bucket_and_key[0]}/o{path}"
        async with await self._get(url, parameters, {}) as response:
            self._check(response)
            return await response.json(content_type=None)

    async def _page(self, source: Source, **parameters: str | None) -> Any:
        """Request one page of a folder's listing."""
        _, key = source.bucket_and_key
        prefix = f"{key}/" if key else ""
        return await self._json(source, "", prefix=prefix, delimiter="/", **parameters)

    async def status(self, source: Source) -> Status:
        _, key = source.bucket_and_key
        if key:
            try:
                item = await self._json(source, f"/{quote(key, safe='')}", generation=source.version)
                return _status_of_item(item)
            except Answer as answer:
                if answer.status != 404 or source.version:
                    raise
        page = await self._page(source, maxResults="1")
        if key and not (page.get("items") or page.get("prefixes") or page.get("nextPageToken")):
            raise FileNotFoundError
        return FOLDER

    async def listing(self, source: Source) -> Listing:
        if source.version:
            raise FileNotFoundError(errno.ENOENT, "A folder has no versions")
        listing = Listing()
        token = None
        while True:
            page = await self._page(source, pageToken=token)
            # The console makes an empty object for each folder, whose name ends in a slash.
            objects = (item for item in page.get("items", ()) if not item["name"].endswith("/"))
            listing |= {item["name"].rpartition("/")[2]: _status_of_item(item) for item in objects}
            listing |= {prefix[:-1].rpartition("/")[2]: FOLDER for prefix in page.get("prefixes", ())}
            token = page.get("nextPageToken")
            if not token:
                return listing

    async def _request(self, method: str, source: Source, headers: dict[str, str], version: str = "") -> Any:
        bucket, key = source.bucket_and_key
        endpoint = self._driver.base.removesuffix("storage/v1/")
        url = f"{endpoint}download/storage/v1/b/{bucket}/o/{quote(key, safe='')}"
        # Otherwise the server would unpack an object that is stored gzipped, and then ignore Range.
        headers = headers | {"Accept-Encoding": "gzip"}
        parameters: dict[str, str | None] = {"alt": "media", "generation": source.version, "ifGenerationMatch": version}
        response = await self._get(url, parameters, headers)
        if response.ok and response.headers.get("Content-Encoding") == "gzip" and not _READ_GZIPPED.search(key):
            response.close()
            raise ValueError("it is stored with Content-Encoding: gzip. Upload it again without that")
        return response

    def _check(self, response: Any, status: Status | None = None) -> None:
        super()._check(response)
        if status and response.headers.get("x-goog-generation", status.version) != status.version:
            raise Changed
