"""open_dataset of a custom dataset gives the batches that DataLoader gives with the transform inside the class."""

import collections
import io
import os
import random
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils.data import ConcatDataset, DataLoader, Dataset, StackDataset, Subset, get_worker_info

import made
from emnist_io import DataError, DataWarning, Loader, convert, open_dataset
from emnist_io import transforms as T

COUNT = 10
Pair = collections.namedtuple("Pair", "image label")


class Samples(Dataset):
    def __init__(self, make, count=COUNT):
        self.make = make
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make(index)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """For each kind of size, PNGs and their masks."""
    folder = tmp_path_factory.mktemp("custom")
    found = {}
    for name, size in {"small": (24, 24), "several": (24, 30), "large": (130, 150)}.items():
        for index in range(COUNT):
            pixels = made.photograph(size[0] + index % 3 * (name != "small"), size[1], index)
            Image.fromarray(pixels).save(folder / f"{name}{index}.png")
            (folder / f"{name}{index}.mask.png").write_bytes(made.palette_png(pixels[..., 0] // 64))
        found[name] = [str(folder / f"{name}{index}.png") for index in range(COUNT)]
    return found


def opened(path):
    return Image.open(path).convert("RGB")


def mask_of(path):
    return path.replace(".png", ".mask.png")


def as_tensor(path):
    return torch.from_numpy(np.array(opened(path))).permute(2, 0, 1)


def assert_equal(found, expected):
    """In containers too. A resize of tensors may round the other way."""
    assert type(found) is type(expected)
    if isinstance(expected, collections.abc.Mapping):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list | tuple):
        for one, other in zip(found, expected, strict=True):
            assert_equal(one, other)
    elif isinstance(expected, torch.Tensor | np.ndarray):
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-5)
    else:
        assert found == expected


# What the class returns, what it gave its transform, and the steps that such an image needs first.
FORMS = {
    "path": (str, opened, []),
    "Path": (Path, opened, []),
    "bytes": (lambda path: Path(path).read_bytes(), opened, []),
    "PIL": (opened, opened, []),
    "unloaded PIL": (Image.open, Image.open, []),
    "palette": (lambda path: Image.open(mask_of(path)),) * 2 + ([],),
    "array": (lambda path: np.array(opened(path)),) * 2 + (["ToPILImage"],),
    "gray array": (lambda path: np.array(opened(path))[::-1, :, 0].copy(),) * 2 + (["ToPILImage"],),
    "tensor": (as_tensor, as_tensor, ["ToPILImage"]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("size", ["small", "several", "large"])
def test_every_form_of_image_gives_the_same_batches_in_every_epoch(v1, paths, form, size):
    returned, given, first = FORMS[form]
    first = [getattr(v1, name)() for name in first]
    steps = v1.Compose([*first, v1.Resize(20), v1.CenterCrop(16), v1.ToTensor(), v1.Normalize(0.5, 0.2)])
    files = paths[size]
    expected = list(DataLoader(Samples(lambda i: (steps(given(files[i])), i)), 4))
    data = open_dataset(Samples(lambda i: (returned(files[i]), i)), transform=steps)
    for loader in (Loader(data, 4), Loader(data, 4), DataLoader(data, 4)):
        assert_equal(list(loader), expected)
    assert_equal(data[3], (expected[0][0][3], 3))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.float64])
@pytest.mark.parametrize("channels", [(), (1,), (3,), (5,)])
def test_arrays_and_tensors_keep_the_types_that_torchvision_gives(v1, dtype, channels):
    arrays = np.random.randint(0, 200, (COUNT, 9, 8, *channels)).astype(dtype)
    tensors = torch.from_numpy(arrays.reshape(COUNT, 9, 8, -1)).permute(0, 3, 1, 2)
    flip = v1.RandomHorizontalFlip(1)
    for images, steps in [(arrays, v1.Compose([v1.ToTensor(), flip])), (tensors, flip), (tensors, None)]:
        expected = DataLoader([(steps or torch.clone)(image) for image in images], 4)
        assert_equal(list(Loader(open_dataset(Samples(images.__getitem__), transform=steps), 4)), list(expected))


@pytest.mark.parametrize("form", ["PIL", "array", "tensor", "path"])
def test_custom_code_gets_what_it_got_inside_the_class(paths, form):
    returned, given, _ = FORMS[form]

    def describe(image):
        return f"{type(image).__name__} {np.shape(image)} {np.asarray(image).sum()}"

    data = open_dataset(Samples(lambda i: (returned(paths["large"][i]),)), transform=describe)
    assert next(iter(Loader(data, COUNT))) == [tuple(describe(given(path)) for path in paths["large"])]


LAYOUTS = {
    "bare": (lambda image, i: image, {}),
    "list": (lambda image, i: [image, i / 2, f"text {i}"], {}),
    "named": (Pair, {}),
    "second": (lambda image, i: (f"id {i}", image, np.float32(i), torch.ones(4) * i), {"images": 1}),
    "nested": (lambda image, i: (image, {"tags": [i, 2], "name": "a"}, (i, "b"), True), {}),
    "dict": (lambda image, i: {"name": f"{i}", "image": image, "label": np.uint8(i), 7: i, "mask": 0.5}, {}),
    "ordered": (lambda image, i: collections.OrderedDict(y=i, x=image, image="a word"), {"images": "x"}),
    "mapping": (lambda image, i: collections.UserDict(image=image, label=[i, i]), {}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("workers", [0, 2])
def test_all_other_values_keep_their_place_and_type(v1, paths, layout, workers):
    make, options = LAYOUTS[layout]
    steps = v1.Compose([v1.CenterCrop(8), v1.ToTensor()])
    stock = Samples(lambda i: make(steps(opened(paths["several"][i])), i))
    data = open_dataset(Samples(lambda i: make(paths["several"][i], i)), transform=steps, **options)
    for kind in (Loader, DataLoader):
        assert_equal(list(kind(data, 4, num_workers=workers)), list(DataLoader(stock, 4)))
    assert_equal(list(Loader(data, 4, collate_fn=list)), list(DataLoader(stock, 4, collate_fn=list)))


@pytest.mark.parametrize("workers", [0, 2])
def test_getitem_is_called_once_for_each_sample_where_and_when_dataloader_would(paths, workers):
    calls = []

    def make(index):
        calls.append(index)
        place = get_worker_info().id if get_worker_info() else threading.current_thread().name
        return paths["small"][index], place, random.random(), torch.rand(())

    def epochs(data, kind):
        calls.clear()
        loader = kind(data, 3, True, num_workers=workers)
        return [(batch[1:], list(calls)) for _ in range(2) for batch in loader]

    torch.manual_seed(1), random.seed(1)
    found = epochs(open_dataset(Samples(make), transform=T.Resize(8)), Loader)
    torch.manual_seed(1), random.seed(1)
    assert_equal(found, epochs(Samples(make), DataLoader))


def test_paths_are_decoded_once_even_in_workers_and_a_new_path_is_followed(paths):
    files = list(paths["large"])
    inner = Samples(lambda i: (files[i], mask_of(files[i])))
    loader = Loader(open_dataset(inner, masks=1, transform=T.Resize((8, 8))), COUNT, num_workers=1, processes=True)
    ((images, masks),) = loader
    decoded = loader.stats()["decoded_bytes"]
    assert_equal(list(loader), [[images, masks]])
    assert (loader.stats()["cached_samples"], loader.stats()["decoded_bytes"]) == (COUNT, decoded)
    files.reverse()
    assert_equal(list(loader), [[images.flip(0), masks.flip(0)]])


def test_the_datasets_length_and_attributes_are_followed(paths):
    inner = Samples(lambda i: (paths["small"][i], i), 4)
    loader = Loader(data := open_dataset(inner, target_transform=float), 99)
    assert next(iter(loader))[1].tolist() == [0.0, 1.0, 2.0, 3.0]
    data.count = 6
    assert inner.count == data.count == len(next(iter(loader))[0]) == 6


@pytest.mark.parametrize("form", ["path", "PIL", "array", "tensor"])
@pytest.mark.parametrize("mask_form", [str, Image.open, lambda path: np.array(Image.open(path), np.int64)])
@pytest.mark.parametrize("size", ["small", "large"])
def test_masks_move_with_their_images_as_under_v2(v2, paths, form, mask_form, size):
    from torchvision import tv_tensors

    returned, given, _ = FORMS[form]
    files = paths[size]
    steps = v2.Compose([v2.ToImage(), v2.CenterCrop(20), v2.RandomVerticalFlip(1), v2.ToDtype(torch.float32, True)])

    def stock(i):
        mask = mask_form(mask_of(files[i]))
        mask = torch.from_numpy(np.array(Image.open(mask) if isinstance(mask, str) else mask))
        return steps(given(files[i]), tv_tensors.Mask(mask))

    data = open_dataset(Samples(lambda i: (returned(files[i]), mask_form(mask_of(files[i])))), masks=1, transform=steps)
    for _ in range(2):
        assert_equal(list(Loader(data, 4)), list(DataLoader(Samples(stock), 4)))


@pytest.mark.parametrize("form", ["path", "PIL", "array"])
@pytest.mark.parametrize("size", ["several", "large"])
def test_random_transforms_views_pad_dali_and_resume_give_what_the_files_give(paths, form, size, loader_class):
    files = paths[size]
    inner = Samples(lambda i: (FORMS[form][0](files[i]), i))
    crop = T.Compose([T.RandomCrop(16), T.RandomHorizontalFlip(), T.ToTensor()])
    for steps, pad in [(crop, None), (T.Views([crop, T.RandomResizedCrop(8)]), None), (T.Resize(12), 0.5)]:
        expected = list(Loader(open_dataset(files, labels=range(COUNT), transform=steps), 4, True, seed=1, pad=pad))
        first, resumed = (loader_class(open_dataset(inner, transform=steps), 4, True, seed=1, pad=pad) for _ in "12")
        batch = next(iter(first))
        resumed.load_state_dict(first.state_dict())
        assert_equal([batch, *resumed], expected)
        assert steps is not crop or loader_class is Loader or "in DALI" in first.explain()


def test_it_works_in_torchs_own_datasets_and_with_other_fields(paths):
    data = open_dataset(Samples(lambda i: (paths["small"][i], i)), dtype=torch.uint8)
    images = torch.stack([as_tensor(path) for path in paths["small"]])
    both = ConcatDataset([Subset(data, [4, 2]), data.with_transform(T.PILToTensor())])
    assert_equal(next(iter(Loader(both, 4))), [images[[4, 2, 0, 1]], torch.tensor([4, 2, 0, 1])])
    assert_equal(next(iter(Loader(StackDataset(data, data), 2)))[1], [images[:2], torch.arange(2)])
    fields = {"pixel_values": "image", "labels": "label", "row": "__index__", "size": "__size__"}
    batch = next(iter(Loader(open_dataset(data.dataset, fields=fields, transform=T.CenterCrop((5, 6))), 2)))
    assert [batch[key].tolist() for key in list(fields)[1:]] == [[0, 1], [0, 1], [[5, 6]] * 2]
    written = open_dataset(convert(data.with_transform(T.RandomCrop(3)), "a.h5"), dtype=torch.uint8)
    assert_equal(written[:], (images, torch.arange(COUNT)))


def test_mode_and_exif_do_what_the_class_did(paths):
    exif = Image.Exif()
    exif[0x0112] = 6
    opened(paths["several"][0]).convert("L").save("turned.png", exif=exif)
    expected = torch.from_numpy(np.array(ImageOps.exif_transpose(opened("turned.png")))).permute(2, 0, 1)
    assert torch.equal(open_dataset([("turned.png",)], mode="RGB", exif=True, dtype=torch.uint8)[0][0], expected)
    mixed = [(opened(paths["small"][0]),), (Image.open(mask_of(paths["small"][0])),)]
    assert open_dataset(mixed, mode="RGB")[:][0].shape == (2, 3, 24, 24)
    with pytest.raises(DataError, match='Sample 1: .* mode="RGB"'):
        open_dataset(mixed)[:]


def test_a_function_of_the_whole_sample_gets_the_values_as_they_were_returned(paths):
    def mirrored(small, large):
        return ImageOps.mirror(small), ImageOps.mirror(large)

    pairs = Samples(lambda i: (opened(paths["small"][i]), opened(paths["large"][0])))
    with pytest.raises(ValueError, match="without the sample's value at 1.*transforms="):
        open_dataset(pairs, transform=T.RandomHorizontalFlip())
    small, large = next(iter(Loader(open_dataset(pairs, transforms=mirrored, dtype=torch.uint8), 2)))
    assert torch.equal(small[1], as_tensor(paths["small"][1]).flip(-1))
    assert torch.equal(large[1], as_tensor(paths["large"][0]).flip(-1))


def test_boxes_are_refused_even_if_the_first_sample_has_none_unless_they_are_declared_apart(paths):
    inner = Samples(lambda i: (paths["small"][i], {"boxes": [[1, 2, 3, 4]] * min(i, 1)}))
    flip = T.RandomHorizontalFlip()
    with pytest.raises(ValueError, match="value at 1.*moves_pixels = False"):
        list(Loader(open_dataset(inner, transform=flip), 2, collate_fn=list))
    flip.moves_pixels = False
    assert len(list(Loader(open_dataset(inner, transform=flip), 2, collate_fn=list))) == 5


PIXELS = np.zeros((6, 6, 3), np.uint8)


@pytest.mark.parametrize(
    ("usual", "odd", "words"),
    [
        ((PIXELS, 0), (PIXELS / 255, 0), "Sample 3: its image is an array of float64, but .* uint8.*transform="),
        ((PIXELS, 0), (PIXELS[..., 0], 0), 'Sample 3: .*mode="RGB"'),
        ((PIXELS, 0), (PIXELS,), "Sample 3: it has 1 values, but sample 0 has 2"),
        ((PIXELS, 0), None, "Sample 3: it has one value"),
        ((PIXELS, 0), (None, 0), "Sample 3: its image is a value of the type NoneType"),
        ({"image": PIXELS}, {"img": PIXELS}, r"Sample 3: it has the keys \['img'\]"),
        (("a.png", 0), ("gone.png", 0), "gone.png, sample 3: there is no such file.*images="),
        (("a.png", 0), (PIXELS, 0), "Sample 3: its image is an array"),
        ((PIXELS, 0), (np.zeros((7, 6, 3), np.uint8), 0), "sample 3: the image has shape"),
    ],
)
def test_a_sample_that_does_not_fit_is_named(usual, odd, words):
    Path("a.png").write_bytes(made.png(PIXELS))
    with pytest.raises(DataError, match=words):
        list(Loader(open_dataset(Samples(lambda i: odd if i == 3 else usual, 100)), 4))


@pytest.mark.parametrize(
    ("sample", "options", "words"),
    [
        ({"x": PIXELS, "y": 1}, {}, "nothing at 'image'. Pass images='x'"),
        ((1, PIXELS), {}, "at 0 is .* not an image. Pass images=1"),
        ((1, 2), {}, "Return a PIL image"),
        ((PIXELS, 1), {"masks": 1}, "not an image"),
        ((PIXELS, PIXELS[:3, :, 0]), {"masks": 1}, r"its mask is \(3, 6\)"),
        ((np.zeros((3, 9, 9), np.uint8), 1), {}, "torch.from_numpy"),
    ],
)
def test_a_layout_that_does_not_fit_says_what_to_pass(sample, options, words):
    with pytest.raises(DataError, match=f"Sample 0: .*{words}"):
        open_dataset(Samples(lambda i: sample), **options)[0]


def test_nothing_is_scaled_or_normalized_twice(tv):
    inner = Samples(lambda i: (inner.transform(PIXELS), i))
    inner.transform = tv.Compose([tv.ToTensor(), tv.Normalize([0.5], [0.2])])
    for steps in (inner.transform, T.Normalize(0.5, 0.2)):
        with pytest.raises(DataError, match="seems to apply its attribute 'transform' still"):
            open_dataset(inner, transform=steps)
    with pytest.raises(DataError, match="tensor of floats, but ToTensor"):
        open_dataset(Samples(inner.__getitem__), transform=T.Compose([T.ToTensor(), T.Normalize(0.5, 0.2)]))
    assert_equal(list(Loader(open_dataset(inner), 4)), list(DataLoader(inner, 4)))


@pytest.mark.parametrize("returned", [str, lambda path: Path(path).read_bytes(), Image.open])
@pytest.mark.parametrize("workers", [0, 1])
def test_corrupt_images_are_skipped(paths, returned, workers):
    files = list(paths["large"])
    Path("cut.png").write_bytes(Path(files[5]).read_bytes()[:2000])
    files[5] = "cut.png"
    data = open_dataset(Samples(lambda i: (returned(files[i]), i)), transform=T.Resize((8, 8)), mode="RGB")
    with pytest.warns(DataWarning, match="[Ss]ample 5"):
        assert made.labels_of(Loader(data, 4, errors="skip", num_workers=workers)) == [[0, 1, 2, 3], [4, 6, 7], [8, 9]]


def test_a_batch_of_large_decoded_images_is_never_held_whole():
    data = open_dataset(Samples(lambda i: np.ones((1000, 1000, 3), np.uint8), 48), transform=T.Resize(8))
    data[0]
    tracemalloc.start()
    assert data[:].shape == (48, 3, 8, 8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 << 20  # of 144 MB


def test_explain_shows_the_edit_with_the_attributes_name(v1, paths):
    inner = Samples(lambda i: (paths["small"][i], i))
    inner.augment = v1.Compose([v1.RandomCrop(8), v1.ToTensor()])
    assert "open_dataset(dataset, transform=dataset.augment)" in Loader(Subset(inner, [0])).explain()
    text = Loader(open_dataset(inner, transform=inner.augment)).explain()
    assert "by Samples.__getitem__, as a path" in text and "RandomCrop((8, 8)): whole batches" in text


@pytest.mark.parametrize("form", ["path", "array", "PIL"])
@pytest.mark.parametrize("ending", ["bytes", "floats", "tensor", "channels first"])
def test_albumentations_gives_exactly_what_it_returns(A, paths, form, ending):
    ends = {
        "bytes": [],
        "floats": [A.Normalize()],
        "tensor": [A.Normalize(), A.ToTensorV2()],
        "channels first": [A.Lambda(image=lambda image, **_: image.transpose(2, 0, 1).copy())],
    }
    ours, theirs = (A.Compose([A.RandomCrop(20, 20), A.HorizontalFlip(), *ends[ending]], seed=3) for _ in range(2))
    files = paths["large"]

    def stock(i):
        result = theirs(image=np.array(opened(files[i])), mask=np.array(Image.open(mask_of(files[i]))))
        return result["image"], result["mask"]

    data = open_dataset(Samples(lambda i: (FORMS[form][0](files[i]), mask_of(files[i]))), masks=1, transform=ours)
    for _ in range(2):
        assert_equal(list(Loader(data, 4)), list(DataLoader(Samples(stock), 4)))


@pytest.fixture
def hugging_face(paths):
    made.require_module("datasets")
    os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_OFFLINE"] = "1"
    import datasets

    files = paths["several"]
    exif = Image.Exif()
    exif[0x0112] = 8
    opened(files[1]).save(turned := io.BytesIO(), "JPEG", exif=exif)
    images = [{"path": path, "bytes": None} for path in files]
    images[1] = {"path": None, "bytes": turned.getvalue()}
    features = datasets.Features(img=datasets.Image(), label=datasets.ClassLabel(names=["even", "odd"]))
    return datasets.Dataset.from_dict({"img": images, "label": [0, 1] * 5}, features)


def test_a_dataset_of_hugging_faces_is_decoded_by_us_as_it_would_be_by_them(v1, hugging_face, monkeypatch):
    steps = v1.Compose([v1.Resize((8, 8)), v1.ToTensor()])
    expected = list(DataLoader([sample | {"img": steps(sample["img"])} for sample in hugging_face], 4))
    monkeypatch.setattr("datasets.Image.decode_example", None)
    loader = Loader(data := open_dataset(hugging_face, transform=steps), 4)
    assert_equal([list(loader), list(loader)], [expected, expected])
    assert loader.stats()["cached_samples"] == COUNT and data.features["label"].names == ["even", "odd"]
    assert open_dataset(convert(data, "shards", format="tar")).classes == ["even", "odd"]


def test_it_goes_into_hugging_faces_trainer(hugging_face):
    made.require_module("transformers")
    import transformers

    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic")
    model = transformers.ResNetForImageClassification(config)
    seen = []
    model.register_forward_pre_hook(lambda _, __, given: seen.append(given["pixel_values"].shape), with_kwargs=True)
    data = open_dataset(hugging_face, fields={"pixel_values": "image", "labels": "label"}, transform=T.RandomCrop(16))
    arguments = transformers.TrainingArguments(
        "out", num_train_epochs=1, use_cpu=True, report_to=[], save_strategy="no", disable_tqdm=True
    )
    arguments.per_device_train_batch_size = 5
    assert transformers.Trainer(model, arguments, train_dataset=data).train().training_loss > 0
    assert seen == [(5, 3, 16, 16)] * 2


@pytest.mark.parametrize("after", [lambda image: image.transpose(2, 0, 1), T.ToTensor()])
def test_code_after_albumentations_gets_exactly_what_that_returns(after):
    import albumentations as A

    pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    Image.fromarray(pixels).save("a.png")
    augment = A.Compose([A.Normalize()])
    data = open_dataset([("a.png", 0)] * 2, transform=T.Compose([augment, after]))
    images, _ = next(iter(Loader(data, 2)))
    assert np.array_equal(images[0], augment(image=pixels)["image"].transpose(2, 0, 1))
    with pytest.raises(DataError, match="Albumentations itself"):
        open_dataset([(images[0], 0)], transform=augment)


def test_a_file_that_the_class_opens_on_first_use_is_opened_by_each_worker():
    class Lazy(Samples):
        opened_by = None

        def __getitem__(self, index):
            if self.opened_by is None:
                self.opened_by = os.getpid()
            return np.zeros((4, 4), np.uint8), self.opened_by == os.getpid()

    data = open_dataset(Subset(Lazy(None), range(4)), transform=T.ToTensor())
    assert all(is_own.all() for _, is_own in Loader(data, 2, num_workers=2))
