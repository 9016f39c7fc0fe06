"""Settings of torch's, files that change and odd images, none of which may give wrong values."""

import errno
import io
import os
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
import torch

import made
from emnist_io import DataError, DataWarning, FrameDataset, Loader, apply, convert, load, open_dataset, per_frame, save
from emnist_io import transforms as T
from emnist_io.table import field, spooled

IMAGES, LABELS = made.glyphs(40, 8)


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def tour(folder):
    """A little of everything."""
    field.numpy_dtype.cache_clear()
    os.mkdir(folder)
    path = made.h5(f"{folder}/a.h5", images=IMAGES, labels=LABELS, masks=IMAGES // 99, age=LABELS / 2)
    moves = [T.RandomAffine(10), T.Resize(6), made.clone, T.ColorJitter(0.2, 0.2)]
    steps = T.Compose([*moves, T.ToDtype(torch.float32, True), T.Normalize(0.1, 0.3), T.RandomErasing(1)])
    fields = ("image", "label", "mask", "age")
    plain, changed = open_dataset(path, fields=fields), open_dataset(path, fields=fields, transform=steps)
    photographs = open_dataset(made.photographs(4, name=f"{folder}/photos"), transform=T.RandomResizedCrop(16))
    found = [plain[3], plain[2:5], plain[[]], plain.targets]
    found += [list(Loader(data, 16, True, seed=1, num_workers=0)) for data in (plain, changed, photographs)]
    found.append(open_dataset(convert(plain, f"{folder}/small.h5", resize=4))[:])
    functions = {"half": per_frame(lambda frame: float(frame.max()) / 3), "sum": per_frame(lambda x: x, reduce="mean")}
    found.append(apply(FrameDataset(path, "images"), functions))
    save(found[1], f"{folder}/saved")
    return [*found, load(f"{folder}/saved")]


@pytest.mark.parametrize("default", [lambda: torch.device("meta"), lambda: default_dtype(torch.float64)])
def test_nothing_depends_on_torchs_default_device_or_dtype(default):
    expected = tour("plain")
    with default():
        found = tour("other")
    made.assert_same(found, expected)


def pictures(images, name="data"):
    return made.folder({f"{'ab'[n // 20]}/{n:02}.png": made.png(image) for n, image in enumerate(images)}, name)


@pytest.mark.parametrize("how", ["written", "copied with its time", "moved"])
def test_cached_pictures_are_never_mixed_with_rewritten_ones(how):
    pictures(255 - IMAGES, "other")
    data = open_dataset(pictures(IMAGES), dtype=torch.uint8)
    data[:20]
    if how == "written":
        pictures(255 - IMAGES)
    else:
        shutil.copytree(
            "other", "data", dirs_exist_ok=True, copy_function=os.replace if how == "moved" else shutil.copy2
        )
    for rows in (slice(20), slice(None)):
        with pytest.raises(DataError, match="changed after it was opened"):
            data[rows]


def test_chmod_and_a_date_in_the_future_do_no_harm():
    os.utime(f"{pictures(IMAGES)}/b/30.png", (2**32, 2**32))
    data = open_dataset("data", dtype=torch.uint8)
    data[:20]
    for name in ("a/03", "b/30", "b/31"):
        os.chmod(f"data/{name}.png", 0o600)
    assert np.array_equal(data[:][0][:, 0], IMAGES)


def test_an_imagefolder_gives_rewritten_pictures_as_torchvision_does(v1):
    from benchmarks import reference

    loader = Loader(reference.torchvision().datasets.ImageFolder(pictures(IMAGES), v1.PILToTensor()), 40)
    for images in (IMAGES, 255 - IMAGES):
        pictures(images)
        assert np.array_equal(next(iter(loader))[0][:, 0], images)


@pytest.mark.parametrize("first", [[], [made.clone], [T.RandomHorizontalFlip()]])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_picture_that_a_step_would_blow_up_is_refused_by_name_or_skipped(first, workers):
    strip = made.png(np.zeros((1, 60_000), np.uint8))
    made.folder({"a/05.png": strip, "a/07.png": strip}, pictures(IMAGES[:10]))
    data = open_dataset("data", transform=T.Compose([*first, T.Resize(256), T.CenterCrop(224)]))
    with pytest.raises(DataError, match="05.png.*256 x 15,360,000.*limit"):
        data[5]
    with pytest.warns(DataWarning, match="0[57].png"):
        assert [len(labels) for _, labels in Loader(data, 4, errors="skip", num_workers=workers)] == [4, 2, 2]


def test_a_full_disk_under_a_scratch_copy_names_the_file_and_the_remedy(monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spooled, "_scratch_file", Full)
    with pytest.raises(DataError, match="a.csv.*No space.*EMNIST_IO_CACHE_DIR"):
        open_dataset(made.kaggle_csv("a.csv", IMAGES, LABELS), cache="none")


def test_explain_shows_escape_codes_as_text():
    data = open_dataset(made.h5("a.h5", **{"\x1b[2Jage": LABELS}), fields="\x1b[2Jage")
    assert "\x1b" not in (text := Loader(data).explain()) and "[2Jage" in text
