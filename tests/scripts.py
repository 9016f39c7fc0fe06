"""Ordinary training scripts. Each takes the loader's class, and returns what it has seen.

Under torchrun, each rank runs those of ``ON_RANKS`` under both loaders, and writes the results down.
"""

import itertools
import os
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import distributed
from torch.utils.data import DataLoader, DistributedSampler, Subset, TensorDataset, WeightedRandomSampler

from emnist_io import Loader
from made import labels_of
from recording import Recorder, trainer

RANKS = int(os.environ.get("WORLD_SIZE", 1))
RANK = int(os.environ.get("RANK", 0))
DDP = {"devices": RANKS, "strategy": "ddp"} if RANKS > 1 else {}
DATA = TensorDataset(torch.linspace(0, 1, 160).view(40, 4), torch.arange(40))


def model_and_optimizer():
    model = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(4, 40))
    return model, torch.optim.SGD(model.parameters(), 0.1)


def train(model, optimizer, batches, backward=torch.Tensor.backward):
    """The labels and the loss of each step."""
    seen = []
    for images, labels in batches:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels, reduction="sum")
        backward(loss)
        optimizer.step()
        seen.append((labels.tolist(), loss.item()))
    return seen


def plain_loop(cls):
    sampler = DistributedSampler(DATA) if RANKS > 1 else None
    loader = cls(DATA, 6, sampler is None, sampler)
    model, optimizer = model_and_optimizer()
    seen = [labels_of(cls(DATA, 8))] if RANK == 0 else []
    for epoch in range(3):
        if sampler:
            sampler.set_epoch(epoch)
        if RANK == 0:
            next(iter(loader))
        seen.append(train(model, optimizer, loader))
    return seen


def under_lightning(cls):
    seen = []
    for options in ({"shuffle": True}, {"shuffle": True, "num_workers": 1}, {"sampler": weighted()}):
        fitting = trainer(max_epochs=2, num_sanity_val_steps=1, **DDP)
        fitting.fit(model := Recorder(), cls(DATA, 6, **options), cls(DATA, 7))
        seen += [model.trained, model.validated, model.weight.item()]
    return [*seen, fitting.predict(model, cls(DATA, batch_size=8))]


def under_fabric(cls):
    fabric = lightning.Fabric(accelerator="cpu", **DDP)
    fabric.launch()
    model, optimizer = fabric.setup(*model_and_optimizer())
    loader = fabric.setup_dataloaders(cls(DATA, batch_size=6, shuffle=True))
    return [train(model, optimizer, loader, fabric.backward) for _ in range(2)]


def under_accelerate(cls):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    prepared = accelerator.prepare(*model_and_optimizer(), cls(DATA, 6, shuffle=True), cls(DATA, 7))
    model, optimizer, loader, validation = prepared
    seen = [train(model, optimizer, itertools.islice(loader, steps), accelerator.backward) for steps in (2, 2, None)]
    return [
        *seen,
        [accelerator.gather_for_metrics(labels).tolist() for _, labels in validation],
        validation.num_workers,
    ]


def under_hugging_faces_trainer(cls):
    import transformers

    class Model(torch.nn.Linear):
        def forward(self, pixel_values, labels):
            seen.append(labels.tolist())
            return {"loss": torch.nn.functional.cross_entropy(super().forward(pixel_values), labels)}

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            samples = torch.utils.data.StackDataset(pixel_values=DATA.tensors[0], labels=DATA.tensors[1])
            return self.accelerator.prepare(cls(samples, 8, shuffle=True))

    seen = []
    arguments = transformers.TrainingArguments(
        cls.__name__, num_train_epochs=2, save_steps=7, use_cpu=True, report_to=[], disable_tqdm=True
    )
    for checkpoint in (None, f"{cls.__name__}/checkpoint-7"):
        seen.append(Trainer(Model(4, 40), arguments, train_dataset=DATA).train(checkpoint).training_loss)
    return seen


def under_opacus(cls):
    from opacus import PrivacyEngine

    model, optimizer = model_and_optimizer()
    model, optimizer, loader = PrivacyEngine().make_private(
        module=model, optimizer=optimizer, data_loader=cls(DATA, 8, shuffle=True), noise_multiplier=1, max_grad_norm=1
    )
    return [train(model, optimizer, loader) for _ in range(2)], loader.num_workers


def under_ignite(cls):
    from ignite.engine import Engine
    from ignite.engine.deterministic import DeterministicEngine

    seen = []
    for kind in (Engine, DeterministicEngine):
        model, optimizer = model_and_optimizer()
        engine = kind(lambda _, batch, both=(model, optimizer): seen.extend(train(*both, [batch])))
        engine.run(cls(DATA, 6, shuffle=True), max_epochs=3, epoch_length=5)
    return seen


def weighted(generator=None):
    return WeightedRandomSampler(torch.arange(1.0, 41), 36, generator=generator)


def resumed_under_lightning(folder, make_loader, step, seed=0, one_cycle=False, **options):
    """The batches that an unbroken run has after a step, and those of a run that resumes from there."""

    def fit(path, callbacks):
        fitting = trainer(max_epochs=3, callbacks=callbacks, enable_checkpointing=not path, **DDP, **options)
        fitting.fit(model := Recorder(one_cycle), make_loader(), ckpt_path=path)
        return model.trained

    torch.manual_seed(seed)
    whole = fit(None, [ModelCheckpoint(folder, "{step}", every_n_train_steps=step, save_top_k=-1)])
    torch.manual_seed(seed)
    return whole[step:], fit(Path(folder, f"step={step}.ckpt"), [])


def resumed_under_fabric(**options):
    """The rest of an epoch, and what a loader gives that resumes there."""
    fabric = lightning.Fabric(accelerator="cpu", **DDP)
    fabric.launch()
    broken, resumed = (Loader(DATA, 4, **options) for _ in range(2))
    wrapped = fabric.setup_dataloaders(broken)
    for _ in range(3):
        list(wrapped)
    batches = iter(wrapped)
    next(batches), next(batches)
    state = broken.state_dict()
    rest = labels_of(batches)
    resumed.load_state_dict(state)
    return rest, labels_of(fabric.setup_dataloaders(resumed))


def kept_whole_under_lightning():
    half = Subset(DATA, range(RANK, 40, RANKS))
    trainer(max_epochs=1, **DDP).fit(model := Recorder(), Loader(half, 6, True, distributed=False))
    return model.trained


def under_both(script):
    return [torch.manual_seed(0) and script(cls) for cls in (DataLoader, Loader)]


ON_RANKS = [plain_loop, under_lightning, under_fabric, under_accelerate]
RESUMED = {
    "shuffle": lambda: Loader(DATA, 4, True),
    "workers": lambda: Loader(DATA, 4, True, num_workers=1),
    "weighted": lambda: Loader(DATA, 4, sampler=weighted()),
    "weighted by a generator": lambda: Loader(DATA, 4, sampler=weighted(torch.Generator().manual_seed(3))),
}


def main():
    distributed.init_process_group("gloo")
    seen = {script.__name__: under_both(script) for script in ON_RANKS}
    seen |= {name: resumed_under_lightning(name, make_loader, 7) for name, make_loader in RESUMED.items()}
    seen["fabric"] = resumed_under_fabric(shuffle=True, distributed=True)
    seen["whole"] = kept_whole_under_lightning()
    torch.save(seen, f"rank{RANK}.pt")
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
