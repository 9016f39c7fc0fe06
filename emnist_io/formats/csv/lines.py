"""A text file as blocks of whole lines in UTF-8, whatever its encoding and line ends."""

import codecs
from collections.abc import Generator, Iterator

from ...base import limits
from ...base.errors import data_error
from ...storage.files import File
from ...storage.inflate import Sequential, sequential

BLOCK_BYTES = 1 << 20

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def wide_encoding(start: bytes) -> str | None:
    """None for UTF-8 and the 8-bit encodings, in which numbers look the same."""
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[:64:2], start[1:64:2]
    if all(even) and odd and not any(odd):
        return "utf-16-le"
    return "utf-16-be" if odd and all(odd) and not any(even) else None


def _utf8(file: File, stream: Sequential) -> Iterator[bytes]:
    data = stream.read(BLOCK_BYTES)
    encoding = wide_encoding(data)
    decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        while data:
            yield decoder.decode(data).encode() if decoder else data
            data = stream.read(BLOCK_BYTES)
        if decoder:
            decoder.decode(b"", final=True)
    except UnicodeError as error:
        raise data_error(file.path, None, f"starts as {encoding} text, but is damaged further on ({error}).") from None


def blocks(file: File) -> Generator[bytes, None, None]:
    """Each block ends in LF."""
    rest: list[bytes] = []
    cr_only = None
    with sequential(file) as stream:
        for data in _utf8(file, stream):
            if cr_only is None and (b"\n" in data or b"\r" in data[:-1]):
                cr_only = b"\n" not in data
            if cr_only:
                data = data.replace(b"\r", b"\n")
            end = data.rfind(b"\n") + 1
            first_line = sum(map(len, rest)) + (data.find(b"\n") if end else len(data))
            limits.require(file.path, None, "the length of a line in bytes", first_line, limits.LINE_BYTES)
            if end:
                yield b"".join([*rest, memoryview(data)[:end]])
                rest = []
            rest.append(data[end:])
    if any(rest):
        yield b"".join([*rest, b"\n"])


def below(file: File, skip: int) -> Generator[bytes, None, None]:
    """``blocks``, without the first ``skip`` lines."""
    for block in blocks(file):
        start = 0
        while skip and start < len(block):
            start, skip = block.index(b"\n", start) + 1, skip - 1
        if start < len(block):
            yield block[start:]
