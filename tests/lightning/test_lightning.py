import json
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, Subset

import clock
import made
from clock import slowly
from emnist_io import Loader, open_dataset
from emnist_io import transforms as T
from emnist_io.codecs import filters
from emnist_io.lightning import EmnistDataModule, ThroughputProfiler
from emnist_io.loading.device import cuda
from emnist_io.loading.execution import runners
from emnist_io.loading.sampling import order
from emnist_io.storage import mapped
from recording import Recorder, trainer

pytestmark = [pytest.mark.filterwarnings("ignore:::lightning"), pytest.mark.filterwarnings("ignore:.*LeafSpec")]


@pytest.fixture
def data():
    return open_dataset(made.numbered("a.h5", 43))


def test_limited_epochs_each_start_at_their_own_beginning(loader_class, data):
    trainer(max_epochs=3, limit_train_batches=2).fit(model := Recorder(), loader_class(data, 5, True, seed=1))
    assert made.flat(model.trained) == made.flat(order.permutation(43, 1, epoch)[:10].tolist() for epoch in range(3))


def test_the_module_takes_a_batch_sampler_for_training_alone(data):
    module = EmnistDataModule(data, val_data=data, batch_size=40, batch_sampler=[[3, 1], [2]])
    trainer(max_epochs=1).fit(model := Recorder(), module)
    assert model.trained == [[3, 1], [2]]
    assert [len(labels) for _, labels in module.val_dataloader()] == [40, 3]


def test_predict_and_overfit_rebuild_the_loader(loader_class, data):
    class Module(Recorder):
        def predict_dataloader(self):
            return loader_class(data, batch_size=10, num_workers=1)

    assert made.flat(trainer().predict(Recorder(), loader_class(data, 10, drop_last=True))) == list(range(43))
    assert made.flat(trainer().predict(Module())) == list(range(43))
    assert made.flat(trainer().predict(Recorder(), datamodule=EmnistDataModule("a.h5", "a.h5"))) == list(range(43))
    trainer(max_epochs=2, overfit_batches=2).fit(model := Recorder(), loader_class(data, 3, True))
    assert model.trained == [[0, 1, 2], [3, 4, 5]] * 2


@pytest.mark.parametrize(("one_cycle", "in_module"), [(False, False), (True, True), (True, False)])
@pytest.mark.parametrize("validate", [False, True])
def test_resume_from_every_checkpoint_gives_the_remaining_batches(loader_class, data, one_cycle, in_module, validate):
    class Module(EmnistDataModule):
        def _loader(self, dataset, **options):
            return loader_class(dataset, 10, **options)

    def fit(path=None, callbacks=()):
        model, tested = Recorder(one_cycle), data if validate else None
        inputs = (
            [Module(data, tested, seed=1)]
            if in_module
            else [loader_class(data, 10, True, seed=1), tested and Loader(data, 50)]
        )
        if not in_module:
            next(iter(inputs[0]))  # A look at the data beforehand changes nothing.
        trainer(max_epochs=3, callbacks=list(callbacks), enable_checkpointing=bool(callbacks)).fit(
            model, *inputs, ckpt_path=path
        )
        return model

    steps = ModelCheckpoint("steps", "{step}", every_n_train_steps=1, save_top_k=-1)
    whole = fit(callbacks=[steps, ModelCheckpoint("epochs", "{step}", every_n_epochs=1, save_top_k=-1)])
    for folder, step in [
        ("steps", 2),
        ("steps", 4),
        ("steps", 5),
        ("steps", 6),
        ("steps", 13),
        ("epochs", 5),
        ("epochs", 10),
    ]:
        resumed = fit(f"{folder}/step={step}.ckpt")
        assert resumed.trained == whole.trained[step:], (folder, step)
        assert resumed.weight == whole.weight


def profile(loader, model=None, callbacks=(), **options):
    profiler = ThroughputProfiler("profile.json", warmup_steps=2)
    trainer(max_epochs=1, callbacks=[profiler, *callbacks], **options).fit(model or Recorder(), loader)
    assert json.loads(Path("profile.json").read_text()) == profiler.report
    return profiler.report


@pytest.mark.parametrize("slow", ["read", "decode", "transform", "batch_transform", "copy", "lightning_copy"])
def test_the_profiler_names_the_stage_that_was_slowed(slow, monkeypatch, capsys, own_clock):
    monkeypatch.setattr(runners, "TASK_BYTES", 1)
    path = made.h5("a.h5", {"compression": "gzip", "chunks": (1, 6, 6)}, images=made.glyphs(16, 6)[0], labels=range(16))
    data = open_dataset(path, cache="none", transform=slowly(made.clone) if slow == "transform" else None)
    data[0]
    model = Recorder()
    if slow == "read":
        monkeypatch.setattr(mapped.MappedStore, "gather", slowly(mapped.MappedStore.gather))
    if slow == "decode":
        monkeypatch.setattr(filters, "_undo", slowly(filters._undo))
    if slow == "copy":
        monkeypatch.setattr(cuda, "can_pin", lambda: True)
        monkeypatch.setattr(cuda, "pinned_copy", slowly(torch.clone))
    if slow == "lightning_copy":
        model.transfer_batch_to_device = slowly(lambda batch, *_: batch)
    batch_transform = slowly(torch.clone) if slow == "batch_transform" else None
    loader = Loader(data, 1, num_workers=1, processes=False, pin_memory=slow == "copy", batch_transform=batch_transform)
    report = profile(loader, model)
    stage = slow.rpartition("_")[2]
    assert (report["bound"], report["slowest_stage"]) == ("input", stage)
    assert f"mostly in {stage}" in capsys.readouterr().out and report["max_speedup"] > 1.5


def test_the_times_of_worker_processes_reach_the_loader(own_clock):
    loader = Loader(open_dataset(made.numbered("a.h5", 10), transform=slowly(made.clone)), 2, num_workers=2)
    list(loader)
    assert loader.stats()["transform_seconds"] == pytest.approx(10 * 0.04, abs=0.01)


def test_slow_models_and_callbacks_are_not_blamed_on_the_loader(data, own_clock):
    class Dawdler(Callback):
        def on_train_batch_end(self, *arguments):
            clock.sleep(0.04)

    report = profile(Loader(data, 5), Recorder(pause=0.04), [Dawdler()], logger=CSVLogger("logs"), log_every_n_steps=2)
    assert report["bound"] == "model" and report["steps"] == 7
    assert report["megabytes_per_second"] * 1e6 / report["samples_per_second"] == pytest.approx(36 * 4 + 8)
    assert "throughput/samples_per_second" in next(Path("logs").rglob("metrics.csv")).read_text()


def test_the_profiler_takes_other_loaders(data, own_clock):
    report = profile(DataLoader(data, 5, collate_fn=slowly(torch.utils.data.default_collate)))
    assert report["bound"] == "input" and report["stages"] is None


def test_a_training_sampler_does_not_reach_validation(data):
    trainer(max_epochs=1).fit(model := Recorder(), EmnistDataModule(data, val_data=data, sampler=[3, 1]))
    assert model.trained == [[3, 1]] and model.validated == [list(range(43))]


def test_the_data_module_gives_each_part_its_own_data_and_transform(data):
    parts = [Subset(data, rows) for rows in (range(20), range(20, 30), range(30, 43))]
    module = EmnistDataModule(
        parts[0], parts[1], val_data=parts[2], transform=made.NEGATED, eval_transform=T.Normalize(0, 2)
    )
    module.setup("fit")
    hooks = module.train_dataloader, module.test_dataloader, module.predict_dataloader, module.val_dataloader
    for hook, part, factor in zip(hooks, [0, 1, 1, 2], [-1, 0.5, 0.5, 0.5], strict=True):
        ((images, labels),) = hook()
        assert sorted(labels.tolist()) == list(parts[part].indices) and torch.equal(images, data[labels][0] * factor)


def test_the_data_module_refuses_that_only_training_is_normalized(data):
    for name in ("batch_transform", "transform"):
        with pytest.raises(ValueError, match=f"^{name} applies to training alone.*eval_transform"):
            EmnistDataModule(data, data, **{name: T.Normalize(1, 2)})
        with pytest.raises(ValueError, match="training alone"):
            EmnistDataModule(data, data.with_transform(T.CenterCrop(6)), **{name: T.Normalize(1, 2)})
        EmnistDataModule(data, data.with_transform(T.Normalize(1, 2)), **{name: T.Normalize(1, 2)})
        with pytest.raises(ValueError, match="training alone"):
            EmnistDataModule(data, data, eval_transform=T.Compose([]), **{name: T.Normalize(1, 2)})
        EmnistDataModule(data, data, eval_transform=T.Compose([]), **{name: torch.neg})
        EmnistDataModule(data, data, **{name: T.RandomRotation(5)}), EmnistDataModule(data, **{name: torch.neg})
    with pytest.raises(ValueError, match="training alone"):
        EmnistDataModule(data.with_transform(T.Normalize(1, 2)), "a.h5")


def test_the_data_module_never_validates_on_the_test_data(data):
    module = EmnistDataModule(data, data)
    module.setup("fit")
    assert module.val_dataloader() == [] and len(module.test_dataloader())
