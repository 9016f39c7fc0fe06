"""The library's exceptions, and the functions that word their messages."""

import functools
import logging
import os
import re
from collections.abc import Sequence

from PIL import UnidentifiedImageError


class DataError(Exception):
    """Something is wrong with a file. The message names the file, the place and the remedy."""


class NotImages(DataError):
    """The file may be valid, but no labeled images were recognized in it."""


class NoRows(DataError):
    """The file is valid, but has no samples."""


class Undecodable(DataError, UnidentifiedImageError):
    """One sample's image or array cannot be decoded. Its neighbors may be valid.

    A loop that catches Pillow's error under ``DataLoader`` catches this too.
    """


class FileGone(DataError, FileNotFoundError):
    """One sample's file has been removed."""


class TooLarge(Undecodable):
    """A transform would enlarge one sample's image past the limit. Reading that sample alone does not show this."""

    sample: int  # its index


class Unreachable(DataError):
    """A server gave no usable answer, however often it was asked. The data itself may be valid."""


class FunctionError(RuntimeError):
    """A function given to ``apply`` raised, or returned the wrong shape. The original exception is the cause."""


class DataWarning(UserWarning):
    """The data is delivered as asked, but something about it deserves a look."""


_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


# A Path makes "https:/host" of a URL. A password may hold an "@", and a query anything but a space.
_USER_IN_URL = re.compile(r"\b([a-z][a-z0-9+]+://|(?:https?|s3|gs|hf):/)(?!/)[^/\s]*@", re.IGNORECASE)
_QUERY_IN_URL = re.compile(r"\b(https?:/[^\s?]*)\?(?:[^\s'\"]|['\"](?=[^\s.,:;)\]}]))+", re.IGNORECASE)


def without_url_secrets(text: str) -> str:
    """Remove the user, the password and the query from each URL in a text."""
    return _QUERY_IN_URL.sub(r"\1", _USER_IN_URL.sub(r"\1", text))


def _escaped(match: re.Match[str]) -> str:
    character = match[0]
    code = ord(character)
    if 0xDC80 <= code <= 0xDCFF:
        # Python keeps each byte of a file name that is not UTF-8 as one of these surrogates.
        return f"\\x{code - 0xDC00:02x}"
    return ascii(character)[1:-1]


def printable(text: object) -> str:
    """Return ``text`` as one line that is safe to show in any terminal, with the secrets of URLs removed.

    Every message passes through here, as users' names may hold escape codes, or bytes that are not UTF-8.
    """
    return _UNPRINTABLE.sub(_escaped, without_url_secrets(str(text)))


def data_error(
    path: str | os.PathLike[str], place: str | None, problem: str, kind: type[DataError] = DataError
) -> DataError:
    """Return an error about a file, in the form that all such errors have: ``file, place: problem``."""
    if "://" in os.fspath(path) and re.search(r"Copy (it|the file) again|[Cc]orrupt", problem):
        problem += " If the server's copy is valid, `emnist-io verify` replaces the one in the disk cache."
    location = os.fspath(path)
    if place:
        location = f"{location}, {place}"
    return kind(printable(f"{location}: {problem}"))


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Raise ``ValueError`` unless the argument ``name`` has one of the allowed values."""
    if value not in choices:
        raise ValueError(printable(f"{name}={value!r} is not one of {', '.join(map(repr, choices))}."))


def check_version(path: str, found: object, newest: int) -> None:
    """Raise ``DataError`` unless this release can read ``found``, the format version that a file declares."""
    if type(found) is not int or found < 1:
        raise data_error(path, None, f"the format version is {found!r}, which is not valid. The file is corrupt.")
    if found > newest:
        raise data_error(
            path, None, f"the format version is {found}, but this release reads up to {newest}. Upgrade emnist-io."
        )


@functools.cache
def log_once(message: str) -> None:
    """Log a warning, unless this process has logged the same one."""
    logging.getLogger("emnist_io").warning(message)
