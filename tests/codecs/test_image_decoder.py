import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import made
from emnist_io.codecs import CodecError, png
from emnist_io.codecs import image as image_codec

IMAGES, LABELS = made.glyphs(6)


def decode_fast(encoded, shape):
    out = np.zeros((1, *shape), np.uint8)
    return (
        out[0]
        if png.decode_many(np.frombuffer(encoded, np.uint8).copy(), np.array([0, len(encoded)]), out)[0]
        else None
    )


@given(
    st.integers(1, 9),
    st.integers(1, 9),
    st.sampled_from([(), (2,), (3,), (4,)]),
    st.sampled_from(list(imagecodecs.PNG.FILTER)),
    st.integers(0, 99),
)
def test_our_png_reader_undoes_every_filter(height, width, channels, filter, seed):
    image = np.random.default_rng(seed).choice([0, 1, 128, 254, 255], (height, width, *channels)).astype(np.uint8)
    assert np.array_equal(decode_fast(imagecodecs.png_encode(image, filter=filter), image.shape), image)


@given(st.data())
def test_our_png_reader_declines_anything_damaged(data):
    encoded = bytearray(made.png(IMAGES[0]))
    at = data.draw(st.integers(0, len(encoded) - 1))
    assert decode_fast(encoded[:at] or b"\0", (28, 28)) is None
    encoded[at] ^= data.draw(st.integers(1, 255))
    assert decode_fast(encoded, (28, 28)) is None


@given(st.integers(1, 40), st.integers(1, 40), st.booleans(), st.data())
def test_jpeg_headers_are_read_or_refused(height, width, progressive, data):
    encoded = made.png(np.zeros((height, width), np.uint8), "JPEG", progressive=progressive, comment=b"\xff\xc0")
    assert image_codec.image_header(encoded) == (width, height, b"\x08\x01")
    with pytest.raises(CodecError):
        image_codec.decode(encoded[: data.draw(st.integers(0, len(encoded) - 1))])
