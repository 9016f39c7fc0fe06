"""One value that does not stack, as bytes and back: text, JSON, bytes, or an array of a shape of its own."""

import json
from typing import Any

import numpy as np

from . import CodecError, image

SUFFIX_OF_KIND = {"text": "txt", "json": "json", "bytes": "bin"}


def text(data: image.Bytes) -> str:
    try:
        return str(data, "utf-8-sig", "surrogatepass")
    except UnicodeError as error:
        raise CodecError(f"is not UTF-8 text ({error})") from None


def from_json(data: image.Bytes, key: str | None = None) -> Any:
    """With ``key``, what the document has under it. Slashes lead into nested objects."""
    try:
        value = json.loads(bytes(data))
    except (ValueError, RecursionError) as error:
        raise CodecError(f"is not valid JSON ({error})") from None
    for step in [] if key is None else [key] if isinstance(value, dict) and key in value else key.split("/"):
        if not isinstance(value, dict) or step not in value:
            raise CodecError(f"has no key {key!r}")
        value = value[step]
    return value


def array(data: image.Bytes, colors: bool, dtype: np.dtype) -> np.ndarray:
    values = image.decode(data, colors)
    if values.dtype != dtype:
        raise CodecError(f"holds {values.dtype}, but the first holds {dtype}. A field's values must be alike")
    return values if values.flags.owndata else values.copy()


def encode(value: Any, suffix: str) -> bytes:
    """``suffix`` is "txt", "json", "npy", "png" or "jpeg". Under any other, the value is bytes already."""
    if suffix in ("npy", "png", "jpeg"):
        return image.encode(np.asarray(value), suffix)
    if suffix == "txt":
        # A reader drops one byte order mark, so text that starts with one needs another.
        # Python spells the bytes of a file's name that are not UTF-8 as surrogates.
        return str(value).encode("utf-8-sig" if value.startswith("\ufeff") else "utf-8", "surrogatepass")
    return json.dumps(value).encode() if suffix == "json" else bytes(value)
