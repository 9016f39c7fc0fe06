"""Walk the members of a tar archive: ustar, GNU and pax.

This is written by hand because ``tarfile`` silently takes a corrupt header or a cut at a block boundary for the end
of the archive, and is ten times slower.
"""

import zlib
from collections.abc import Iterator

from ...base import limits
from ...base.errors import data_error
from ...storage.files import File
from ...storage.inflate import Sequential, sequential

BLOCK = 512
_SLAB = 1 << 20
_END = bytes(BLOCK)
_KEPT = 1024  # leading bytes of a member that are handed on: a label, or a .npy header

Member = tuple[bytes, int, int, bytes]  # name, offset of its data, size, leading bytes


def _number(text: bytes) -> int:
    """Parse a numeric field of a header."""
    if text[0] == 0x80:  # GNU's binary form
        return int.from_bytes(text[1:], "big")
    digits = text.partition(b"\0")[0].strip() or b"0"
    if not digits.isdigit():
        raise ValueError(text)
    return int(digits, 8)


def _sum_matches(header: bytes) -> bool:
    # Adler-32's low half is one more than the sum of the bytes, modulo 65521, and far quicker than sum().
    total = (zlib.adler32(header) & 0xFFFF) - 1 - sum(header[148:156]) + 8 * 32
    return (total - _number(header[148:156])) % 65521 == 0


def recognizes(start: bytes) -> bool:
    """Return whether ``start`` begins with a tar header. The oldest kind has no signature, but has a checksum."""
    if len(start) < BLOCK:
        return False
    if start[257:262] == b"ustar":
        return True
    try:
        return b"\0" in start[:100] and _sum_matches(start[:BLOCK])
    except ValueError:
        return False


def _pax(data: bytes) -> dict[bytes, bytes]:
    """Parse the records of a pax header, each of which is "LENGTH KEY=VALUE" and a line feed."""
    records = {}
    at = 0
    while at < len(data) and data[at]:
        space = data.index(b" ", at)
        end = at + int(data[at:space])
        if end <= space or data[end - 1 : end] != b"\n":
            raise ValueError(data)
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        records[key] = value
        at = end
    if not records.get(b"size", b"0").isdigit():
        raise ValueError(data)
    return records


class _Window:
    """A sliding window over a stream, for reads at offsets that never decrease."""

    def __init__(self, path: str, stream: Sequential) -> None:
        self._path = path
        self._stream = stream
        self._data = b""
        self._start = 0  # the offset of `_data` in the stream

    def read(self, offset: int, size: int) -> bytes:
        while offset + size > self._start + len(self._data):
            more = self._stream.read(_SLAB)
            if not more:
                problem = "the archive ends here, before its end marker. It is truncated; copy it again."
                raise data_error(self._path, f"byte {self._start + len(self._data):,}", problem)
            drop = min(offset - self._start, len(self._data))
            self._data = self._data[drop:] + more
            self._start += drop
        within = offset - self._start
        return self._data[within : within + size]

    def check_end(self, offset: int) -> None:
        """Raise unless the end marker is at ``offset``, and only zeros follow it."""
        # The marker is two empty blocks. Anything after it means a wiped header, or archives joined by `cat`.
        self.read(offset, 2 * BLOCK)
        rest = self._data[offset - self._start :]
        while rest:
            if rest.strip(b"\0"):
                problem = "the archive ends here, but more data follows. It is corrupt."
                raise data_error(self._path, f"byte {offset:,}", problem)
            rest = self._stream.read(_SLAB)


def _extended_records(kind: bytes, data: bytes) -> dict[bytes, bytes]:
    """Return what an extended header says about the next member, as pax records."""
    if kind in b"xX":
        return _pax(data)
    if kind == b"L":  # GNU's long name
        return {b"path": data.partition(b"\0")[0]}
    return {}


def _skip_sparse_map(window: _Window, header: bytes, at: int) -> int:
    """Return the offset of a sparse file's last header block. GNU lists the holes that do not fit in extra blocks."""
    is_continued = header[482]
    while is_continued:
        at += BLOCK
        is_continued = window.read(at, BLOCK)[504]
    return at


def members(file: File) -> Iterator[Member]:
    """Yield the files in an archive. Links and sparse files have the offset -1.

    Raises ``DataError`` unless the archive is whole, up to its end marker.
    """
    with sequential(file) as stream:
        window = _Window(file.path, stream)
        at = 0
        extended: dict[bytes, bytes] = {}  # pax records for the next member
        while (header := window.read(at, BLOCK)) != _END:
            kind = header[156:157]
            try:
                if not _sum_matches(header):
                    raise ValueError(header)
                size = _number(header[124:136])
                if kind in b"xgLKX":  # an extended header
                    limits.require(file.path, f"byte {at:,}", "the size of a header", size, limits.HEADER_BYTES)
                    extended |= _extended_records(kind, window.read(at + BLOCK, size))
                    at += BLOCK + size + -size % BLOCK
                    continue
            except ValueError:
                problem = "a member's header is corrupt, or this is not tar."
                raise data_error(file.path, f"byte {at:,}", problem) from None

            name = header[:100].partition(b"\0")[0]
            if header[345] and header[257:263] == b"ustar\0":  # The name has a prefix.
                name = header[345:500].partition(b"\0")[0] + b"/" + name
            is_sparse = kind == b"S"
            if is_sparse:
                at = _skip_sparse_map(window, header, at)
            if extended:
                name = extended.get(b"path", name)
                size = int(extended.get(b"size", size))
                is_sparse |= any(key.startswith(b"GNU.sparse") for key in extended)
                extended = {}

            at += BLOCK
            if kind in b"12" or is_sparse:  # 1 and 2 are hard and symbolic links.
                yield name, -1, 0, b""
            elif kind in b"0\x007":  # a regular file
                yield name, at, size, window.read(at, min(size, _KEPT))
            if kind not in b"123456":  # Links, devices, folders and pipes have no data.
                at += size + -size % BLOCK
        window.check_end(at)
