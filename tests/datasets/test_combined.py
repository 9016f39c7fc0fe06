"""torch's own datasets take the fast path, and give what the stock DataLoader gives."""

import itertools
import json

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, StackDataset, Subset, TensorDataset

import made
from emnist_io import Loader, apply, open_dataset, per_stack
from emnist_io.datasets.base import PipelineDataset
from emnist_io.loading.sampling import order

IMAGES, LABELS = made.glyphs(40, 6)
PIXELS, TARGETS = torch.tensor(IMAGES[:, None]), torch.tensor(LABELS)


def ours(name="a.h5", images=IMAGES, **options):
    return open_dataset(
        made.h5(name, {"compression": "gzip", "chunks": (4, 6, 6)}, images=images, labels=LABELS), **options
    )


def indexed(name):
    return ours(name, fields={"x": "image", "n": "__index__", "key": "__key__"})


COMBINED = {
    "concat": lambda: ConcatDataset([ours(), ours("b.h5", 255 - IMAGES)]),
    "concat of subsets": lambda: ConcatDataset(
        [Subset(a := ours(), [5, 1, -1]), Subset(a, []), ours("b.h5", IMAGES // 2)]
    ),
    "subset of concats": lambda: Subset(ConcatDataset([ConcatDataset([ours(), ours("b.h5")])] * 2), range(150, 3, -7)),
    "concat of two scales": lambda: ConcatDataset([ours(), ours("b.h5", IMAGES / np.float32(7))]),
    "concat of dicts": lambda: ConcatDataset([indexed("a.h5"), indexed("b.h5")]),
    "concat of tensors": lambda: ConcatDataset([TensorDataset(PIXELS, TARGETS), TensorDataset(PIXELS.mT, -TARGETS)]),
    "stack": lambda: StackDataset(ours(), Subset(ours("b.h5"), range(39, -1, -1)), TensorDataset(TARGETS)),
    "stack of names": lambda: StackDataset(pair=indexed("a.h5"), weight=TARGETS / 3),
    "tensors": lambda: TensorDataset(
        PIXELS.mT, TARGETS > 5, PIXELS.bfloat16(), TARGETS[:, None].expand(40, 3), torch.empty(40, 0)
    ),
    "array": lambda: IMAGES[:, ::2],
    "tensor": lambda: PIXELS / 3,
}


def listed(batch):
    """torch gives the text of a batch as a tuple or as a list."""
    if isinstance(batch, dict):
        return {key: listed(value) for key, value in batch.items()}
    return [listed(each) for each in batch] if isinstance(batch, list | tuple) else batch


@pytest.mark.parametrize("name", COMBINED)
def test_batches_equal_the_stock_loaders_and_no_sample_is_fetched(name, monkeypatch):
    data = COMBINED[name]()
    expected = listed(list(DataLoader(data, 7, sampler=order.permutation(len(data), 3, 0).tolist())))
    for kind in (PipelineDataset, TensorDataset, ConcatDataset, StackDataset, Subset):
        monkeypatch.setattr(kind, "__getitem__", None)
    monkeypatch.setattr(torch, "stack", None)
    made.assert_same(list(Loader(data, 7, True, seed=3)), expected)


@pytest.mark.parametrize("name", ["concat", "concat of dicts", "stack", "concat of tensors"])
def test_dali_and_apply_take_them_too(name, loader_class):
    data = COMBINED[name]()
    made.assert_same(list(loader_class(data, 16)), listed(list(DataLoader(data, 16))))
    first = [
        next(iter(x.values())) if isinstance(x, dict) else x[0][0] if name == "stack" else x[0]
        for x in DataLoader(data, 99)
    ]
    made.assert_same(apply(data, {"same": per_stack(torch.clone)})["same"], first[0])


def test_what_is_read_by_sample_or_by_part_is_what_torch_gives():
    class Doubled(TensorDataset):
        def __getitem__(self, index):
            return (2 * self.tensors[0][index],)

    weights = torch.ones(40, requires_grad=True)
    for data in (
        Doubled(TARGETS),
        ConcatDataset([ours(), ours("b.h5", transform=made.NEGATED)]),
        ConcatDataset([ours("c.h5"), open_dataset(IMAGES[:, :3], labels=LABELS)]),
        Subset(TensorDataset(TARGETS), [[0, 1], [2, 3]]),
        TensorDataset(weights),
    ):
        made.assert_same(list(Loader(data, 8)), list(DataLoader(data, 8)))
    assert next(iter(Loader(data, 8)))[0].requires_grad


def test_a_change_between_passes_is_seen():
    tensors = TensorDataset(torch.arange(6))
    data = Subset(tensors, [0, 1, 2])
    loader = Loader(data, 9)
    for change, expected in [
        (lambda: None, [0, 1, 2]),
        (lambda: tensors.tensors[0].add_(10), [10, 11, 12]),
        (lambda: data.indices.reverse(), [12, 11, 10]),
        (lambda: setattr(data, "indices", np.array([5, 4])), [15, 14]),
        (lambda: setattr(tensors, "tensors", (-torch.arange(6),)), [-5, -4]),
    ]:
        change()
        assert [batch[0].tolist() for batch in loader] == [expected]
    tensors.tensors = (torch.arange(2),)
    with pytest.raises(IndexError):
        list(loader)


def test_another_loaders_order_is_checked_like_any_sampler():
    with pytest.raises(IndexError):
        list(Loader(Subset(ours(), range(5)), 4, sampler=Loader(ours("b.h5"), 4, True).sampler))


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_a_concat_resumes_also_from_a_state_of_version_1(shuffle, monkeypatch):
    monkeypatch.setattr("emnist_io.loading.sampling.chunks.CHUNK_CACHE_BYTES", 4 * 2 * 4 * 36)
    data = ConcatDataset([TensorDataset(PIXELS / 255, TARGETS), ours()])
    whole, broken, resumed = (Loader(data, 8, shuffle, seed=1) for _ in range(3))
    list(itertools.islice(broken, 3))
    resumed.load_state_dict(json.loads(json.dumps(broken.state_dict())))
    made.assert_same(list(resumed), list(whole)[3:])
    resumed.load_state_dict(
        {"version": 1, "dataset": "80 samples", "seed": 1, "shuffle": shuffle, "epoch": 0, "consumed": 8}
    )
    assert made.flat(made.labels_of(resumed)) == np.tile(LABELS, 2)[order.permutation(80, 1, 0)[8:]].tolist()


@pytest.mark.parametrize("fields", [("label", "image"), {"y": "label", "x": "image"}])
@pytest.mark.parametrize("transform", [None, made.clone])
def test_batch_transform_and_apply_get_the_images_wherever_they_stand(fields, transform):
    data = Subset(ours(fields=fields, dtype=torch.uint8, transform=transform), range(40))
    (batch,) = Loader(data, 40, batch_transform=lambda images: images // 2)
    made.assert_same(list(batch.values()) if isinstance(batch, dict) else batch, [TARGETS, PIXELS // 2])
    made.assert_same(apply(data, {"same": per_stack(torch.clone)})["same"], PIXELS)


def test_a_sampler_may_yield_lists():
    data, lists = TensorDataset(TARGETS), [[0, 1], [5, 4]]
    made.assert_same(list(Loader(data, sampler=lists)), list(DataLoader(data, sampler=lists)))
