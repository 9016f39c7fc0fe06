"""The tests of our kernel and of DALI, run again with fixtures that put them on the GPU."""

import pytest

for name in ("hdf5plugin", "imagecodecs", "hypothesis"):
    pytest.importorskip(name)

from loading.backends import test_dali, test_kernel  # noqa: E402

pytestmark = pytest.mark.gpu
source = test_dali.source


@pytest.fixture
def decoded():
    return test_kernel.reader(device="cuda", decode="device")


@pytest.fixture
def device():
    return "cuda"


test_every_count_mod_8 = test_kernel.test_bitshuffle_lz4_matches_hdf5plugin_for_every_count_mod_8
test_block_sizes_and_edge_chunks = test_kernel.test_block_sizes_and_edge_chunks
test_unwritten_and_unfiltered_chunks = test_kernel.test_unwritten_and_unfiltered_chunks
test_damage_gives_the_hosts_result_or_an_error = test_kernel.test_damage_gives_the_hosts_result_or_an_error
test_dali_batches_equal_the_native_loaders = test_dali.test_batches_equal_the_native_loaders
test_dali_color_photographs = test_dali.test_color_photographs_get_the_native_loaders_transform_and_draws
