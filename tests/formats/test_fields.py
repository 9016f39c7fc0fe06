"""One contract for samples with more than an image and a label, over every format that can hold them."""

import itertools
import json
import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset

import made
from emnist_io import DataError, FrameDataset, Loader, convert, open_dataset, save
from emnist_io.storage.mapped import MappedStore
from made import Scans, assert_same

COUNT = 23
SCANS = Scans(COUNT)
WRITTEN = {
    "h5": {"format": "hdf5"},
    "lz4": {"format": "hdf5", "compression": "lz4"},
    "npy-shards": {"format": "tar"},
    "png-shards": {"format": "tar", "encoding": "png"},
}
FOREIGN = ["hdf5", "tar", "tgz", "folder", "csv", "idx", "npz", "compressed_npz", "parquet", "arrays"]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """For each way to store the scans: what to open, the options, and what each field is called there."""
    folder = tmp_path_factory.mktemp("fields")
    found = {way: getattr(SCANS, way)(folder) for way in FOREIGN}
    for origin, (name, options) in itertools.product(["hdf5", "tar"], WRITTEN.items()):
        path, given, names = found[origin]
        dest = convert(open_dataset(path, fields=names, **given), folder / f"{origin}-{name}", **options)
        found[f"{origin} to {name}"] = dest, {}, names
    return found


@pytest.fixture(params=[*FOREIGN, *(f"{origin} to {name}" for origin in ("hdf5", "tar") for name in WRITTEN)])
def scans(request, sources):
    """A function that opens them with every field that is stored, and the dict that it passes as ``fields``."""
    path, options, names = sources[request.param]
    return lambda **more: open_dataset(path, **{"fields": names, **options, **more}), names


@made.caches_and_stores
def test_every_way_to_read_gives_the_stored_values(scans, cache, either_store):
    open_scans, keys = scans
    data, picks = open_scans(cache=cache), [5, 0, 22, 5]
    assert_same(data[-2], SCANS.sample(COUNT - 2, keys))
    assert_same(data[picks], SCANS.batch(picks, keys))
    assert all(len(values) == 0 for values in data[[]].values())
    for loader in (Loader, DataLoader):
        batches = list(loader(Subset(data, range(3, COUNT)), 6, True))
        assert sorted(made.flat(batch["index"].tolist() for batch in batches)) == list(range(3, COUNT))
        for batch in batches:
            assert_same(batch, SCANS.batch(batch["index"].tolist(), keys))


def test_tuples_come_in_the_order_asked_with_every_loader(scans, loader_class):
    open_scans, keys = scans
    names = dict(reversed(keys.items()))
    data = open_scans(fields=tuple(names.values()))
    assert isinstance(data[0], tuple)
    assert_same(next(iter(loader_class(data, 7))), list(SCANS.batch(range(7), list(names)).values()))


def test_samples_are_collated_alike_off_the_fast_path(scans):
    open_scans, keys = scans
    expected = SCANS.batch(range(5), keys)
    for data in (
        open_scans(transform=made.clone),
        ConcatDataset([open_scans()]),
        pickle.loads(pickle.dumps(open_scans())),
    ):
        for loader in (Loader, DataLoader):
            assert_same(next(iter(loader(data, 5))), expected)
    assert_same(next(iter(Loader(open_scans(), 2, collate_fn=list))), [SCANS.sample(n, keys) for n in range(2)])


def test_a_resume_gives_the_remaining_samples_whatever_the_fields(scans, loader_class):
    open_scans, keys = scans
    broken = loader_class(open_scans(), 4, True, seed=2)
    seen = made.flat(batch["index"].tolist() for batch in itertools.islice(broken, 2))
    resumed = loader_class(open_scans(fields=("image", "label", "__index__")), 5, True)
    resumed.load_state_dict(json.loads(json.dumps(broken.state_dict())))
    assert sorted(seen + made.flat(batch[2].tolist() for batch in resumed)) == list(range(COUNT))


def test_changing_a_value_does_not_change_the_dataset(scans):
    open_scans, keys = scans
    data = open_scans(cache="host")
    for value in data[1].values():
        value.zero_() if torch.is_tensor(value) else value.clear() if isinstance(value, dict) else None
    assert_same(data[1], SCANS.sample(1, keys))


def test_fields_lists_what_is_on_offer_and_each_name_works(scans):
    open_scans, keys = scans
    offered = open_scans(fields=("image", "label")).fields
    assert (offered["image"].dtype, offered["image"].shape) == (torch.float32, (1, 6, 8))
    assert set(keys.values()) <= offered.keys()
    for name, field in offered.items():
        values = open_scans(fields=("image", name))[:][1] if name == "__size__" else open_scans(fields=name)[:]
        if field.dtype is not None and None not in field.shape:
            assert (values.dtype, values.shape) == (field.dtype, (COUNT, *field.shape))
        else:
            assert isinstance(values, list) and len(values) == COUNT


def test_an_unknown_field_gives_a_list_of_the_known_ones(scans):
    open_scans, _ = scans
    with pytest.raises(DataError, match="no field 'nonsense'.*__index__") as error:
        open_scans(fields=("image", "nonsense"))
    assert all(name in str(error.value) for name in open_scans().fields if name != "mask")


@pytest.mark.parametrize(
    ("way", "key"),
    [("hdf5", "scans.h5:7"), ("tar", "set/s07"), ("folder", "s07.png"), ("csv", "scans.csv:7"), ("arrays", "7")],
)
def test_the_key_says_where_a_sample_is_from_and_survives_conversion(sources, way, key):
    data = open_dataset(sources[way][0], **sources[way][1], fields=("image", "__key__"))
    assert Subset(data, [3, 7])[1][1] == key
    for name in ("h5", "npy-shards"):
        assert open_dataset(convert(Subset(data, [3, 7]), name, **WRITTEN[name]), fields="__key__")[1] == key


@pytest.mark.parametrize("way", ["hdf5", "tar"])
def test_only_the_fields_asked_for_are_read(sources, way, monkeypatch):
    path, options, names = sources[way]
    data, read, gather = open_dataset(path, fields=(names["age"], "mask"), **options), [], MappedStore.gather
    monkeypatch.setattr(MappedStore, "gather", lambda self, *x: (gather(self, *x), read.append(x[3].tobytes())))
    list(Loader(data, 8))
    image = SCANS.images[3].tobytes() if way == "hdf5" else made.png(SCANS.images[3])
    assert read and not any(image in each for each in read)
    list(Loader(open_dataset(path, **options), 8))
    assert any(image in each for each in read)


def test_several_files_are_joined_and_a_mask_array_is_shared_out():
    for number, rows in enumerate([slice(0, 9), slice(9, COUNT)]):
        age = SCANS.ages[rows].astype([np.float32, np.float64][number])
        made.h5(f"{number}.h5", images=SCANS.images[rows], age=age, box=np.ones((len(age), number + 1), np.int16))
    data = open_dataset("*.h5", masks=SCANS.masks, fields=("mask", "age", "box", "__key__", "__index__"))
    masks, ages, boxes, keys, indices = data[[22, 0, 9]]
    assert np.array_equal(masks, SCANS.masks[[22, 0, 9]]) and ages.tolist() == SCANS.ages[[22, 0, 9]].tolist()
    assert [box.tolist() for box in boxes] == [[1, 1], [1], [1, 1]]
    assert (keys, indices.tolist()) == (["1.h5:13", "0.h5:0", "1.h5:0"], [22, 0, 9])
    made.h5("2.h5", images=SCANS.images, age=["old"] * COUNT)
    with pytest.raises(DataError, match="2.h5, age: holds text, but in .*0.h5 it holds float32"):
        open_dataset("*.h5", fields="age")


def test_columns_of_different_lengths_are_refused_with_those_that_fit():
    path = made.h5("a.h5", images=SCANS.images, age=SCANS.ages, short=SCANS.ages[:-1])
    with pytest.raises(DataError, match="'short' has 22 rows.*have 23.*'age' .float32."):
        open_dataset(path, fields=("image", "short"))
    with pytest.raises(DataError, match="masks=: has 5 rows.*23 samples"):
        open_dataset(path, masks=SCANS.masks[:5], fields=("image", "mask"))
    assert "short" not in open_dataset(path, fields="image").fields


@pytest.mark.parametrize("values", [SCANS.ages, SCANS.masks, np.ones((COUNT, 3))], ids=["floats", "masks", "multi-hot"])
@pytest.mark.parametrize("key", ["labels", "label", "other"])
def test_labels_that_are_no_labels_point_to_fields_and_the_hint_works(values, key):
    path = made.h5("a.h5", images=SCANS.images, ids=np.arange(COUNT), **{key: values})
    with pytest.raises(DataError, match="fields=") as error:
        open_dataset(path, labels=key if key == "other" else None)
    hint = eval(str(error.value).rpartition("fields=")[2].partition(")")[0] + ")")
    assert np.array_equal(open_dataset(path, fields=hint)[:][1], values)
    assert np.array_equal(open_dataset(SCANS.images, labels=values)[:][1], values)


@pytest.mark.parametrize("store", ["flat", "channels last", "channels first", "npy", "idx", "saved", "tensor"])
def test_masks_are_turned_with_their_images(store):
    images, labels = made.glyphs(9)
    masks = (images // 100).astype(np.uint8)
    stored, path = masks.transpose(0, 2, 1), made.kaggle_csv("emnist-balanced-train.csv", images, labels)
    np.save("m.npy", stored), Path("m.idx").write_bytes(made.idx_bytes(stored)), save(stored.copy(), "m.saved")
    given = {"flat": stored.reshape(9, -1), "channels last": stored[..., None], "channels first": stored[:, None]}
    given |= {"npy": "m.npy", "idx": Path("m.idx"), "saved": "m.saved", "tensor": torch.tensor(stored)}
    found_images, found = open_dataset(path, masks=given[store], fields=("image", "mask"), dtype=torch.uint8)[:]
    assert np.array_equal(found_images[:, 0], images)
    assert np.array_equal(found, masks[:, None] if "channels" in store else masks)


def test_masks_that_do_not_lie_on_their_images_are_refused():
    for masks in (SCANS.masks[:, :3], SCANS.masks.transpose(0, 2, 1), SCANS.ages):
        with pytest.raises(DataError, match="fields="):
            open_dataset(SCANS.images, masks=masks, fields=("image", "mask"))
    with pytest.raises(DataError, match="needs masks="):
        open_dataset(SCANS.images, fields=("image", "mask"))
    with pytest.raises(DataError, match="no 'outlin' for masks=.*'outline'"):
        open_dataset(made.h5("a.h5", images=SCANS.images, outline=SCANS.masks), masks="outlin")


def test_a_role_that_is_not_asked_for_is_not_looked_for():
    table = made.h5("a.h5", age=SCANS.ages, label=SCANS.labels, height=np.ones((COUNT, 3)))
    assert_same(open_dataset(table, fields=("age", "label"))[2], (torch.tensor(SCANS.ages[2]), int(SCANS.labels[2])))
    assert open_dataset(table, fields="age").targets.tolist() == SCANS.labels.tolist()
    unclear = made.h5("b.h5", x=SCANS.images, one=SCANS.labels, other=SCANS.labels)
    assert "label" not in open_dataset(unclear, fields=["image"]).fields
    captions = made.tar("a.tar", [("0.txt", b"a"), ("0.cls", b"cat"), ("1.txt", b"b"), ("1.cls", b"dog")])
    assert open_dataset(captions, fields=("txt", "cls"))[:] == (["a", "b"], ["cat", "dog"])
    for path, options in ((table, WRITTEN["h5"]), (captions, WRITTEN["npy-shards"])):
        name = "age" if path == table else "txt"
        dest = convert(open_dataset(path, fields=name), name, **options)
        assert_same(open_dataset(dest, fields=name)[:], open_dataset(path, fields=name)[:])
        with pytest.raises(DataError, match=f"'{name}'.*fields=|fields=.*'{name}'"):
            open_dataset(dest)


def test_members_of_compound_arrays_and_odd_dtypes():
    rows = np.zeros(COUNT, [("picture", "u1", (6, 8)), ("y", ">i2"), ("name", "S4")])
    rows["picture"], rows["y"], rows["name"] = SCANS.images, SCANS.labels, "é".encode()
    with h5py.File("a.h5", "w") as file:
        file["rows"], file["flag"], file["wave"] = rows, SCANS.labels > 1, SCANS.ages * 1j
    fields = "image", "label", "rows/name", "flag", "wave"
    data = open_dataset("a.h5", images="rows/picture", labels="rows/y", fields=fields)
    expected = [*SCANS.batch(range(COUNT), ["image", "label"]).values(), ["é"] * COUNT]
    assert_same(data[:], (*expected, torch.tensor(SCANS.labels > 1), torch.tensor(SCANS.ages * 1j)))
    for name, options in WRITTEN.items():
        assert_same(open_dataset(convert(data, name, **options), fields=fields)[:], data[:])


def test_our_shards_give_their_fields_in_part_and_without_their_index(sources, monkeypatch):
    monkeypatch.setattr("emnist_io.formats.tar.writer.SHARD_SAMPLES", 10)
    path, _, names = sources["tar"]
    dest = convert(open_dataset(path, fields=names), "shards", format="tar")
    keys = [key for key in names if key != "index"]
    for _ in range(2):
        data = open_dataset(
            "shards/shard-00000{2,0}.tar", fields={key: names[key] for key in keys} | {"key": "__key__"}
        )
        assert_same(data[[2, 3]], SCANS.batch([22, 0], keys) | {"key": ["000000022", "000000000"]})
        (dest / "index.npz").unlink(missing_ok=True)


def test_frames_take_fields():
    path = made.h5("a.h5", frames=SCANS.masks, meta__energy=SCANS.ages)
    frames = FrameDataset(path, fields={"frame": "image", "energy": "meta/energy", "n": "__index__"})
    batch = next(iter(Loader(Subset(frames, [4, 1]), 2)))
    assert_same(
        batch,
        {
            "frame": torch.tensor(SCANS.masks[[4, 1]]),
            "energy": torch.tensor(SCANS.ages[[4, 1]]),
            "n": torch.tensor([4, 1]),
        },
    )
    assert {"image", "meta/energy", "__key__"} <= FrameDataset(path).fields.keys()
    save({"x": torch.ones(3, 2), "w": torch.arange(3).bfloat16()}, "saved")
    assert_same(FrameDataset("saved", "x", fields=["w"])[:], (torch.arange(3).bfloat16(),))


@pytest.mark.parametrize("fields", [(), ("image", 3), {"image"}, ("image", "image"), None, ""])
def test_a_bad_fields_argument_is_named(fields):
    with pytest.raises(ValueError, match="fields"):
        open_dataset(SCANS.images, fields=fields)


def test_arrays_in_memory_are_read_as_files_are():
    color = np.stack([SCANS.images] * 3, -1)
    made.assert_reads(torch.tensor(color), color.transpose(0, 3, 1, 2), SCANS.labels, labels=SCANS.labels.tolist())
    made.assert_reads(SCANS.images[::-2, :, 1:], SCANS.images[::-2, :, 1:], [-1] * 12, labels="none")
    binary = (SCANS.images > 99).astype(np.float32)
    made.assert_reads(binary, binary, [-1] * COUNT, dtype=torch.float32, labels="none")


@pytest.mark.parametrize("name", ["h5", "npy-shards"])
def test_damage_to_any_written_field_is_noticed(sources, name):
    path, options, names = sources["hdf5"]
    dest = convert(open_dataset(path, fields=names, **options), name, **WRITTEN[name])
    file = dest / "shard-000000.tar" if dest.is_dir() else dest
    for value in (SCANS.captions[9].encode(), SCANS.boxes[11].tobytes(), SCANS.masks[4].tobytes()):
        made.flip(file, at := file.read_bytes().index(value) + 1)
        with pytest.raises(DataError, match="checksum"):
            open_dataset(dest, fields=names)[:]
        made.flip(file, at)


def test_the_labels_of_a_test_set_are_its_own_whatever_the_fields():
    labels = SCANS.labels
    path = made.h5("a.h5", images=SCANS.images, labels=labels, test_images=SCANS.images, test_labels=labels + 5)
    for fields in (("image", "label"), ("image", "__index__"), ("label", "__index__")):
        assert open_dataset(path, images="test_images", fields=fields).targets.tolist() == (labels + 5).tolist()
    made.assert_reads(made.h5("c.h5", x=SCANS.images, g__y=labels), SCANS.images, labels, labels="./g/y")


def test_asking_for_a_roles_array_by_its_own_name_does_not_move_the_role(tmp_path):
    path = made.h5("a.h5", images=SCANS.images, outline=SCANS.masks, labels=SCANS.labels, patient=SCANS.labels + 9)
    expected = list(SCANS.sample(5, ["image", "label"]).values())
    for source, own in (
        (path, ["images", "labels"]),
        (SCANS.tar(tmp_path)[0], ["png", "cls"]),
        (SCANS.folder(tmp_path)[0], ["cls"]),
    ):
        assert_same(list(open_dataset(source, fields=["image", "label", *own])[5][:2]), expected)


def test_masks_are_never_taken_for_the_images():
    with pytest.raises(DataError, match="no array looks like images"):
        open_dataset(made.h5("a.h5", images=np.zeros((3, 4, 5, 6, 8)), masks=SCANS.masks[:3]), fields=("image", "mask"))
    with pytest.raises(DataError, match="no member is an image"):
        open_dataset(made.tar("a.tar", [("0.png", made.png(SCANS.masks[0]))]), masks="png")


def test_another_file_gives_the_array_that_has_the_roles_name():
    other = made.h5("b.h5", labels=SCANS.labels, masks=SCANS.masks)
    data = open_dataset(SCANS.images, labels=other, masks=other, fields={x: x for x in ("label", "mask")})
    assert_same(data[3], SCANS.sample(3, ["label", "mask"]))
    with pytest.raises(DataError, match='several arrays.*label="a"'):
        open_dataset(SCANS.images, labels=made.h5("c.h5", a=SCANS.labels, b=SCANS.labels))
    groups = made.h5("d.h5", test__x=SCANS.images, test__masks=SCANS.masks, masks=SCANS.masks * 0)
    assert np.array_equal(open_dataset(groups, images="test/x", fields=("image", "mask"))[:][1], SCANS.masks)


def test_code_that_would_miss_the_image_or_leave_its_mask_behind_is_refused():
    def cropped(picture):
        return picture.crop((1, 0, *picture.size))

    cropped.moves_pixels = False  # which is not true
    with pytest.raises(ValueError, match="cropped made an image.*sees only the image.*transforms="):
        open_dataset(SCANS.images, masks=SCANS.masks, fields=("image", "mask"), transform=cropped)[0]
    with pytest.raises(ValueError, match="transform is called on the field 'image'"):
        open_dataset(SCANS.images, masks=SCANS.masks, fields="mask", transform=torch.neg)
    with pytest.raises(ValueError, match="batch_transform"):
        Loader(open_dataset(SCANS.images, masks=SCANS.masks, fields=["mask"]), batch_transform=torch.neg)
