"""Encode and decode one value that does not stack: text, JSON, bytes, or an array of a shape of its own."""

import json
from typing import Any

import numpy as np

from . import CodecError, image

SUFFIX_OF_KIND = {"text": "txt", "json": "json", "bytes": "bin"}


def text(data: image.Bytes) -> str:
    """Decode UTF-8, without a leading byte order mark."""
    try:
        return str(data, "utf-8-sig", "surrogatepass")
    except UnicodeError as error:
        raise CodecError(f"is not UTF-8 text ({error})") from None


def from_json(data: image.Bytes, key: str | None = None) -> Any:
    """Parse JSON. With ``key``, return what the document has under it. Slashes lead into nested objects."""
    try:
        value = json.loads(bytes(data))
    except (ValueError, RecursionError) as error:
        raise CodecError(f"is not valid JSON ({error})") from None
    if key is None:
        return value
    if isinstance(value, dict) and key in value:  # A key may itself contain slashes.
        return value[key]
    for part in key.split("/"):
        if not isinstance(value, dict) or part not in value:
            raise CodecError(f"has no key {key!r}")
        value = value[part]
    return value


def array(data: image.Bytes, colors: bool, dtype: np.dtype) -> np.ndarray:
    """Decode an image or a .npy array, which must have ``dtype``, into an array that owns its memory."""
    values = image.decode(data, colors)
    if values.dtype != dtype:
        raise CodecError(f"holds {values.dtype}, but the first holds {dtype}. A field's values must be alike")
    return values if values.flags.owndata else values.copy()


def encode(value: Any, suffix: str) -> bytes:
    """Encode a value for a suffix of "txt", "json", "npy", "png" or "jpeg". Under any other, it is bytes already."""
    if suffix in ("npy", "png", "jpeg"):
        return image.encode(np.asarray(value), suffix)
    if suffix == "txt":
        # A reader drops one byte order mark, so text that starts with one needs another.
        # Python spells the bytes of a file's name that are not UTF-8 as surrogates.
        encoding = "utf-8-sig" if value.startswith("\ufeff") else "utf-8"
        return str(value).encode(encoding, "surrogatepass")
    if suffix == "json":
        return json.dumps(value).encode()
    return bytes(value)
