"""A text file as blocks of whole lines in UTF-8, whatever its encoding and line ends."""

import codecs
from collections.abc import Generator, Iterator
from dataclasses import dataclass

from ...base import limits
from ...base.errors import data_error
from ...storage.files import File
from ...storage.inflate import Sequential, sequential

BLOCK_BYTES = 1 << 20
OTHER_ENCODING = "Pass the file's encoding, such as encoding=\"cp1252\" (--text-encoding cp1252) for Excel's CSV."

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass(frozen=True)
class TextFile:
    """A file, and the encoding that the user has given for it."""

    file: File
    encoding: str | None = None

    @property
    def path(self) -> str:
        return self.file.path


def wide_encoding(start: bytes) -> str | None:
    """Detect UTF-16 or UTF-32. Return None for UTF-8 and the 8-bit encodings, in which numbers look the same."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    even = start[:64:2]
    odd = start[1:64:2]
    if odd and all(even) and not any(odd):
        return "utf-16-le"
    if odd and all(odd) and not any(even):
        return "utf-16-be"
    return None


def _as_utf8(text: TextFile, stream: Sequential) -> Iterator[bytes]:
    data = stream.read(BLOCK_BYTES)
    encoding = wide_encoding(data) or text.encoding
    if data.startswith(codecs.BOM_UTF8):
        data = data.removeprefix(codecs.BOM_UTF8)
        encoding = None
    decoder = None
    if encoding:
        decoder = codecs.getincrementaldecoder(encoding)()
    try:
        while data:
            yield decoder.decode(data).encode() if decoder else data
            data = stream.read(BLOCK_BYTES)
        if decoder:
            decoder.decode(b"", final=True)
    except UnicodeError as error:
        problem = f"is read as {encoding} text, but is corrupt or has another encoding ({error})."
        raise data_error(text.path, None, problem) from None


def blocks(text: TextFile) -> Generator[bytes, None, None]:
    """Yield the file as blocks of whole lines in UTF-8. Each block ends in LF."""
    rest: list[bytes] = []
    cr_only = None
    with sequential(text.file) as stream:
        for data in _as_utf8(text, stream):
            if cr_only is None and (b"\n" in data or b"\r" in data[:-1]):
                cr_only = b"\n" not in data
            if cr_only:
                data = data.replace(b"\r", b"\n")
            end = data.rfind(b"\n") + 1
            first_line_bytes = sum(map(len, rest))
            if end:
                first_line_bytes += data.find(b"\n")
            else:
                first_line_bytes += len(data)
            limits.require(text.path, None, "the length of a line in bytes", first_line_bytes, limits.LINE_BYTES)
            if end:
                yield b"".join([*rest, memoryview(data)[:end]])
                rest = []
            rest.append(data[end:])
    if any(rest):
        yield b"".join([*rest, b"\n"])


def below(text: TextFile, skip: int) -> Generator[bytes, None, None]:
    """Yield ``blocks``, without the first ``skip`` lines."""
    for block in blocks(text):
        start = 0
        while skip and start < len(block):
            start = block.index(b"\n", start) + 1
            skip -= 1
        if start < len(block):
            yield block[start:]
