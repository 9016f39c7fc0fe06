"""The contents of a ``.cls`` file or member."""

import re

from ..base import limits
from ..codecs import CodecError

_LABEL = re.compile(rb"(?:\xef\xbb\xbf)?\s*([-+]?\d{1,15})(?:\.0*)?\s*")


def parse_label(data: bytes, size: int) -> int:
    match = _LABEL.fullmatch(data) if size <= limits.LABEL_BYTES else None
    if match is None:
        raise CodecError(f"holds {data[:30]!r}, but a label is one whole number, as text.")
    return int(match[1])
