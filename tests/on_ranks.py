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
from torch.utils.data import ConcatDataset, Subset

from emnist_io import Loader, apply, open_dataset, per_frame, per_stack
from emnist_io.formats.tar import index
from emnist_io.transforms import RandomRotation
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
    broken = cls(data, 8, True, seed=7)
    seen["before"], seen["state"] = labels_of(itertools.islice(broken, 3)), broken.state_dict()
    resumed = cls(data, 5, True)
    resumed.load_state_dict(json.loads(Path("state.json").read_text()))
    seen["resumed"] = labels_of(resumed)
    named = cls(ConcatDataset([open_dataset("shards", fields=("image", "label", "__index__", "__key__"))]), 8, True)
    seen["named"] = [
        (label, n, key) for _, *x, keys in named for label, n, key in zip(*(y.tolist() for y in x), keys, strict=True)
    ]
    turned = data.with_transform(RandomRotation(180))
    seen["turned"] = [images.flatten(1).tolist() for images, _ in cls(turned, 8)]
    seen["tight"] = labels_of(cls(Subset(data, range(4 * WORLD_SIZE + 1)), 4))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        seen["padded"] = labels_of(cls(Subset(data, [5]), 4))
    seen["warned"] = any("repeated" in str(each.message) for each in caught)
    for inject in (True, False):
        fitting = trainer(max_epochs=1, devices=WORLD_SIZE, strategy="ddp", use_distributed_sampler=inject)
        fitting.fit(model := Recorder(), cls(data, 8, True), cls(data, 8))
        seen[f"fit {inject}"] = [model.trained, model.validated, float(fitting.callback_metrics["sum"])]
    return seen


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
    for loader in (Loader(data, 8, True, seed=0), Loader(data, 8, True, distributed=False)):
        try:
            accelerator.prepare(loader)
        except TypeError as error:
            seen["refused"].append(str(error))
    seen["as advised"] = labels_of(Loader(data, 8, True, device=accelerator.device))
    seen["unsplit"] = labels_of(accelerator.prepare(Loader(data, 8, True, seed=0, num_workers=0, distributed=False)))
    return seen


def main():
    index._scan = noting_scans(index._scan)
    torch.manual_seed(RANK)
    data, classes = open_dataset("shards"), {"native": Loader}
    if "dali" in sys.argv:
        from emnist_io.dali import DaliLoader

        classes["dali"] = DaliLoader
    early = {name: cls(data, 8, True) for name, cls in classes.items()}  # older than the process group
    distributed.init_process_group("gloo")
    seen = {name: loaders(cls, data, early[name]) for name, cls in classes.items()}
    if importlib.util.find_spec("accelerate"):
        seen["accelerate"] = under_accelerate(data)
    torch.save(seen | {"apply": applied(data)}, f"rank{RANK}.pt")
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
