"""Which members of a shard, and which files of a folder, make one sample."""

import os
import shutil

import imagecodecs
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import made
from emnist_io import DataError, Loader, convert, open_dataset
from hints import after_error, holds

IMAGES, LABELS = made.glyphs(6, side=8)
MASKS = IMAGES // 64
BOTH = ("image", "mask")


def members(**arrays):
    """Keywords are suffixes, with "_" for a dot."""
    return [(f"{n}.{suffix.replace('_', '.')}", made.png(each[n])) for n in range(6) for suffix, each in arrays.items()]


def read(path, fields=BOTH, **options):
    return [each.numpy().squeeze() for each in open_dataset(path, fields=fields, dtype=torch.uint8, **options)[:]]


@pytest.fixture(params=["tar", "folder"])
def stored(request):
    return (lambda files: made.tar("a.tar", files)) if request.param == "tar" else made.folder


def test_a_mask_beside_its_image_is_no_sample(stored):
    path = stored(members(mask_png=MASKS, png=IMAGES))
    made.assert_reads(path, IMAGES, [-1] * 6, labels="none")
    np.testing.assert_array_equal(read(path), [IMAGES, MASKS])
    np.testing.assert_array_equal(read(path, ("mask.png", "image")), [MASKS, IMAGES])


@pytest.mark.parametrize(("gone", "words"), [("3.mask.png", "3.png.*no .*mask.png"), ("3.png", "3.mask.png.*no image")])
def test_a_missing_partner_is_named(stored, gone, words):
    with pytest.raises(DataError, match=words):
        read(stored([each for each in members(png=IMAGES, mask_png=MASKS) if each[0] != gone]))


def test_images_picks_one_of_several_pictures():
    path = made.tar("a.tar", members(left_png=IMAGES, right_png=MASKS))
    with pytest.raises(DataError, match="images= with one of 'left.png', 'right.png'"):
        open_dataset(path)
    made.assert_reads(path, MASKS, [-1] * 6, images="right.png", labels="none")
    np.testing.assert_array_equal(read(path, masks="right.png"), [IMAGES, MASKS])


@pytest.mark.parametrize("name", ["cat.{}.png", "photo_2020.05.0{}.png", "a_jpg.rf.8a{}f3.png", "{}.jpg.png"])
def test_dots_in_ordinary_file_names_do_not_join_samples(stored, name):
    made.assert_reads(
        stored([(name.format(n), made.png(image)) for n, image in enumerate(IMAGES)]), IMAGES, [-1] * 6, labels="none"
    )


def test_numbered_views_are_fields_where_they_are_asked_for_or_share_a_member():
    views = [(f"{n}.{view}.png", made.png(each[n])) for n in range(6) for view, each in enumerate([IMAGES, MASKS])]
    np.testing.assert_array_equal(read(made.tar("a.tar", views), ("0.png", "1.png")), [IMAGES, MASKS])
    with pytest.raises(DataError, match="images="):
        open_dataset(made.tar("b.tar", views + [(f"{n}.cls", b"1") for n in range(6)]))


def test_pictures_with_labels_of_their_own_stay_samples():
    pairs = [*made.pairs(IMAGES[:3], LABELS[:3]), *made.pairs(IMAGES[3:], LABELS[3:], "{}.flipped")]
    made.assert_reads(made.tar("a.tar", pairs), IMAGES, LABELS)


def test_json_keys_stack_where_all_are_numbers_of_one_shape():
    documents = [
        b'{"y": %d, "w": %s, "box": {"at": [1, %d]}, "tags": %s}'
        % (n, b"0.5" if n == 5 else b"1", n, repr([7] * n).encode())
        for n in range(6)
    ]
    path = made.tar("a.tar", members(png=IMAGES) + [(f"{n}.json", each) for n, each in enumerate(documents)])
    found = open_dataset(path, labels="json/y", fields=("label", "json/w", "json/box/at", "json/tags"))[[2, 0]]
    made.assert_same(
        found, (torch.tensor([2, 0]), torch.ones(2).double(), torch.tensor([[1, 2], [1, 0]]), [[7, 7], []])
    )
    path = made.tar("b.tar", [(f"{n}.json", b"{}" if n == 4 else each) for n, each in enumerate(documents)])
    with pytest.raises(DataError, match="4.json.*no key 'y'"):
        open_dataset(path, fields="json/y")


def test_other_members_are_bytes_and_bad_text_is_named():
    path = made.tar("a.tar", [("0.wav", b"\0\1"), ("0.txt", b"fine"), ("1.wav", b""), ("1.txt", b"caf\xe9")])
    assert open_dataset(convert(open_dataset(path, fields="wav"), "a.h5"), fields="wav")[:] == [b"\0\1", b""]
    with pytest.raises(DataError, match="1.txt.*not UTF-8"):
        open_dataset(path, fields="txt")[:]


@pytest.mark.parametrize(
    ("encode", "values"),
    [
        (made.palette_png, MASKS * 80),
        (lambda mask: made.palette_png(mask, bits=2), MASKS),
        (lambda mask: made.palette_png(mask, transparency=0), MASKS),
        (lambda mask: made.png(mask, transparency=0), MASKS),
        (lambda mask: made.png(mask > 0), np.sign(MASKS)),
        (imagecodecs.png_encode, MASKS.astype(np.uint16) * 999),
    ],
    ids=["palette", "2 bits", "transparent palette", "transparent gray", "1 bit", "16 bits"],
)
def test_a_mask_keeps_its_stored_values(stored, encode, values):
    path = stored(members(png=IMAGES) + [(f"{n}.mask.png", encode(mask)) for n, mask in enumerate(values)])
    made.assert_same(open_dataset(path, fields="mask")[:], torch.tensor(values))


def test_a_damaged_palette_mask_is_named():
    mask = bytearray(made.palette_png(MASKS[0], bits=2))
    mask[-20] ^= 1
    with pytest.raises(DataError, match="0.mask.png.*corrupt"):
        read(made.tar("a.tar", [("0.png", made.png(IMAGES[0])), ("0.mask.png", bytes(mask))]))


def field_folders(images=IMAGES, masks=MASKS, names=("images", "masks")):
    files = {f"{names[0]}/{n}.npy": made.npy(image) for n, image in enumerate(images)}
    return made.folder(files | {f"{names[1]}/{n}.png": made.palette_png(mask) for n, mask in enumerate(masks)})


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("data/images", {"masks": "data/masks"}),
        ("data/images/*", {"masks": "data/masks"}),
        ("data", {"masks": "data/masks"}),
        ("data", {"images": "images", "masks": "masks"}),
        ("data", {}),
    ],
)
def test_a_folder_of_images_takes_a_folder_of_masks(path, options):
    field_folders()
    np.testing.assert_array_equal(read(path, **options), [IMAGES, MASKS])
    made.assert_reads(path, IMAGES, [-1] * 6, labels="none", **options)


def test_masks_may_mirror_class_folders_or_lie_flat():
    made.folder({f"{'ab'[n // 3]}/{n % 3}.png": made.png(IMAGES[n]) for n in range(6)}, "mirrored")
    made.folder({f"{'ab'[n // 3]}/{n % 3}.png": made.png(MASKS[n]) for n in range(6)}, "mirror")
    made.folder({f"{'ab'[n // 3]}/{n}.png": made.png(IMAGES[n]) for n in range(6)}, "numbered")
    made.folder({f"{n}.png": made.png(MASKS[n]) for n in range(6)}, "flat")
    shard = made.tar("a.tar", members(png=IMAGES))
    for path, masks in (("mirrored", "mirror"), ("numbered", "flat"), (shard, "flat")):
        np.testing.assert_array_equal(read(path, masks=masks), [IMAGES, MASKS])
    assert open_dataset("mirrored", masks="mirror", fields=("label", "__key__"))[4] == (1, "b/1.png")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda: os.remove("data/outlines/2.png"), "outlines: 2.npy has no image"),
        (lambda: os.remove("data/scans/2.npy"), "outlines/2.png: has no image"),
        (lambda: shutil.copy("data/outlines/2.png", "data/outlines/2.jpg"), "two suffixes"),
    ],
)
def test_folders_that_do_not_match_are_refused(change, words):
    field_folders(names=("scans", "outlines"))
    assert open_dataset("data", masks="outlines", fields=("mask", "__key__"))[1][1] == "scans/1.npy"
    change()
    for path, masks in (("data/scans", "data/outlines"), ("data", "outlines")):
        with pytest.raises(DataError, match=words):
            open_dataset(path, masks=masks)


@pytest.mark.parametrize("shards", [False, True])
def test_images_of_several_sizes_come_one_by_one_with_their_masks(shards):
    images, masks = ([each[n, : 3 + n] for n in range(6)] for each in (IMAGES, MASKS))
    data = open_dataset(field_folders(images, masks), fields=BOTH, transpose=True)
    data = open_dataset(convert(data, "out", format="tar", encoding="png"), fields=BOTH) if shards else data
    assert data.fields["image"].shape == (1, None, None)
    for n, (image, mask) in enumerate(Loader(data, 1)):
        made.assert_same((image[0, 0], mask[0]), (torch.tensor(images[n].T) / 255, torch.tensor(masks[n].T)))
        made.assert_same(data[n], (image[0], mask[0]))
    for loader in (Loader, DataLoader):
        with pytest.raises(DataError, match=r"1\.(npy|png).*0\.(npy|png).*collate_fn"):
            next(iter(loader(data, 2)))
    made.assert_same(open_dataset(convert(data, "out.h5"), fields=BOTH)[4], data[4])


def test_a_mask_of_another_size_than_its_image_is_named():
    images = [IMAGES[n, : 3 + n] for n in range(6)]
    data = open_dataset(field_folders(images, [*images[:4], images[0], images[5]]), fields=BOTH)
    for read_it in (lambda: data[4], lambda: list(Loader(data, 1))):
        with pytest.raises(DataError, match=r"masks/4.png.*is \(3, 8\), but its image is \(7, 8\)"):
            read_it()


@pytest.mark.parametrize(
    "names",
    [
        "t_0.png t_0.25.png t_0.5.png t_1.png t_1.25.png t_1.5.png",
        "cat.0.png cat.1.png cat.2.png cat.3.png cat.4.png cat.5.png cat.txt",
        "ann.lee.png bo.li.png cy.png john.doe.png john.smith.png zed.png",
    ],
)
def test_names_that_only_start_alike_stay_samples(names):
    made.assert_reads(
        made.tar("a.tar", zip(names.split(), [*map(made.png, IMAGES), b""], strict=False)),
        IMAGES,
        [-1] * 6,
        labels="none",
    )


def test_a_last_shard_of_one_sample_follows_the_rule_of_the_others():
    pairs = members(png=IMAGES, ir_png=MASKS)
    made.assert_reads([made.tar("a.tar", pairs[:10]), made.tar("b.tar", pairs[10:])], IMAGES, [-1] * 6, labels="none")


def test_class_folders_that_are_named_like_fields_need_classes():
    for name, classes in (
        ("a", ["images", "tables", "text"]),
        ("b", ["mild", "none", "severe"]),
        ("c", ["imgs", "masks", "x"]),
    ):
        made.folder({f"{classes[n // 2]}/{n % 2}.png": made.png(IMAGES[n]) for n in range(6)}, name)
    made.assert_reads("b", IMAGES, [0, 0, 1, 1, 2, 2])
    for name in "ac":
        *_, as_classes = after_error(name, "pair up by name").values()
        assert holds(as_classes, IMAGES, [0, 0, 1, 1, 2, 2])


def test_a_suffix_that_is_asked_for_is_no_sample_in_targets_or_in_a_glob():
    made.folder(
        {
            f"{'ab'[n // 3]}/{name}": data
            for n in range(6)
            for name, data in members(png=IMAGES, ir_png=MASKS)[2 * n : 2 * n + 2]
        }
    )
    assert open_dataset("data", fields=("image", "ir.png")).targets.tolist() == [0, 0, 0, 1, 1, 1]
    made.assert_reads("data/*/*", MASKS, [0, 0, 0, 1, 1, 1], images="ir.png")


def test_masks_may_end_in_mask_but_samples_must_have_different_names():
    made.folder({f"{n}_mask.png": made.png(MASKS[n]) for n in range(6)})
    shards = [made.tar(name, members(png=IMAGES)) for name in ("a.tar", "b.tar")]
    np.testing.assert_array_equal(read(shards[0], masks="data"), [IMAGES, MASKS])
    with pytest.raises(DataError, match="several samples are called"):
        read(shards, masks="data")


@pytest.mark.parametrize("format", ["hdf5", "tar"])
def test_json_values_that_no_tensor_would_keep_stay_as_they_are(format):
    path = made.tar("a.tar", [("0.json", b'{"a": "x", "b": 9007199254740993}'), ("1.json", b'{"a": null, "b": 0.5}')])
    dest = convert(open_dataset(path, fields=("json/a", "json/b")), "out", format=format)
    assert open_dataset(dest, fields=("json/a", "json/b"))[:] == (["x", None], [9007199254740993, 0.5])
