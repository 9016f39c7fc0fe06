"""Images of any size, mode and encoding."""

import io
import json
import pickle
import struct
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps
from torch.utils.data import ConcatDataset, DataLoader, Subset

import made
from emnist_io import DataError, Loader, convert, open_dataset
from emnist_io import transforms as T
from emnist_io.cli import main
from emnist_io.codecs import image as codec

TRAINING = T.Compose([T.RandomResizedCrop(24), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(0.4, 0.2)])
MIDDLE = T.Compose([T.Resize(32), T.CenterCrop(24), T.PILToTensor()])
BOTH = ("image", "mask")


def saved(picture, format, **options):
    picture.save(stream := io.BytesIO(), format, **options)
    return stream.getvalue()


def by_pillow(data, mode="RGB"):
    return torch.tensor(np.atleast_3d(Image.open(io.BytesIO(data)).convert(mode))).permute(2, 0, 1)


def odd_pictures():
    def picture(n):
        return Image.fromarray(made.photograph(40 + n, 60 - n, n))

    see_through = picture(5)
    see_through.putalpha(picture(5).convert("L"))
    return {
        **{f"{n}.{x.lower()}": saved(picture(n), x) for n, x in enumerate(("JPEG", "PNG", "WEBP", "BMP", "TIFF"))},
        "5.png": saved(see_through, "PNG"),
        "6.jpg": saved(picture(6).convert("CMYK"), "JPEG"),
        "7.jpg": saved(picture(7).convert("L"), "JPEG", progressive=True),
        "8.png": saved(picture(8).convert("P"), "PNG", transparency=3),
        "9.bmp": saved(picture(9).convert("1"), "BMP"),
        "a.tif": saved(picture(10).convert("P"), "TIFF", compression="tiff_lzw"),
        "b.png": saved(see_through.convert("LA"), "PNG"),
    }


ODD = odd_pictures()


def stored_as(way, files):
    if way == "hdf5":
        with h5py.File("a.h5", "w") as file:
            array = file.create_dataset("images", (len(files),), h5py.vlen_dtype(np.uint8))
            for n, data in enumerate(files.values()):
                array[n] = np.frombuffer(data, np.uint8)
        return "a.h5"
    if way == "parquet":
        pd.DataFrame({"image": [{"bytes": x} for x in files.values()]}).to_parquet("a.parquet", row_group_size=5)
        return "a.parquet"
    return made.folder(files) if way == "folder" else made.tar(f"a.{way}", files.items())


every_way = pytest.mark.parametrize("way", ["folder", "tar", "tgz", "hdf5", "parquet"])


@every_way
@pytest.mark.parametrize("mode", [None, "RGB", "L", "RGBA"])
def test_every_encoding_and_mode_gives_what_pillow_gives(way, mode):
    data = pickle.loads(pickle.dumps(open_dataset(stored_as(way, ODD), mode=mode, dtype=torch.uint8, labels="none")))
    for n, stored in enumerate(ODD.values()):
        made.assert_same(data[n][0], by_pillow(stored, mode or "RGB"))
    batch = next(iter(Loader(data.with_transform(MIDDLE), 12)))[0]
    assert batch.shape == (12, len(mode or "RGB"), 24, 24)


@every_way
def test_without_one_size_stacking_names_two_files_and_the_remedy(way):
    data = open_dataset(stored_as(way, ODD), labels="none")
    for loader in (Loader, DataLoader):
        with pytest.raises(DataError, match=r"(1.png|row 1).*41, 59.*(0.jpeg|row 0).*Resize"):
            next(iter(loader(data, 2)))
        assert [image.shape[1] for image, _ in next(iter(loader(data, 2, collate_fn=list)))] == [40, 41]


def test_cmyk_alone_is_not_inverted():
    files = {"0.jpg": saved(Image.new("RGB", (8, 8), (200, 30, 30)).convert("CMYK"), "JPEG")}
    assert open_dataset(made.folder(files), dtype=torch.uint8, labels="none")[0][0][:, 0, 0].tolist() == [200, 30, 30]


def alike_but(odd, side=16):
    """40 images, of which opening does not look at the second."""
    usual = made.photograph(side, side)
    return made.folder({f"{n:02}.png": made.png(odd if n == 1 else usual) for n in range(40)})


@pytest.mark.parametrize("cache", ["auto", "none", "host"])
@pytest.mark.parametrize("side", [16, 120])
def test_an_odd_picture_that_opening_missed_just_works(cache, side):
    odd = made.photograph(20, 30)[..., 0]
    data = open_dataset(alike_but(odd, side), cache=cache, dtype=torch.uint8, labels="none")
    assert np.array_equal(data[1][0], [odd] * 3) and main(["verify", "data"]) == 0
    with pytest.raises(DataError, match="01.png.*00.png"):
        list(Loader(data, 8))
    for whole in (resized := data.with_transform(MIDDLE), ConcatDataset([Subset(resized, range(9)), resized])):
        images = next(iter(Loader(whole, 8)))[0]
        assert (images[1].float() - MIDDLE(by_pillow(made.png(odd)))).abs().max() <= 1
        assert torch.equal(images[0], resized[0][0])
    assert open_dataset(convert(data, "out", format="tar"), labels="none")[1][0].shape == (3, 20, 30)


def test_colors_or_depth_are_not_dropped_unasked():
    made.folder({f"{n:02}.png": made.png(made.photograph(8, 8)[..., slice(3) if n == 1 else 0]) for n in range(40)})
    with pytest.raises(DataError, match='01.png.*3 channels.*mode="RGB"'):
        open_dataset("data", labels="none")[:]
    assert open_dataset("data", mode="RGB", labels="none")[:][0].shape == (40, 3, 8, 8)
    deep = made.folder({"0.png": ODD["1.png"], "1.png": made.png(np.full((8, 8), 300, np.uint16))}, "deep")
    with pytest.raises(DataError, match="different scales"):
        open_dataset(deep)
    with pytest.raises(ValueError, match="mode= is for image files"):
        open_dataset(np.zeros((2, 8, 8), np.uint8), mode="RGB")


def tagged(pixels, orientation, format="JPEG"):
    (tags := Image.Exif())[0x0112] = orientation
    return saved(Image.fromarray(pixels), format, exif=tags)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("transpose", [False, True])
def test_exif_is_off_by_default_and_turns_masks_too(format, transpose, capsys):
    pixels = made.photograph(20, 30)
    files = {f"{n}.{format}": tagged(pixels, n, format) for n in range(1, 9)}
    made.folder(files | {f"{n}.mask.png": made.png(pixels[..., 0]) for n in range(1, 9)})
    assert open_dataset("data", labels="none")[:][0].shape == (8, 3, 20, 30)
    data = open_dataset("data", exif=True, fields=BOTH, dtype=torch.uint8, transpose=transpose)
    for n, stored in enumerate(files.values()):
        upright = [
            np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(x)))) for x in (stored, tagged(pixels, n + 1, "PNG"))
        ]
        image, mask = (each.mT if transpose else each for each in data[n])
        assert np.array_equal(image.permute(1, 2, 0), upright[0]) and np.array_equal(mask, upright[1][..., 0])
    assert main(["inspect", "data"]) == 0 and "7 with an EXIF orientation" in capsys.readouterr().out


def test_inspect_says_that_it_samples_sizes_and_modes(capsys):
    assert main(["inspect", made.folder(ODD)]) == 0 and "sampled 12 of 12: 11 sizes" in capsys.readouterr().out
    assert main(["inspect", "data", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["pictures"]["modes"]["CMYK jpeg"] == 1


@pytest.fixture
def decodes(monkeypatch):
    """The shape of each image that is decoded."""
    seen, decode = [], codec.decode
    monkeypatch.setattr(codec, "decode", lambda *a, **k: seen.append((found := decode(*a, **k)).shape) or found)
    return seen


@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize("size", [(333, 500), (1601, 1543), (1605, 3003)])
def test_a_random_crop_agrees_with_torchvision_on_a_picture_of_any_size(v1, size, orientation):
    sharp = np.kron(made.photograph(size[0] // 9 + 1, size[1] // 9 + 1) // 128 * 255, np.ones((9, 9, 1), np.uint8))
    made.folder({"0.jpg": (stored := tagged(sharp[: size[0], : size[1]], orientation)), "1.jpg": ODD["0.jpeg"]})
    # No box of twice the area fits, so the crop is always the central square.
    steps = v1.Compose([v1.RandomResizedCrop(128, (2, 2), (1, 1)), v1.ToTensor()])
    expected = steps(ImageOps.exif_transpose(Image.open(io.BytesIO(stored))))
    assert (open_dataset("data", transform=steps, exif=True, labels="none")[0][0] - expected).abs().max() < 1.01 / 255


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "lanczos"])
def test_a_resize_of_tensors_agrees_with_torchvision_on_photographs(v1, v2, interpolation):
    sharp = np.kron(made.photograph(20, 30) // 128 * 255, np.ones((9, 9, 1), np.uint8))
    made.folder({"0.png": made.png(sharp), "1.png": made.png(sharp[:99])})
    mode = v1.InterpolationMode(interpolation)
    for steps, level in [
        ([v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Resize((50, 70), mode)], 1 / 255),
        ([v2.ToImage(), v2.Resize((50, 70), mode)], 1),
        *([([v1.PILToTensor(), v1.Resize((50, 70), mode)], 1)] if interpolation != "lanczos" else []),
    ]:
        ours = open_dataset("data", fields="image", transform=v1.Compose(steps))[:][0]
        assert (ours.float() - v1.Compose(steps)(Image.fromarray(sharp))).abs().max() <= 2 * level


@pytest.mark.parametrize("ink", ["black", "red"])
def test_resize_and_center_crop_agree_with_torchvision_on_fine_print(v1, ink):
    page = Image.new("RGB", (800, 850), "white")
    ImageDraw.Draw(page).text((0, 0), ("The quick brown fox jumps " * 7 + "\n") * 80, ink, spacing=1)
    made.folder({"0.jpg": (stored := saved(page, "JPEG")), "1.jpg": ODD["0.jpeg"]})
    steps = v1.Compose([v1.Resize(128), v1.CenterCrop(112), v1.ToTensor()])
    assert (
        open_dataset("data", transform=steps, labels="none")[0][0] - steps(Image.open(io.BytesIO(stored)))
    ).abs().mean() < 0.3 / 255


def test_folders_of_several_sizes_and_of_one_are_joined():
    alike = made.folder({f"{n}.png": made.png(made.photograph(16, 16, n)) for n in range(3)}, "alike")
    both = ConcatDataset([open_dataset(path, transform=MIDDLE, labels="none") for path in (made.folder(ODD), alike)])
    assert (next(iter(Loader(both, 15)))[0].float() - torch.stack([x for x, _ in both])).abs().max() <= 1


@made.needs_real_data
def test_real_photographs_agree_with_torchvision(v1):
    steps, paths = (
        v1.Compose([v1.Resize(256), v1.CenterCrop(224), v1.ToTensor()]),
        sorted((made.REAL / "photos/images").iterdir()),
    )
    for image, path in zip(open_dataset(paths, transform=steps, labels="none")[:][0], paths, strict=True):
        assert (image - steps(Image.open(path).convert("RGB"))).abs().mean() * 255 < 0.2


def test_the_cache_keeps_pictures_and_never_a_crop(decodes, monkeypatch):
    def epochs(**options):
        loader, before = Loader(open_dataset("data", transform=TRAINING, **options), 8, seed=1), len(decodes)
        return [torch.cat([images for images, _ in loader]) for _ in range(2)], len(decodes) - before

    made.photographs(80)
    (first, second), count = epochs()
    assert count == 80 and not any(map(torch.equal, first, second))
    made.assert_same(epochs(cache="none"), ([first, second], 160))
    monkeypatch.setenv("EMNIST_IO_CACHE_MB", "0")
    assert epochs()[1] == 160 and epochs(cache="host")[1] == 0


def test_changing_a_sample_does_not_change_the_cache():
    data = open_dataset(made.photographs(3), dtype=torch.uint8)
    expected = data[1][0].clone()
    data[1][0].zero_(), data.with_transform(T.Compose([T.RandomErasing(1.0)]))[1]
    assert torch.equal(data[1][0], expected)


@pytest.mark.parametrize("first", [T.RandomResizedCrop(24), T.RandomCrop(24), T.RandomHorizontalFlip()])
def test_a_batch_of_large_pictures_is_never_held_whole(first):
    stored = made.png(np.zeros((1500, 1500, 3), np.uint8))
    made.folder({f"{n}.png": stored for n in range(12)} | {"z.png": ODD["1.png"]})
    data = open_dataset(
        "data", transform=T.Compose([first, T.CenterCrop(24)]), cache="none", dtype=torch.uint8, labels="none"
    )
    data[[12, 0]], tracemalloc.start()
    shape, peak = data[:][0].shape, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shape == (13, 3, 24, 24) and peak < 5 * 1500 * 1500 * 3


def test_a_mask_is_cropped_with_its_photograph():
    steps = T.Compose([T.RandomResizedCrop(48), T.RandomHorizontalFlip(), T.PILToTensor()])
    images, masks = next(iter(Loader(open_dataset(made.photographs(12, masks=True), fields=BOTH, transform=steps), 12)))
    assert (images[:, 0] // 64 == masks).float().mean() > 0.9


def zeroed(data):
    return data[: len(data) // 2] + b"\xff\xd9"


@pytest.mark.parametrize("name", ["0.jpeg", "1.png", "2.webp", "3.bmp", "4.tiff"])
@pytest.mark.parametrize("damage", [lambda x: x[: len(x) * 2 // 3], lambda x: x[:9], lambda x: b"", zeroed])
def test_a_damaged_picture_raises_with_its_name_when_it_is_read(name, damage):
    whole = saved(Image.fromarray(made.photograph(90, 90)), name[2:])
    data = open_dataset(made.folder({name: damage(whole), "z.png": ODD["1.png"]}), transform=MIDDLE, labels="none")
    with pytest.raises(DataError, match=name):
        data[0]
    assert data[1][0].shape == (3, 24, 24)


def test_a_cmyk_jpeg_that_lost_its_second_half_raises():
    whole = saved(Image.fromarray(made.photograph(90, 90)).convert("CMYK"), "JPEG")
    with pytest.raises(DataError, match="0.jpg.*premature end"):
        open_dataset(made.folder({"0.jpg": zeroed(whole), "z.png": ODD["1.png"]}), labels="none")[0]


@pytest.mark.parametrize(
    ("marker", "with_more"),
    [
        (b"\xff\xd9", bytes(range(1, 40)) + b"\xff\xd9"),
        (b"\xff\xdb", b"\0\0\xff\xdb"),
        (b"\xff\xd9", b"\xff\xd9a\xff\xdab"),
    ],
)
def test_stray_bytes_between_a_jpegs_segments_or_after_its_end_are_no_damage(marker, with_more):
    made.folder({"0.jpg": (stored := ODD["0.jpeg"]).replace(marker, with_more, 1)})
    made.assert_same(open_dataset("data", dtype=torch.uint8, labels="none")[0][0], by_pillow(stored))


def test_a_picture_past_the_limit_is_refused_from_its_header():
    stored = ODD["3.bmp"]
    made.folder({"0.png": ODD["1.png"], "1.bmp": stored[:18] + struct.pack("<II", 10**5, 10**5) + stored[26:]})
    with pytest.raises(DataError, match="1.bmp.*over the limit"):
        open_dataset("data", transform=MIDDLE, labels="none")[1]


@pytest.mark.parametrize("format", ["tar", "files", "hdf5"])
def test_convert_copies_pictures_without_decoding_them(format, decodes):
    source = open_dataset(made.folder(ODD), dtype=torch.uint8, labels="none")
    dest = convert(source, "out", format=format)
    written = b"".join(path.read_bytes() for path in ([dest] if dest.is_file() else dest.rglob("*.*")))
    assert not decodes and (format == "hdf5" or all(stored in written for stored in ODD.values()))
    copy = open_dataset(dest, dtype=torch.uint8, labels="none")
    made.assert_same([copy[n] for n in range(12)], [source[n] for n in range(12)])
    gray = open_dataset(
        convert(open_dataset("data", mode="L", labels="none"), "gray", format=format), dtype=torch.uint8, labels="none"
    )
    made.assert_same(gray[0][0], by_pillow(ODD["0.jpeg"], "L"))


@pytest.mark.parametrize("format", ["tar", "files", "hdf5"])
@pytest.mark.parametrize("odd", [made.photograph(9, 9), np.arange(81, dtype=np.uint16).reshape(9, 9) * 3])
def test_convert_drops_colors_or_depth_only_if_asked(format, odd, capsys):
    made.folder({f"{n:02}.png": made.png(odd if n == 1 else made.photograph(8, 8 + n)[..., 0]) for n in range(40)})
    with pytest.raises(DataError, match="01.png.*(mode=|by itself)"):
        convert("data", "out", fields="image", format=format)
    assert main(["inspect", "data"]) == 0 and "1 with other colors or depth" in capsys.readouterr().out
    source = open_dataset("data", mode="L", labels="none")
    made.assert_same(open_dataset(convert(source, "out", format=format), labels="none")[1][0], source[1][0])


@pytest.mark.parametrize("options", [{"format": "tar"}, {"format": "hdf5"}, {"format": "tar", "encoding": "npy"}])
def test_convert_shrinks_pictures_and_masks_and_never_enlarges(options):
    source = open_dataset(made.photographs(9, masks=True), fields=BOTH, dtype=torch.uint8)
    copy = open_dataset(convert(source, "out", resize=60, **options), fields=BOTH, dtype=torch.uint8)
    assert torch.equal(copy[0][0], source[0][0])
    for n in range(2, 9):
        (image, mask), expected = copy[n], T.Resize(60)(source[n][0])
        assert image.shape == expected.shape and (image.float() - expected).abs().mean() < 4
        assert (image[0] // 64 == mask).float().mean() > 0.8


def test_resize_takes_arrays_and_keeps_an_orientation_that_was_not_applied():
    assert main(["convert", made.h5("a.h5", x=made.glyphs(5)[0]), "b.h5", "--resize", "14"]) == 0
    assert open_dataset("b.h5", labels="none")[:][0].shape == (5, 1, 14, 14)
    made.folder({"0.jpg": tagged(made.photograph(40, 80), 6), "1.jpg": ODD["0.jpeg"]})
    for exif, shapes in ((False, [(20, 40), (40, 20)]), (True, [(40, 20)] * 2)):
        dest = convert(open_dataset("data", exif=exif, labels="none"), f"out{exif}", format="tar", resize=20)
        assert [open_dataset(dest, exif=each, labels="none")[0][0].shape[1:] for each in (False, True)] == shapes
    with pytest.raises(ValueError, match="resize must be"):
        convert("data", "c.h5", resize=(3, 4))
    assert not Path("c.h5").exists()
