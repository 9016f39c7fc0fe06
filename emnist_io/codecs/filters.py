"""HDF5's filter pipeline, undone outside HDF5."""

from dataclasses import dataclass

import numpy as np

from ..storage.checksum import fletcher32, fletcher32_of_each
from . import CodecError, block_decoding, chunk_blocks
from .unshuffling import unshuffle_bytes

_BITSHUFFLE_CODE = 32008
_SIMPLE = {1: "gzip", 2: "shuffle", 3: "fletcher32", 32004: "lz4", 32015: "zstd"}  # by HDF5's filter code
_BITSHUFFLE = {0: "bitshuffle", 2: "bitshuffle-lz4", 3: "bitshuffle-zstd"}
_KEEP_SIZE = ("shuffle", "bitshuffle", "fletcher32")
_IN_BLOCKS = ("bitshuffle-lz4", "lz4", "bitshuffle-zstd")


@dataclass(frozen=True)
class Filter:
    """One stage of an HDF5 filter pipeline that can be undone here."""

    name: str
    element: int = 0  # bytes, for the shuffles
    block: int = 0  # elements, for bitshuffle with no compression


def known_filter(code: int, values: tuple[int, ...], itemsize: int) -> Filter | None:
    """Return the filter with this HDF5 code and these ``cd_values``, or None if it cannot be undone here."""
    if code == _BITSHUFFLE_CODE:
        _, _, element, block, codec = (*values, 0, 0, 0, 0, 0)[:5]
        if codec not in _BITSHUFFLE or not element:
            return None
        return Filter(_BITSHUFFLE[codec], element, block)
    if code not in _SIMPLE:
        return None
    if _SIMPLE[code] == "shuffle":
        return Filter("shuffle", values[0] if values else itemsize)
    return Filter(_SIMPLE[code])


def can_decode(pipeline: tuple[Filter, ...]) -> bool:
    """Whether the pipeline has at most one compressor.

    Every stage's size is then known beforehand, so no chunk decides an allocation.
    """
    return sum(step.name not in _KEEP_SIZE for step in pipeline) <= 1


def applied(pipeline: tuple[Filter, ...], mask: int) -> list[Filter]:
    """Return the filters that a chunk went through. Each bit of HDF5's ``mask`` stands for a skipped filter."""
    return [step for bit, step in enumerate(pipeline) if not mask >> bit & 1]


def strip_checksum(data: np.ndarray) -> np.ndarray:
    """Verify the Fletcher-32 at a chunk's end, and return the bytes before it."""
    stored = data[-4:].tobytes()
    computed = fletcher32(data[:-4]).to_bytes(4, "little")
    # HDF5 before 1.6.3 swapped the bytes of each half, and HDF5 still accepts that.
    if stored != computed and stored != bytes(computed[i] for i in (1, 0, 3, 2)):
        raise CodecError(f"its checksum is {computed[::-1].hex()}, but {stored[::-1].hex()} was stored")
    return data[:-4]


def _undo(step: Filter, data: np.ndarray, size: int, into: np.ndarray | None) -> np.ndarray:
    """Undo one filter, whose input had ``size`` bytes. The result may be ``into``."""
    if step.name == "fletcher32":
        return strip_checksum(data)
    if step.name == "shuffle":
        whole = len(data) - len(data) % step.element
        out = np.empty_like(data)
        unshuffle_bytes(data, step.element, out[:whole])
        out[whole:] = data[whole:]
        return out
    if step.name in _IN_BLOCKS:
        out = np.empty(size, np.uint8) if into is None else into
        block_decoding.decode(data, step.element, step.name == "bitshuffle-zstd", out)
        return out
    import imagecodecs

    if step.name == "bitshuffle":
        return np.frombuffer(
            imagecodecs.bitshuffle_decode(data.data, itemsize=step.element, blocksize=step.block), np.uint8
        )
    decoder = imagecodecs.deflate_decode if step.name == "gzip" else imagecodecs.zstd_decode
    return np.frombuffer(decoder(data.data, out=np.empty(size, np.uint8).data), np.uint8)


def decode(data: np.ndarray, steps: list[Filter], size: int, into: np.ndarray | None = None) -> np.ndarray:
    """Return the ``size`` bytes of a chunk that went through ``steps``. They may be in ``into``, which saves a copy."""
    for position in reversed(range(len(steps))):
        checksum_count = sum(step.name == "fletcher32" for step in steps[:position])
        target = into if position == 0 else None
        try:
            data = _undo(steps[position], data, size + 4 * checksum_count, target)
        except (CodecError, ImportError, MemoryError, OSError):  # Only the first says anything about the chunk.
            raise
        except Exception as error:  # Each library has error classes of its own.
            raise CodecError(f"{steps[position].name} cannot decode it ({error})") from None
    if len(data) != size:
        raise CodecError(f"it decodes to {len(data):,} bytes, but a chunk has {size:,}")
    return data


def decodes_many(steps: tuple[Filter, ...]) -> bool:
    """Whether ``decode_many`` can undo this pipeline."""
    names = [step.name for step in steps]
    if names and names[-1] == "fletcher32":
        names.pop()
    if names == ["bitshuffle-zstd"]:
        return block_decoding.is_linked()
    return names in ([], ["lz4"], ["bitshuffle-lz4"])


def decode_many(data: np.ndarray, sizes: np.ndarray, steps: tuple[Filter, ...], out: np.ndarray, verify: bool) -> bool:
    """Decode chunks that lie end to end into equal parts of ``out``, with no Python call for each.

    Returns False if any is corrupt or unusual, which ``decode`` then handles. Without ``verify``, a Fletcher-32 is
    skipped.
    """
    starts = np.cumsum(sizes) - sizes
    size = len(out) // len(sizes)
    if steps and steps[-1].name == "fletcher32":
        steps = steps[:-1]
        sizes = sizes - 4
        if sizes.min() < 1:
            return False
        stored = data[(starts + sizes)[:, None] + np.arange(4)].view("<u4")[:, 0]
        if verify and (fletcher32_of_each(data, starts, sizes) != stored).any():
            return False
    if not steps:
        if not (sizes == size).all():
            return False
        out.reshape(-1, size)[:] = data.reshape(len(sizes), -1)[:, :size]
        return True
    is_zstd = steps[0].name == "bitshuffle-zstd"
    return block_decoding.decode_each(data, starts, sizes, steps[0].element, is_zstd, out.reshape(-1, size))


def block_table(data: np.ndarray, steps: list[Filter], size: int) -> np.ndarray | None:
    """Return the table that the GPU kernel needs to decode this chunk, or None if it cannot. Verifies the checksum."""
    if not kernel_decodes(steps):
        return None
    if len(steps) == 2:  # The second is Fletcher-32.
        data = strip_checksum(data)
    return chunk_blocks.walk(data, size, steps[0].element)


def kernel_decodes(steps: list[Filter]) -> bool:
    """Whether the GPU kernel can undo these filters."""
    names = [step.name for step in steps]
    return names[:1] in (["lz4"], ["bitshuffle-lz4"]) and names[1:] in ([], ["fletcher32"])
