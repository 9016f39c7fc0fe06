"""Run by test_ranks.py under torchrun. Each rank writes down what it was given."""

import importlib.util
import itertools
import json
import os
import sys
import warnings
from pathlib import Path

import torch
from torch import distributed
from torch.utils.data import ConcatDataset, DataLoader, DistributedSampler, Subset

from emnist_io import Loader, apply, open_dataset, per_frame, per_stack
from emnist_io.formats.tar import index
from emnist_io.lightning import EmnistDataModule
from emnist_io.transforms import GaussianNoise, RandomRotation
from made import labels_of
from recording import Recorder, trainer

RANK, WORLD_SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def noting_scans(scan):
    def noted(file):
        with open("scans.txt", "a") as log:
            log.write(file.path + "\n")
        return scan(file)

    return noted


def loaders(cls, data, early):
    seen = {"epochs": [labels_of(early), labels_of(early)], "len": len(early)}
    broken = cls(data, 8, True, seed=7, distributed=True)
    seen["before"], seen["state"] = labels_of(itertools.islice(broken, 3)), broken.state_dict()
    resumed = cls(data, 5, True, distributed=True)
    resumed.load_state_dict(json.loads(Path("state.json").read_text()))
    seen["resumed"] = labels_of(resumed)
    with_names = ConcatDataset([open_dataset("shards", fields=("image", "label", "__index__", "__key__"))])
    named = cls(with_names, 8, True, distributed=True)
    seen["named"] = [
        (label, n, key) for _, *x, keys in named for label, n, key in zip(*(y.tolist() for y in x), keys, strict=True)
    ]
    turned = data.with_transform(RandomRotation(180))
    seen["turned"] = [images.flatten(1).tolist() for images, _ in cls(turned, 8, distributed=True)]
    seen["tight"] = labels_of(cls(Subset(data, range(4 * WORLD_SIZE + 1)), 4, distributed=True))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        seen["padded"] = labels_of(cls(Subset(data, [5]), 4, distributed=True))
    seen["warned"] = any("repeated" in str(each.message) for each in caught)
    for inject in (True, False):
        fitting = trainer(max_epochs=1, devices=WORLD_SIZE, strategy="ddp", use_distributed_sampler=inject)
        fitting.fit(model := Recorder(), cls(data, 8, True, distributed=True), cls(data, 8, distributed=True))
        seen[f"fit {inject}"] = [model.trained, model.validated, float(fitting.callback_metrics["sum"])]
    return seen


def in_a_module(data):
    torch.manual_seed(RANK)
    fitting = trainer(max_epochs=1, devices=WORLD_SIZE, strategy="ddp")
    fitting.fit(model := Recorder(), EmnistDataModule(data, val_data=data, batch_size=8))
    return model.trained, model.validated


def refusal_of(batches, kind):
    try:
        next(batches)
    except kind as error:
        return str(error)
    return ""


def undecided(data):
    options = [
        {"shuffle": True},
        {"shuffle": True, "seed": 0},
        {"shuffle": "blocks"},
        {"shuffle": True, "num_workers": 1},
    ]
    return [refusal_of(iter(Loader(data, 8, **each)), ValueError) for each in options]


def kept_whole(data):
    loaders = DataLoader(data, 8, True), Loader(data, 8, True, distributed=False)
    return [torch.manual_seed(RANK) and labels_of(loader) for loader in loaders]


def after_a_peek(data):
    loader = Loader(data, 8, True, distributed=True)
    if RANK == 0:
        next(iter(loader))
    refusal = refusal_of(iter(loader), RuntimeError)
    loader.set_epoch(4)
    return refusal, [labels_of(itertools.islice(loader, len(loader))), labels_of(loader)]


def adopted(data):
    loader = Loader(data, 5, sampler=DistributedSampler(data))
    loader.load_state_dict(json.loads(Path("state.json").read_text()))
    return labels_of(loader)


def drawn(data):
    """By custom code in worker processes, and by a batched transform, on ranks that are seeded alike."""
    torch.manual_seed(0)
    custom = Subset(data.with_transform(lambda image: torch.rand(()).double()), range(8 * WORLD_SIZE))
    in_workers = [Loader(custom, 2, num_workers=2, distributed=True, worker_init_fn=init) for init in (None, abs)]
    batched = Loader(Subset(data.with_transform(GaussianNoise(clip=False)), range(8)), 2)
    return [torch.cat([images.flatten() for images, _ in loader])[:8].tolist() for loader in (*in_workers, batched)]


def applied(data):
    functions = {
        "rows": per_stack(lambda stack: stack - stack[:1], 4),
        "sum": per_frame(lambda frame: frame, reduce="sum"),
    }
    results = apply(data, functions)
    results["file"] = apply(data, functions, out="out.h5")["rows"][:]
    several = {
        "mean": per_frame(lambda frame: (frame, frame.sum()), reduce="mean"),
        "varying": per_frame(lambda frame, where: {"x": frame[0, : 1 + (where[0].start > 150)], "y": frame.sum()}),
    }
    found = apply(data, several, out="several.h5", compression="gzip")
    results["several"] = found["mean"][0], torch.cat(found["varying"]["x"]), found["varying"]["y"][:]
    results["few"] = apply(data, functions, frames=[9])["sum"]
    try:
        apply(data, {"bad": per_frame(lambda frame, where: 1 / (where[0].start - 200))})
    except RuntimeError as error:
        results["error"] = str(error)
    return results


def under_accelerate(data):
    from accelerate import Accelerator

    accelerator, seen = Accelerator(cpu=True), {"refused": []}
    for loader in (Loader(data, 8, True, distributed=True), Loader(data, 8, "blocks")):
        try:
            accelerator.prepare(loader)
        except TypeError as error:
            seen["refused"].append(str(error))
    seen["as advised"] = labels_of(Loader(data, 8, True, distributed=True, device=accelerator.device))
    seen["unsplit"] = labels_of(accelerator.prepare(Loader(data, 8, True, seed=0)))
    return seen


def main():
    index._scan = noting_scans(index._scan)
    torch.manual_seed(RANK)
    data, classes = open_dataset("shards"), {"native": Loader}
    if "dali" in sys.argv:
        from emnist_io.dali import DaliLoader

        classes["dali"] = DaliLoader
    # These are older than the process group.
    early = {name: cls(data, 8, True, distributed=True) for name, cls in classes.items()}
    distributed.init_process_group("gloo")
    seen = {name: loaders(cls, data, early[name]) for name, cls in classes.items()}
    if importlib.util.find_spec("accelerate"):
        seen["accelerate"] = under_accelerate(data)
    seen |= {"module": in_a_module(data), "undecided": undecided(data), "whole": kept_whole(data)}
    seen |= {"after a peek": after_a_peek(data), "adopted": adopted(data), "drawn": drawn(data)}
    torch.save(seen | {"apply": applied(data)}, f"rank{RANK}.pt")
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
