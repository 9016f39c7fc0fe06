"""The host's decoder of LZ4 and bitshuffle chunks, against hdf5plugin's encoder."""

import io

import h5py
import hdf5plugin
import imagecodecs
import numpy as np
import pytest

from emnist_io.codecs import CodecError, block_decoding

GUARD = 512


def chunk_of(raw, element, **options):
    array = raw.view(f"V{element}")
    with h5py.File(io.BytesIO(), "w") as file:
        stored = file.create_dataset("a", data=array, chunks=array.shape, **hdf5plugin.Bitshuffle(**options))
        return np.frombuffer(stored.id.read_direct_chunk((0,))[1], np.uint8).copy()


def decoded(chunk, size, element, codec):
    out = np.full(size + 2 * GUARD, 0xA5, np.uint8)
    try:
        block_decoding.decode(chunk, element, codec == "zstd", out[GUARD:-GUARD])
    finally:
        assert (out[:GUARD] == 0xA5).all() and (out[-GUARD:] == 0xA5).all()
    return out[GUARD:-GUARD]


def test_the_c_functions_are_found():
    assert block_decoding.is_linked()


@pytest.mark.parametrize("codec", ["lz4", "zstd"])
@pytest.mark.parametrize("element", [1, 2, 3, 4, 8, 16, 100])
def test_every_element_size_and_every_length_around_a_vector(element, codec):
    random = np.random.default_rng(element)
    for count in [*range(1, 20), *range(240, 280), 511, 512, 520, 9001]:
        raw = random.integers(0, 256, count * element, np.uint8)
        for block in (0, 8, 264):
            chunk = chunk_of(raw, element, nelems=block, cname=codec)
            assert np.array_equal(decoded(chunk, len(raw), element, codec), raw)


@pytest.mark.parametrize("codec", ["lz4", "zstd"])
def test_any_damaged_byte_is_refused_or_stays_inside_the_output(codec):
    raw = np.random.default_rng(0).poisson(2, 3003).astype("i4").view(np.uint8)
    chunk, refused = chunk_of(raw, 4, cname=codec), 0
    for at in range(len(chunk)):
        for bits in (0x01, 0x80, 0xFF):
            chunk[at] ^= bits
            try:
                decoded(chunk, len(raw), 4, codec)
            except CodecError:
                refused += 1
            chunk[at] ^= bits
    assert refused > 100


def test_our_lz4_against_the_library_on_every_kind_of_match():
    random = np.random.default_rng(0)
    for period in [*range(1, 70), 300]:
        runs = [np.resize(random.integers(0, 256, period, np.uint8), length) for length in random.integers(1, 700, 12)]
        raw = np.concatenate(runs)
        packed = imagecodecs.lz4_encode(raw.tobytes(), level=period % 2 * 9, hc=bool(period % 2))
        header = len(raw).to_bytes(8, "big") + len(raw).to_bytes(4, "big") + len(packed).to_bytes(4, "big")
        assert np.array_equal(decoded(np.frombuffer(bytearray(header + packed), np.uint8), len(raw), 0, "lz4"), raw)
