"""Run by test_ranks.py under torchrun. Each rank writes down what it was given."""

import importlib.util
import itertools
import json
import os
import sys
import warnings
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed
from torch.utils.data import ConcatDataset, DataLoader, DistributedSampler, Subset

from emnist_io import Loader, apply, open_dataset, per_frame, per_stack
from emnist_io.formats.tar import index
from emnist_io.lightning import EmnistDataModule
from emnist_io.loading import agreement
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


def own_generator():
    return torch.Generator().manual_seed(RANK)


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
    seen["turned"] = [
        images.flatten(1).tolist() for images, _ in cls(turned, 8, generator=own_generator(), distributed=True)
    ]
    seen["tight"] = labels_of(cls(Subset(data, range(4 * WORLD_SIZE + 1)), 4, distributed=True))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        seen["padded"] = labels_of(cls(Subset(data, [5]), 4, distributed=True))
    seen["warned"] = any("repeated" in str(each.message) for each in caught)
    for inject in (True, False):
        fitting = trainer(max_epochs=1, devices=WORLD_SIZE, strategy="ddp", use_distributed_sampler=inject)
        fitting.fit(model := Recorder(), cls(data, 8, True), cls(data, 8, distributed=True))
        seen[f"fit {inject}"] = [model.trained, model.validated, float(fitting.callback_metrics["sum"])]
    return seen


def stock_script(cls, data):
    """What a script for torch's DataLoader sees."""
    from accelerate import Accelerator

    training = cls(data, 8, sampler=DistributedSampler(data))
    seen = {"trained": [training.sampler.set_epoch(epoch) or labels_of(training) for epoch in (1, 2)]}
    seen["validated"] = labels_of(cls(data, 8)) if RANK == 0 else None
    fitting = trainer(devices=WORLD_SIZE, strategy="ddp")
    fitting.validate(model := Recorder(), cls(data, 8), verbose=False)
    seen["lightning"] = model.validated, fitting.predict(model, cls(data, batch_size=8))
    accelerator = Accelerator(cpu=True)
    prepared = accelerator.prepare(cls(data, 8, num_workers=0))
    seen["gathered"] = [accelerator.gather_for_metrics(labels).tolist() for _, labels in prepared]
    return seen


def in_a_module(data):
    fitting = trainer(devices=WORLD_SIZE, strategy="ddp")
    fitting.validate(model := Recorder(), EmnistDataModule(data, val_data=data, batch_size=8), verbose=False)
    return model.validated


def after_a_lone_pass(data):
    """One rank iterates a split loader alone: the one that all go on with, or another like it."""
    agreement._WAIT_FOR_RANK_0 = timedelta(seconds=0.5)
    seen = []
    for lone_rank, is_another, steps in itertools.product((0, 1), (False, True), (1, None)):
        loader = Loader(data, 8, True)
        if RANK == lone_rank:
            list(itertools.islice(Loader(data, 8, True) if is_another else loader, steps))
        distributed.barrier()
        seen += [labels_of(loader), labels_of(loader)]
        distributed.barrier()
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
    # These are older than the process group.
    early = {name: cls(data, 8, True, generator=own_generator()) for name, cls in classes.items()}
    distributed.init_process_group("gloo")
    seen = {name: loaders(cls, data, early[name]) for name, cls in classes.items()}
    if importlib.util.find_spec("accelerate"):
        seen["accelerate"] = under_accelerate(data)
        seen["one word"] = [stock_script(cls, data) for cls in (DataLoader, Loader)]
    seen |= {"module": in_a_module(data), "after a lone pass": after_a_lone_pass(data)}
    torch.save(seen | {"apply": applied(data)}, f"rank{RANK}.pt")
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
