"""Requests with retries, and errors that name the cause but no secret."""

import asyncio
import errno
import random
import re
import ssl
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from ...base.errors import DataError, Unreachable, data_error, printable
from .clients import Changed, Client, IgnoresRange, client_for
from .names import Source

T = TypeVar("T")

TRIES = 6
FIRST_PAUSE = 0.25  # seconds. It doubles with each try.
_LONGEST_PAUSE = 30.0  # that a server may ask for with Retry-After
_LONGEST_WINDOW = 600.0  # of a rate limit. The Hub's is 5 minutes.
# A client's error counts as temporary if the name of its class, or of a base class, has one of these words.
_TRANSIENT_WORDS = (
    "Connect",
    "Timeout",
    "Payload",
    "Incomplete",
    "Stream",
    "Transport",
    "HTTPClientError",
    "ClientResponseError",
)
_ANONYMOUS_OPTIONS = {"s3": '{"anon": True}', **dict.fromkeys(("gs", "gcs"), '{"token": "anon"}')}
_jitter = random.Random()  # The user's global RNG must not be advanced.


def _chain(error: BaseException | None) -> list[Any]:
    """Return the error and all of its causes."""
    if error is None:
        return []
    return [error, *_chain(error.__cause__)]


def _classes_of(error: BaseException) -> list[type]:
    """Return the classes and base classes of the error and of its causes."""
    return [kind for cause in _chain(error) for kind in type(cause).__mro__]


def _status_of(error: BaseException) -> int | None:
    """Return the HTTP status behind an error, if there is one. Each client has its own place for it."""
    if any(kind.__name__ == "HttpProcessingError" for kind in _classes_of(error)):
        return None  # aiohttp gives the status 400 to an answer that is cut or garbled.
    for cause in _chain(error):
        response = getattr(cause, "response", None)
        candidates = [getattr(cause, "status", 0) or getattr(cause, "code", 0), getattr(response, "status_code", 0)]
        if isinstance(response, dict):  # botocore's
            candidates.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
        for status in candidates:
            if isinstance(status, int) and 300 <= status < 600:
                return status
    if isinstance(error, FileNotFoundError):
        return 404
    if isinstance(error, PermissionError):
        return 403
    return None


def _codes_of_s3(error: BaseException) -> list[str]:
    responses = (getattr(cause, "response", None) for cause in _chain(error))
    return [response.get("Error", {}).get("Code") for response in responses if isinstance(response, dict)]


def _headers_of(error: BaseException) -> Any:
    """Return the response headers that the error or one of its causes carries, or an empty dict."""
    for cause in _chain(error):
        for holder in (cause, getattr(cause, "response", None)):
            if headers := getattr(holder, "headers", None):
                return headers
    return {}


def _pause_asked_for(error: BaseException, status: int | None) -> float:
    """Return the seconds that the server has asked us to wait, or 0."""
    headers = _headers_of(error)
    if status == 429:
        # RateLimit says when the limit is reset, as in "resolvers";r=0;t=123.
        resets = re.findall(r"\br=0+\s*;\s*t=([0-9]+)", headers.get("RateLimit", ""))
        if resets:
            return min(max(map(int, resets)) + 1, _LONGEST_WINDOW)
    retry_after = headers.get("Retry-After", "")
    if retry_after.isdecimal():
        return min(int(retry_after), _LONGEST_PAUSE)
    return 0


def _is_transient(error: BaseException, status: int | None) -> bool:
    """Return whether the failure may be temporary, so that another try is worthwhile."""
    if status is not None:
        return status in (408, 425, 429) or status >= 500 or "RequestTimeout" in _codes_of_s3(error)
    classes = _classes_of(error)
    if ssl.SSLCertVerificationError in classes:
        return False
    if OSError in classes:
        return True
    return any(word in kind.__name__ for kind in classes for word in _TRANSIENT_WORDS)


def changed(name: str, how: str = "changed") -> DataError:
    """Return the error for an object that was changed or removed after it was opened."""
    return data_error(name, None, f"the object was {how} after it was opened. Open the dataset again.")


def _final_error(source: Source, error: BaseException, status: int | None, tries: int) -> Exception:
    """Return the error that the user sees once no further try is made."""
    if status == 404:
        return FileNotFoundError(errno.ENOENT, "No such object", printable(source.name))
    if status in (401, 403) or "Credentials" in type(error).__name__:
        why = "No credentials were found"
        if status:
            why = f"Access is denied (HTTP status {status})"
        remedy = "Check storage_options=, or whether the link has expired"
        if source.protocol != "hf" and not source.protocol.startswith("http"):
            anonymous = _ANONYMOUS_OPTIONS.get(source.protocol, _ANONYMOUS_OPTIONS["s3"])
            remedy = f"Check storage_options=. A public bucket needs {anonymous}"
        return PermissionError(errno.EACCES, f"{why}. {remedy}", printable(source.name))
    if status == 412 or isinstance(error, Changed):
        return changed(source.name)
    if status:
        cause = f"HTTP status {status}"
    else:
        cause = source.without_secrets(f"{type(error).__name__}: {error}".rstrip(": "))
    after = f" in {tries} tries" if tries > 1 else ""
    return data_error(source.name, None, f"could not be fetched{after} ({cause[:300]}).", Unreachable)


async def _with_retries(client: Client, source: Source, request: Callable[[Client], Awaitable[T]]) -> T:
    tries = 0
    while True:
        tries += 1
        try:
            return await request(client)
        except IgnoresRange:
            raise
        except Exception as error:
            status = _status_of(error)
            final = None
            if tries >= TRIES or not _is_transient(error, status):
                final = _final_error(source, error, status, tries)
            asked = _pause_asked_for(error, status)
        if final:  # It is raised out here so that the client's own error, with the whole URL, is not attached.
            raise final
        backoff = FIRST_PAUSE * 2 ** (tries - 1) * _jitter.uniform(0.5, 1.5)
        await asyncio.sleep(max(asked, backoff))


def ask(source: Source, request: Callable[[Client], Awaitable[T]]) -> "Future[T]":
    """Start a request. Canceling the future ends it."""
    from fsspec.asyn import get_loop

    return asyncio.run_coroutine_threadsafe(_with_retries(client_for(source), source, request), get_loop())
