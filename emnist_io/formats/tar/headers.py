"""Walk the members of a tar archive: ustar, GNU and pax.

``tarfile`` takes a corrupt header or a cut at a block boundary for the end of the archive, without a word,
and is ten times slower than this.
"""

import zlib
from collections.abc import Iterator

from ...base import limits
from ...base.errors import data_error
from ...storage.files import File
from ...storage.inflate import sequential

BLOCK = 512
_SLAB = 1 << 20
_END = bytes(BLOCK)
_KEPT = 1024  # leading bytes of a member that are handed on: a label, or a .npy header

Member = tuple[bytes, int, int, bytes]  # name, offset of its data, size, leading bytes


def _number(text: bytes) -> int:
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
    try:
        return len(start) >= BLOCK and (
            start[257:262] == b"ustar" or (b"\0" in start[:100] and _sum_matches(start[:BLOCK]))
        )
    except ValueError:
        return False


def _pax(data: bytes) -> dict[bytes, bytes]:
    records, at = {}, 0
    while at < len(data) and data[at]:
        space = data.index(b" ", at)
        end = at + int(data[at:space])
        if end <= space or data[end - 1 : end] != b"\n":
            raise ValueError(data)
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        records[key], at = value, end
    if not records.get(b"size", b"0").isdigit():
        raise ValueError(data)
    return records


def members(file: File) -> Iterator[Member]:
    """Files, and with offset -1 links and sparse files. Raises unless the archive is whole, up to its end marker."""
    with sequential(file) as stream:
        window, base = b"", 0

        def get(offset: int, size: int) -> bytes:
            nonlocal window, base
            while offset + size > base + len(window):
                more = stream.read(_SLAB)
                if not more:
                    problem = "the archive ends here, before its end marker. It is cut; copy it again."
                    raise data_error(file.path, f"byte {base + len(window):,}", problem)
                drop = min(offset - base, len(window))
                window, base = window[drop:] + more, base + drop
            return window[offset - base : offset - base + size]

        at, extended = 0, dict[bytes, bytes]()
        while (header := get(at, BLOCK)) != _END:
            kind = header[156:157]
            try:
                if not _sum_matches(header):
                    raise ValueError(header)
                size = _number(header[124:136])
                if kind in b"xgLKX":
                    limits.require(file.path, f"byte {at:,}", "the size of a header", size, limits.HEADER_BYTES)
                    data = get(at + BLOCK, size)
                    if kind in b"xX":
                        extended |= _pax(data)
                    elif kind == b"L":
                        extended[b"path"] = data.partition(b"\0")[0]
                    at += BLOCK + size + -size % BLOCK
                    continue
            except ValueError:
                raise data_error(
                    file.path, f"byte {at:,}", "a member's header is corrupt, or this is not tar."
                ) from None
            name = header[:100].partition(b"\0")[0]
            if header[345] and header[257:263] == b"ustar\0":
                name = header[345:500].partition(b"\0")[0] + b"/" + name
            sparse = kind == b"S"
            if extended:
                name, size = extended.get(b"path", name), int(extended.get(b"size", size))
                sparse |= any(key.startswith(b"GNU.sparse") for key in extended)
                extended = {}
            is_continued = kind == b"S" and header[482]
            while is_continued:  # GNU lists the holes that do not fit the header in blocks after it.
                at += BLOCK
                is_continued = get(at, BLOCK)[504]
            if kind in b"12" or sparse:
                yield name, -1, 0, b""
            elif kind in b"0\x007":
                yield name, at + BLOCK, size, get(at + BLOCK, min(size, _KEPT))
            at += BLOCK + (0 if kind in b"123456" else size + -size % BLOCK)
        # The marker is two empty blocks. Anything after it means a wiped header, or archives joined by `cat`.
        get(at, 2 * BLOCK)
        rest = window[at - base :]
        while rest:
            if rest.strip(b"\0"):
                raise data_error(
                    file.path, f"byte {at:,}", "the archive ends here, but more data follows. It is corrupt."
                )
            rest = stream.read(_SLAB)
