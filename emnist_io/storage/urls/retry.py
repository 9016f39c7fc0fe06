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
FIRST_PAUSE = 0.25  # seconds. Each further one is twice as long.
_LONGEST_PAUSE = 30.0  # that a server may ask for with Retry-After
_LONGEST_WINDOW = 600.0  # of a rate limit. The Hub's is 5 minutes.
# A client's error counts as temporary if the name of its class, or of a base class, has one of these words.
_PASSING = (
    "Connect",
    "Timeout",
    "Payload",
    "Incomplete",
    "Stream",
    "Transport",
    "HTTPClientError",
    "ClientResponseError",
)
_PUBLIC = {"s3": '{"anon": True}', **dict.fromkeys(("gs", "gcs"), '{"token": "anon"}')}
_jitter = random.Random()  # The user's own generator must not be drawn from.


def _chain(error: BaseException | None) -> list[Any]:
    return [] if error is None else [error, *_chain(error.__cause__)]


def _status_of(error: BaseException) -> int | None:
    """Each client has its own place for the HTTP status."""
    if any(kind.__name__ == "HttpProcessingError" for each in _chain(error) for kind in type(each).__mro__):
        return None  # aiohttp gives the status 400 to an answer that is cut or garbled.
    for each in _chain(error):
        response = getattr(each, "response", None)
        of_botocore = response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None
        found = [
            getattr(each, "status", 0) or getattr(each, "code", 0),
            getattr(response, "status_code", 0),
            of_botocore,
        ]
        if status := next((x for x in found if isinstance(x, int) and 300 <= x < 600), None):
            return status
    return 404 if isinstance(error, FileNotFoundError) else 403 if isinstance(error, PermissionError) else None


def _codes_of_s3(error: BaseException) -> list[str]:
    responses = (getattr(each, "response", None) for each in _chain(error))
    return [response.get("Error", {}).get("Code") for response in responses if isinstance(response, dict)]


def _pause_asked_for(error: BaseException, status: int | None) -> float:
    """In seconds. RateLimit says when the limit is reset, as in "resolvers";r=0;t=123."""
    holders = [holder for each in _chain(error) for holder in (each, getattr(each, "response", None))]
    headers: Any = next(filter(None, (getattr(holder, "headers", None) for holder in holders)), {})
    if status == 429 and (resets := re.findall(r"\br=0+\s*;\s*t=([0-9]+)", headers.get("RateLimit", ""))):
        return min(max(map(int, resets)) + 1, _LONGEST_WINDOW)
    after = headers.get("Retry-After", "")
    return min(int(after), _LONGEST_PAUSE) if after.isdecimal() else 0


def _may_pass(error: BaseException, status: int | None) -> bool:
    """Whether the failure may be temporary, so that another try is worthwhile."""
    if status is not None:
        return status in (408, 425, 429) or status >= 500 or "RequestTimeout" in _codes_of_s3(error)
    kinds = [kind for each in _chain(error) for kind in type(each).__mro__]
    return ssl.SSLCertVerificationError not in kinds and any(
        kind is OSError or any(word in kind.__name__ for word in _PASSING) for kind in kinds
    )


def changed(name: str, how: str = "changed") -> DataError:
    return data_error(name, None, f"the object was {how} after it was opened. Open the dataset again.")


def _final(source: Source, error: BaseException, status: int | None, tries: int) -> Exception:
    """The error that the user sees once no further try is made."""
    if status == 404:
        return FileNotFoundError(errno.ENOENT, "No such object", printable(source.name))
    if status in (401, 403) or "Credentials" in type(error).__name__:
        why = f"Access is denied (HTTP status {status})" if status else "No credentials were found"
        remedy = "Check storage_options=, or whether the link has expired"
        if source.protocol != "hf" and not source.protocol.startswith("http"):
            remedy = f"Check storage_options=. A public bucket needs {_PUBLIC.get(source.protocol, _PUBLIC['s3'])}"
        return PermissionError(errno.EACCES, f"{why}. {remedy}", printable(source.name))
    if status == 412 or isinstance(error, Changed):
        return changed(source.name)
    cause = (
        f"HTTP status {status}" if status else source.without_secrets(f"{type(error).__name__}: {error}".rstrip(": "))
    )
    after = f" in {tries} tries" * (tries > 1)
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
            final = None if tries < TRIES and _may_pass(error, status) else _final(source, error, status, tries)
            asked = _pause_asked_for(error, status)
        if final:  # It is raised out here so that the client's own error, with the whole URL, is not attached.
            raise final
        await asyncio.sleep(max(asked, FIRST_PAUSE * 2 ** (tries - 1) * _jitter.uniform(0.5, 1.5)))


def ask(source: Source, request: Callable[[Client], Awaitable[T]]) -> "Future[T]":
    """Start a request. Cancelling the future ends it."""
    from fsspec.asyn import get_loop

    return asyncio.run_coroutine_threadsafe(_with_retries(client_for(source), source, request), get_loop())
