"""The contract: a script sees the same under ``Loader`` as under ``DataLoader``. test_ranks.py has the ranks."""

import copy
import gc
import io
import itertools
import multiprocessing
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest
import stock
import torch
from PIL import Image, ImageFile
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    DistributedSampler,
    Subset,
    TensorDataset,
    WeightedRandomSampler,
    default_collate,
    random_split,
)

import made
from emnist_io import Loader


def same_under_both(script, ours=Loader, atol=1e-6):
    seen = []
    for loader_class in (DataLoader, ours):
        torch.manual_seed(0)
        seen.append(script(loader_class))
    torch.testing.assert_close(seen[1], seen[0], atol=atol, rtol=0)
    return seen[0]


def is_fast(dataset, **options):
    text = Loader(dataset, 4, **options).explain()
    return "image: " in text and "at a time" not in text


@pytest.fixture
def steps(v1):
    return v1.Compose([v1.CenterCrop((9, 8)), v1.RandomHorizontalFlip(1), v1.ToTensor(), v1.Normalize([0.5], [0.25])])


@pytest.mark.parametrize("name", stock.NAMES)
def test_torchvisions_datasets_give_the_same_on_the_fast_path(name, steps, loader_class):
    dataset = stock.dataset(name, steps)
    parts = random_split(dataset, [15, 8], torch.Generator().manual_seed(1))
    for whole in (dataset, parts[0], ConcatDataset([parts[1], dataset])):
        assert is_fast(whole)
        same_under_both(lambda cls, whole=whole: list(cls(whole, 5)), loader_class, 1e-5)


def relabel_in_place(dataset):
    dataset.targets[3] = 9


def keep_some(dataset):
    dataset.data, dataset.targets = dataset.data[::2], dataset.targets[::2]


def cut_only_the_images(dataset):
    dataset.data = dataset.data[:7]


def paint(dataset):
    dataset.data[4, :5] = 255


def turn(dataset):
    dataset.data = dataset.data.swapaxes(1, 2)


def change_a_step(dataset):
    dataset.transform.transforms[1].p = 0


def drop_steps(dataset):
    dataset.transform = dataset.transform.transforms[2]


def add_target_transform(dataset):
    dataset.target_transform = lambda label: (label + 1, type(label) is int)


def label_with(convert):
    return lambda dataset: setattr(dataset, "targets", convert(np.arange(len(dataset))[::-1].copy()))


def change_samples(dataset):
    dataset.samples[2] = dataset.samples[9][0], 2
    del dataset.samples[5:8]


def label_samples_with_floats(dataset):
    dataset.samples = [[Path(path), label / 2] for path, label in dataset.samples]


def give_all_of_qmnists_labels(dataset):
    dataset.compat = False


OF_ARRAYS = [relabel_in_place, keep_some, cut_only_the_images, paint, turn, change_a_step, add_target_transform]
LABELS = [np.asarray, list, torch.tensor, lambda x: x / 2, lambda x: x.astype(np.int32), lambda x: torch.eye(23)[x]]
CHANGES = [
    *itertools.product(["MNIST", "CIFAR10"], OF_ARRAYS),
    *[("CIFAR10", label_with(convert)) for convert in LABELS],
    *[("MNIST", label_with(convert)) for convert in LABELS[:4]],
    *[("ImageFolder", x) for x in (change_samples, label_samples_with_floats, relabel_in_place, drop_steps)],
    ("QMNIST", give_all_of_qmnists_labels),
]


@pytest.mark.parametrize(("name", "change"), CHANGES)
def test_a_change_to_the_dataset_counts_from_the_next_pass(name, change, steps):
    def script(cls):
        loader = cls(dataset := stock.dataset(name, copy.deepcopy(steps)), 5)
        before = list(loader)
        change(dataset)
        assert "image: " in Loader(dataset).explain()
        return before, len(loader), list(loader)

    same_under_both(script)


def test_a_subclass_runs_as_written_only_if_it_changes_how_a_sample_is_made(steps):
    dataset = stock.dataset("CIFAR10", steps)
    base = type(dataset)
    subclasses = {
        "": {"describe": lambda self: "mine"},
        "__getitem__": {"__getitem__": lambda self, index: (*base.__getitem__(self, index), index)},
        "__len__": {"__len__": lambda self: 9},
        "targets in a property": {"targets": property(lambda self: [1] * 23)},
    }
    for reason, members in subclasses.items():
        dataset.__class__ = type("Mine", (base,), members)
        assert is_fast(dataset) == (not reason) and reason in Loader(dataset).explain()
        same_under_both(lambda cls: list(cls(dataset, 5)))


def test_a_loader_or_data_that_is_not_the_stock_one_runs_as_written(steps):
    folder, arrays = stock.dataset("ImageFolder", steps), stock.dataset("CIFAR10", steps)
    folder.loader = lambda path: Image.open(path).convert("L")
    arrays.data = list(arrays.data)
    for dataset, reason in ((folder, "a loader of its own"), (arrays, "data that is not")):
        assert reason in Loader(dataset).explain()
        same_under_both(lambda cls, dataset=dataset: list(cls(dataset, 5)))


def test_every_picture_that_imagefolder_opens_gives_pillows_pixels(v1, loader_class):
    dataset = stock.dataset("ImageFolder", v1.ToTensor())
    picture = Image.fromarray(made.photograph(12, 10))
    deep = Image.fromarray(np.arange(120, dtype=np.uint16).reshape(12, 10) * 5)
    sideways = Image.Exif()
    sideways[0x0112] = 6
    saved = [
        *[(picture.convert(mode), "PNG", {}) for mode in ("1", "L", "LA", "P", "RGBA")],
        *[(picture.convert(mode), "JPEG", {"exif": sideways}) for mode in ("L", "RGB", "CMYK")],
        *[(picture, kind, {}) for kind in ("GIF", "PPM", "BMP", "WEBP", "TIFF")],
        *[(deep, kind, {}) for kind in ("PNG", "TIFF")],
        (picture.convert("L"), "PPM", {}),
        (picture, "TIFF", {"save_all": True, "append_images": [picture.rotate(180)]}),
    ]
    for (path, _), (image, kind, options) in zip(dataset.samples, saved, strict=False):
        image.save(path, kind, **options)
    same_under_both(lambda cls: list(cls(dataset, 5)), loader_class, 1e-6 if loader_class is Loader else 0.05)


def test_cut_pictures_are_filled_if_pillow_is_told_to(v1, monkeypatch):
    dataset = stock.dataset("ImageFolder", v1.Compose([v1.CenterCrop(200), v1.ToTensor()]))
    Image.fromarray(made.photograph(200, 200)).save(stream := io.BytesIO(), "JPEG")
    Path(dataset.samples[3][0]).write_bytes(stream.getvalue()[:-900])
    for cls in (DataLoader, Loader):
        with pytest.raises(Exception, match="truncated"):
            list(cls(dataset, 5))
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    same_under_both(lambda cls: list(cls(dataset, 5)))


@pytest.mark.parametrize("name", ["CIFAR10", "ImageFolder"])
@pytest.mark.parametrize("workers", [0, 2])
def test_the_users_code_is_given_the_same(name, workers, v1, steps):
    def described(samples):
        return [[isinstance(image, Image.Image), type(label) is int] for image, label in samples]

    rotated = v1.Compose([v1.Lambda(lambda picture: picture.rotate(20)), *steps.transforms])
    for transform, collate in [(rotated, None), (None, described), (v1.CenterCrop(5), described), (steps, described)]:
        dataset = stock.dataset(name, transform)
        same_under_both(lambda cls, x=dataset, y=collate: list(cls(x, 9, num_workers=workers, collate_fn=y)))
    assert is_fast(dataset, collate_fn=lambda samples: default_collate(samples))
    same_under_both(lambda cls: list(cls(dataset, None)))


def test_a_dataset_that_was_taken_over_is_unchanged_and_is_not_kept_alive(steps):
    dataset = stock.dataset("ImageFolder", steps)
    before = pickle.dumps(dataset)
    list(Loader(dataset, 5))
    assert pickle.dumps(dataset) == before
    alive = weakref.ref(dataset)
    del dataset
    gc.collect()
    assert alive() is None


NUMBERS = TensorDataset(torch.arange(50), torch.arange(50))


def test_two_loaders_differ_and_manual_seed_repeats_them(v1):
    jittered = stock.dataset("MNIST", v1.Compose([v1.RandomRotation(90), v1.ToTensor()]))

    def script(cls):
        def run():
            torch.manual_seed(3)
            shuffled = [next(iter(cls(NUMBERS, 50, True)))[0] for _ in range(2)]
            return shuffled + [next(iter(cls(jittered, 9)))[0] for _ in range(2)]

        first, second = run(), run()
        return [first[0].equal(first[1]), first[2].equal(first[3]), *map(torch.equal, first, second)]

    assert same_under_both(script) == [False, False, True, True, True, True]


def test_a_script_that_keeps_its_distributed_sampler_may_begin_at_any_epoch():
    def script(cls):
        loader = cls(NUMBERS, 8, sampler=DistributedSampler(NUMBERS, 3, 1))
        return [loader.sampler.set_epoch(epoch) or list(loader) for epoch in (4, 5, 5)]

    same_under_both(script)


def test_a_weighted_sampler_over_a_fold_is_followed(steps):
    fold = Subset(stock.dataset("CIFAR10", steps), np.arange(3, 20))

    def script(cls):
        sampler = WeightedRandomSampler(torch.arange(17.0), 30, generator=torch.Generator().manual_seed(0))
        return [list(cls(fold, 8, sampler=sampler, drop_last=True)) for _ in range(2)]

    same_under_both(script)


@pytest.mark.parametrize("batches", [1, None])
def test_a_dropped_loader_ends_its_workers_at_once(batches):
    def script(cls):
        others = set(multiprocessing.active_children())
        loader = cls(list(range(40)), 4, True, num_workers=2, persistent_workers=True)
        list(itertools.islice(loader, batches))
        running = len(set(multiprocessing.active_children()) - others)
        del loader
        return running, len(set(multiprocessing.active_children()) - others)

    gc.disable()
    try:
        assert same_under_both(script) == (2, 0)
    finally:
        gc.enable()
