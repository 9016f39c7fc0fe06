import gzip
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import made
from emnist_io import DataError, open_dataset

IMAGES, LABELS = made.glyphs(6)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("images", "labels", "words"),
    [
        (made.idx_bytes(IMAGES)[:-1], made.idx_bytes(LABELS), "truncated"),
        (made.idx_bytes(IMAGES) + b"x", made.idx_bytes(LABELS), "more data"),
        (made.idx_bytes(IMAGES), made.idx_bytes(LABELS[:5]), "has 6 images"),
        (made.idx_bytes(IMAGES), None, "no labels were found"),
        (b"\0\0\x08\x03" + b"\x7f\xff\xff\xff" * 3, None, "over the limit"),
    ],
    ids=["cut", "long", "few labels", "no labels", "huge"],
)
def test_bad_idx_files_are_refused(pack, images, labels, words):
    Path("train-images.idx3-ubyte").write_bytes(pack(images))
    if labels:
        Path("train-labels.idx1-ubyte").write_bytes(pack(labels))
    with pytest.raises(DataError, match=words):
        open_dataset("train-images.idx3-ubyte")


@given(
    st.sampled_from([8, 11, 13]),
    st.lists(st.sampled_from([0, 1, 2, 4, 2**31]), min_size=1, max_size=4),
    st.binary(max_size=32),
)
def test_any_idx_header_opens_or_raises_data_error(kind, shape, body):
    Path("a.idx").write_bytes(struct.pack(f">HBB{len(shape)}I", 0, kind, len(shape), *shape) + body)
    try:
        images, _ = open_dataset("a.idx")[:]
    except DataError as error:
        assert "a.idx" in str(error)
    else:
        assert images.numel() == np.prod(shape)


@pytest.mark.parametrize("folder", ["MNIST", "MNIST/raw"])
def test_a_folder_of_torchvisions_offers_its_files_of_images(folder):
    Path("MNIST/raw").mkdir(parents=True)
    for part in ("train", "t10k"):
        for kind, array in (("images-idx3", IMAGES), ("labels-idx1", LABELS)):
            Path(f"MNIST/raw/{part}-{kind}-ubyte").write_bytes(made.idx_bytes(array))
            Path(f"MNIST/raw/{part}-{kind}-ubyte.gz").write_bytes(gzip.compress(made.idx_bytes(array)))
    with pytest.raises(DataError, match="holds IDX files") as caught:
        open_dataset(folder)
    offered = re.findall(r'open_dataset\("(.*?)"\)', str(caught.value))
    assert [Path(path).name for path in offered] == ["t10k-images-idx3-ubyte", "train-images-idx3-ubyte"]
    made.assert_reads(offered[1], IMAGES, LABELS)
