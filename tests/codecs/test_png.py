"""Our PNG decoder against libpng."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest

from emnist_io.codecs import png


def with_random_filters(random, height, width, channels, kinds=5):
    """Any bytes are a valid filtered image."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    lines = random.integers(0, 256, (height, width * channels + 1), np.uint8)
    lines[:, 0] = random.permutation(height) % kinds
    header = struct.pack(">IIBBBBB", width, height, 8, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")


def decoded(members, sizes, channels):
    out = np.empty(sizes.prod(axis=1).sum() * channels, np.uint8)
    data, bounds = np.frombuffer(bytearray().join(members), np.uint8), np.cumsum([0, *map(len, members)])
    return png.decode_sizes(data, bounds, sizes, channels, out).tolist(), out.tobytes()


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_every_filter_at_every_size(channels):
    random = np.random.default_rng(channels)
    sizes = np.vstack([random.integers(1, 50, (200, 2)), [[1, 1], [15, 16], [16, 15], [31, 300], [300, 1]]])
    members = [with_random_filters(random, *size, channels) for size in sizes.tolist()]
    theirs = b"".join(imagecodecs.png_decode(member).tobytes() for member in members)
    assert decoded(members, sizes, channels) == ([True] * len(members), theirs)


def test_an_unknown_filter_is_left_to_libpng_to_refuse():
    random = np.random.default_rng(0)
    members = [with_random_filters(random, 20, 9, 1, kinds) for kinds in (5, 6, 5)]
    assert decoded(members, np.array([[20, 9]] * 3), 1)[0] == [True, False, True]
