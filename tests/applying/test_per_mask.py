"""per_mask gives each frame's weighted sums."""

import numpy as np
import pytest
import torch

import made
from emnist_io import FrameDataset, apply, open_dataset, per_frame, per_mask

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["u1", "u2", ">u2", "i4", "u4", "i8", "f2", "f4", "f8", "?"])
@pytest.mark.parametrize("count", [(), (1,), (3,), (20,)])
def test_the_sums_are_those_of_float64_on_the_scan(dtype, count):
    frames = RANDOM.integers(0, 200, (3, 5, 50, 61)).astype(dtype)
    masks = RANDOM.random((*count, 50, 61), np.float32)
    found = apply(FrameDataset(made.h5("a.h5", a=frames), frame_dims=2), {"sums": per_mask(masks)})["sums"]
    assert found.dtype == torch.float32
    np.testing.assert_allclose(found, np.tensordot(frames.astype(float), masks, ([2, 3], [-2, -1])), rtol=1e-6)


@pytest.mark.parametrize("count", [2, 20])
def test_masks_are_copied_and_work_beside_other_functions_on_channels_and_under_autocast(count):
    images = torch.randint(256, (40, 3, 9, 8), dtype=torch.uint8)
    masks = torch.rand(count, 9, 8) < 0.5
    expected = (images[:, None] * masks[:, None]).sum((2, 3, 4)).float()
    functions = {"zero": per_frame(lambda frame: frame.zero_().sum()), "sums": per_mask(masks)}
    functions["most"] = per_mask(masks, reduce="max")
    masks.zero_()
    with torch.autocast("cpu"):
        found = apply(open_dataset(images, fields="image", dtype=torch.uint8), functions)
    assert torch.equal(found["sums"], expected) and torch.equal(found["most"], expected.amax(0))


def test_a_nan_counts_even_outside_the_mask_as_in_the_product():
    frames = np.ones((2, 4, 4), np.float32)
    frames[1, 0, 1] = np.nan
    found = apply(FrameDataset(frames), {"sums": per_mask(np.eye(4, dtype=">f4"))})["sums"]
    assert found[0] == 4 and found[1].isnan()


def test_masks_that_do_not_fit_are_refused():
    for masks in (np.ones(4), np.ones((0, 4, 4)), np.ones((4, 4), complex)):
        with pytest.raises(ValueError, match=r"\(K, H, W\)"):
            per_mask(masks)
    with pytest.raises(RuntimeError, match=r"'ring'.*masks are \(6, 4\), but a frame is \(4, 6\)"):
        apply(FrameDataset(np.ones((3, 4, 6))), {"ring": per_mask(np.ones((6, 4)))})
