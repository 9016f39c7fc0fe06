"""The one cache: it changes no batch, is never stale, is shared with workers, and keeps to its budget."""

import copy
import gc
import itertools
import os
import pickle
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ImageOps
from torch.utils.data import ConcatDataset, DataLoader

import made
from benchmarks import reference
from emnist_io import DataError, Loader, convert, open_dataset
from emnist_io import transforms as T
from emnist_io.base import resources
from emnist_io.storage import arena
from emnist_io.storage.sample_cache import NO_STAMPS, SampleCache

SIZES = {"several": [(110, 140), (150, 105), (120, 120)], "one": [(110, 140)], "small": [(30, 34)]}


def write_images(name, sizes, count=6, seed=0, masks=False):
    files = {}
    for number, size in zip(range(count), itertools.cycle(sizes)):
        image = made.photograph(*size, seed + number)
        files[f"images/{number:03}.png" if masks else f"{'ab'[number % 2]}/{number:03}.png"] = made.png(image)
        if masks:
            files[f"masks/{number:03}.png"] = made.png(image[..., 0] // 64)
    return made.folder(files, name)


@pytest.fixture(autouse=True)
def own_budget(monkeypatch):
    """Datasets of earlier tests may still be alive."""
    monkeypatch.setattr(arena, "_arenas", {})
    monkeypatch.setattr(resources, "_reserved", type(resources._reserved)())


def bytes_in_memory():
    """As the system counts them."""
    return os.fstat(arena.own_arena().descriptor).st_blocks * 512


def decoded_in_epoch(loader):
    before = loader.stats()["decoded_bytes"]
    list(loader)
    return loader.stats()["decoded_bytes"] - before


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    return {name: write_images(root / name, sizes, masks=True) for name, sizes in SIZES.items()}


STEPS = [
    T.Resize(40),
    T.Resize((48, 36), "bicubic"),
    T.Resize(44, "nearest"),
    T.Resize(160),
    T.CenterCrop(38),
    T.Pad(3, fill={"image": 9, "mask": 7}),
    T.Grayscale(),
    T.PILToTensor(),
    T.ToTensor(),
    T.RandomHorizontalFlip(),
    T.RandomCrop(36, pad_if_needed=True),
    T.RandomResizedCrop(32),
    T.RandomRotation(20),
]
COMPOSED = st.lists(st.sampled_from(STEPS), max_size=4)


@settings(max_examples=120)
@given(st.sampled_from(list(SIZES)), COMPOSED, st.none() | st.tuples(COMPOSED, COMPOSED), st.booleans(), st.booleans())
def test_the_batches_are_those_without_a_cache(folders, name, steps, views, has_masks, is_host):
    if views is not None:
        steps = [*steps, T.Views([T.Compose(view) for view in views])]
    options = {"fields": ("image", "mask"), "masks": f"{folders[name]}/masks"} if has_masks else {"fields": "image"}

    def epochs(cache):
        data = open_dataset(f"{folders[name]}/images", transform=T.Compose(steps), cache=cache, **options)
        data[1], data[4]  # so that the first batches have hits and misses
        loader = Loader(data, 4, True, seed=1, collate_fn=list, processes=False)
        return [list(loader) for _ in range(2)]

    torch.testing.assert_close(epochs("host" if is_host else "auto"), epochs("none"), rtol=0, atol=0)


@pytest.mark.parametrize("sizes", ["several", "one"])
def test_images_are_kept_where_they_are_smallest_and_the_loader_says_so(sizes, tv):
    steps = tv.Compose([tv.Resize(60), tv.CenterCrop(50), tv.Pad(20), tv.RandomHorizontalFlip(), tv.ToTensor()])
    loader = Loader(open_dataset(write_images("data", SIZES[sizes]), transform=steps), 4)
    assert "cached so far: 0 of 6 samples" in loader.explain()
    assert decoded_in_epoch(loader) > 0 == decoded_in_epoch(loader)
    assert loader.stats()["cached_samples"] == 6
    assert loader.stats()["cached_bytes"] == pytest.approx(6 * 3 * 50 * 50, rel=0.02)
    assert "cached so far: 6 of 6" in loader.explain() and loader.explain().count("before the cache") == 2


def test_custom_code_after_the_cache_gets_what_it_gets_without(v2):
    def kind(image):
        return type(image).__name__

    root = write_images("data", SIZES["several"])
    for first in ([], [v2.ToImage()], [v2.PILToTensor()]):
        data = open_dataset(root, transform=v2.Compose([*first, v2.CenterCrop(30), kind]))
        assert data[0][0] == data[0][0] == kind(v2.Compose(first or [v2.Identity()])(made.Image.new("L", (1, 1))))


def image_folder(root, transform):
    return reference.torchvision().datasets.ImageFolder(root, transform)


@pytest.mark.parametrize("open_folder", [image_folder, lambda root, steps: open_dataset(root, transform=steps)])
def test_progressive_resizing_gives_the_new_size_and_frees_the_old(v1, open_folder):
    resize = v1.Resize((100, 100))
    loader = Loader(open_folder(write_images("data", SIZES["several"], 12), v1.Compose([resize, v1.PILToTensor()])), 12)
    iterators = []
    for side in (100, 90, 40):
        resize.size = side, side
        iterators.append(iter(loader))
        ((images, _),) = iterators[-1]
        assert torch.equal(images, next(iter(DataLoader(image_folder("data", loader.dataset.transform), 12)))[0])
        assert 0 < bytes_in_memory() - images.nbytes < 40_000


@pytest.mark.parametrize("steps", [[], [T.Resize((90, 90))]])
@pytest.mark.parametrize("sizes", list(SIZES))
@pytest.mark.parametrize("workers", [0, 2])
def test_a_rewritten_file_is_read_again_and_replaces_its_entry(v1, steps, sizes, workers):
    transform = T.Compose([*steps, *[made.clone] * workers, T.PILToTensor()])
    data = image_folder(write_images("data", SIZES[sizes]), transform)
    loader = Loader(data, 1, num_workers=workers, persistent_workers=workers > 0)
    used = []
    for seed in (0, 10, 20):
        write_images("data", SIZES[sizes], seed=seed)
        made.assert_same(list(loader), list(DataLoader(data, 1)))
        used.append(bytes_in_memory())
    assert loader.stats()["cached_samples"] == 6 and used[2] - used[0] <= 2 * 6 * 8192
    os.remove("data/a/000.png")
    with pytest.raises(FileNotFoundError):
        list(loader)


def test_a_rewritten_shard_is_an_error_even_for_cached_images():
    members = [(f"{number}.png", made.png(made.photograph(20, 20, number))) for number in range(4)]
    data = open_dataset(made.tar("a.tar", members), fields="image")
    data[:]
    made.tar("a.tar", members[::-1])
    with pytest.raises(DataError, match="changed after it was opened"):
        data[:]


@pytest.mark.parametrize("open_folder", [image_folder, lambda root, steps: open_dataset(root, transform=steps)])
def test_workers_share_the_cache_and_it_outlives_them(v1, open_folder):
    steps = T.Compose([T.Resize((40, 40)), ImageOps.mirror, T.ToTensor()])
    data = open_folder(write_images("data", SIZES["several"]), steps)
    loader = Loader(data, 2, num_workers=2)
    first = list(loader)
    assert loader.stats()["cached_samples"] == 6 and decoded_in_epoch(loader) == 0
    another = Loader(data, 2)
    made.assert_same(list(another), first)
    assert another.stats()["decoded_bytes"] == 0


SPAWNING = """
from PIL import ImageOps
from torch.utils.data import ConcatDataset
from benchmarks import reference
from emnist_io import Loader, open_dataset, transforms as T

ImageFolder = reference.torchvision().datasets.ImageFolder
if __name__ == "__main__":
    steps = T.Compose([T.Resize((40, 40)), ImageOps.mirror, T.ToTensor()])
    parts = [ImageFolder("data", steps), open_dataset("data", transform=steps)]
    list(Loader(ConcatDataset(parts), 2, num_workers=1, multiprocessing_context="spawn"))
    print([Loader(part).stats()["cached_samples"] for part in parts])
"""


def test_spawned_workers_fill_the_same_cache(v1):
    write_images("data", SIZES["several"])
    Path("script.py").write_text(SPAWNING)
    assert made.python("script.py").stdout == "[6, 6]\n"


def test_the_workers_of_a_stock_loader_fill_the_cache_of_compressed_chunks():
    data = open_dataset(convert(made.numbered("a.h5", 3000), "b.h5", compression="lz4"))
    made.assert_same(list(DataLoader(data, 500, num_workers=2)), list(DataLoader(open_dataset("a.h5"), 500)))
    assert Loader(data).stats()["cached_samples"] == 3000


def test_a_copy_starts_empty_and_gives_the_same():
    data = open_dataset(write_images("data", SIZES["several"]), transform=T.Resize((40, 40)))
    expected = data[:]
    for other in (copy.deepcopy(data), pickle.loads(pickle.dumps(data))):
        assert Loader(other).stats()["cached_samples"] == 0
        made.assert_same(other[:], expected)
        assert Loader(other).stats()["cached_samples"] == 6


@pytest.mark.parametrize("where", ["_allocate", "_enter"])
def test_a_killed_worker_leaves_no_entry_and_no_lock(where):
    cache = SampleCache(4, is_charged=True)
    rows = np.arange(4)
    values = np.arange(4000).reshape(4, -1)
    if not (child := os.fork()):
        setattr(cache, where, lambda *arguments: os.kill(os.getpid(), signal.SIGKILL))
        cache.put(rows, NO_STAMPS, -values)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    assert not cache.read(rows, NO_STAMPS, out := np.empty_like(values)).any()
    cache.put(rows, NO_STAMPS, values)
    assert cache.read(rows, NO_STAMPS, out).all() and np.array_equal(out, values)


@pytest.mark.parametrize("workers", [0, 2])
def test_all_loaders_and_their_workers_keep_to_one_budget(monkeypatch, workers):
    monkeypatch.setenv("EMNIST_IO_CACHE_MB", "1")
    root = write_images("data", SIZES["several"], 16)
    steps = T.Compose([T.RandomCrop(40), ImageOps.mirror])
    loaders = [Loader(open_dataset(root, transform=steps), 4, seed=0, num_workers=workers) for _ in range(4)]
    first, *others = map(list, loaders)
    for batches in others:
        made.assert_same(batches, first)
    counts = [loader.stats()["cached_samples"] for loader in loaders]
    assert counts[0] == 16 > counts[1] > 0 == counts[3]
    assert 0.95 < bytes_in_memory() / 2**20 < 1.03
    del loaders[0]
    gc.collect()
    list(loaders[-1])
    assert loaders[-1].stats()["cached_samples"] == 16


def test_the_entries_of_tiny_images_and_the_index_count(monkeypatch):
    monkeypatch.setenv("EMNIST_IO_CACHE_MB", "1")
    cache = SampleCache(100_000, is_charged=True)
    cache.put(np.arange(100_000), NO_STAMPS, np.zeros((100_000, 3), np.uint8))
    assert 0 < cache.entries < 11_000 and bytes_in_memory() < 1.01 * 2**20


def test_images_of_a_size_that_opening_missed_keep_to_the_budget(monkeypatch):
    monkeypatch.setenv("EMNIST_IO_CACHE_MB", "1")
    root = write_images("data", SIZES["small"], 64)
    for number in range(2, 64, 8):
        Path(f"data/a/{number:03}.png").write_bytes(made.png(np.zeros((400, 400, 3), np.uint8)))
    loader = Loader(open_dataset(root, transform=T.Resize((8, 8))), 16)
    made.assert_same(list(loader), list(loader))
    assert bytes_in_memory() < 2**20


def test_the_budget_follows_ulimit():
    code = (
        "import resource, psutil; from emnist_io.base.resources import cache_budget\n"
        "resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (400 << 20), -1))\n"
        "print(cache_budget() >> 20)"
    )
    assert 90 <= int(made.python("-c", code).stdout) <= 100


def test_the_parts_of_a_concatenation_keep_their_own_entries():
    steps = T.Resize((40, 40))
    roots = [write_images(f"data{seed}", SIZES["several"], seed=seed) for seed in (0, 10)]
    cached, plain = (
        Loader(ConcatDataset([open_dataset(root, transform=steps, cache=cache) for root in roots]), 5, True, seed=0)
        for cache in ("auto", "none")
    )
    made.assert_same([list(cached), list(cached)], [list(plain), list(plain)])
    assert cached.stats()["cached_samples"] == 12


def test_the_state_of_an_image_folder_touches_no_file(v1):
    loader = Loader(image_folder(write_images("data", SIZES["several"]), T.Resize((8, 8))), 2)
    expected = Loader(image_folder("data", None), 2).state_dict()
    os.rename("data", "gone")
    assert loader.state_dict() == expected


@pytest.mark.parametrize("sizes", ["several", "small"])
def test_outdated_entries_give_their_place_to_the_new_ones(v1, sizes):
    data = image_folder(write_images("data", SIZES[sizes]), T.Resize((8, 8)))
    loader = Loader(data, 4)
    used = set()
    for mode in (0o600, 0o644, 0o640):
        for path, _ in data.samples:
            os.chmod(path, mode)
        list(loader)
        used.add((loader.stats()["cached_samples"], loader.stats()["cached_bytes"]))
    assert len(used) == 1


@pytest.mark.parametrize("sizes", ["several", "one"])
def test_with_the_host_cache_no_transform_needs_the_files(sizes):
    steps = [T.Resize((20, 20)), T.CenterCrop(9), T.Compose([ImageOps.mirror, T.Resize((9, 9))])]
    root = write_images("data", SIZES[sizes])
    expected = [open_dataset(root, transform=transform)[:] for transform in steps]
    data = open_dataset(root, transform=steps[0], cache="host")
    os.rename(root, "gone")
    made.assert_same([data.with_transform(transform)[:] for transform in steps], expected)


def test_a_folder_whose_transform_is_swapped_for_validation_keeps_both_caches(v1):
    data = image_folder(write_images("data", SIZES["several"]), None)
    decoded = []
    for data.transform in [T.RandomCrop(20), T.Resize((20, 20))] * 2:
        decoded.append(decoded_in_epoch(Loader(data, 4)))
    assert min(decoded[:2]) > 0 == max(decoded[2:])


def test_a_process_whose_parent_drops_the_dataset_gets_a_cache_of_its_own():
    data = open_dataset(write_images("data", SIZES["several"]), transform=T.Resize((20, 20)))
    data[:]
    dropped, has_dropped = os.pipe()
    if not (child := os.fork()):
        os.read(dropped, 1)
        loader = Loader(data, 4)
        os._exit(int(not decoded_in_epoch(loader) > 0 == decoded_in_epoch(loader)))
    del data
    os.write(has_dropped, b"1")
    assert os.waitpid(child, 0)[1] == 0


def test_a_worker_has_a_cache_for_a_transform_that_its_parent_has_not_used():
    data = open_dataset(write_images("data", SIZES["several"]))
    data.transform = T.Resize((20, 20))

    def cached(_):
        return Loader(data).stats()["cached_samples"]

    assert list(DataLoader(data, 3, num_workers=1, collate_fn=cached)) == [3, 6]


def test_the_cache_works_under_a_limit_on_file_sizes_or_says_that_it_does_not():
    code = (
        "import resource, sys; from emnist_io import Loader, open_dataset\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]), -1))\n"
        "loader = Loader(open_dataset('data')); list(loader); print(loader.stats()['cached_samples'])"
    )
    write_images("data", SIZES["small"])
    assert made.python("-c", code, str(100 << 30)).stdout == "6\n"
    tight = made.python("-c", code, "4096")
    assert tight.stdout == "0\n" and "ulimit -f" in tight.stderr


def test_dali_reads_large_compressed_arrays_through_the_cache(loader_class):
    path = made.h5("a.h5", {"compression": "gzip"}, images=np.zeros((4, 3, 500, 500), np.uint8))
    loader = loader_class(open_dataset(path, fields="image", transform=T.CenterCrop(24)), 2)
    assert decoded_in_epoch(loader) > 0 == decoded_in_epoch(loader)
