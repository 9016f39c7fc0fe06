"""Each script in examples/ trains on small data."""

import pickle
import re
import runpy
import socket
import sys
from pathlib import Path

import numpy as np
import pytest

import made
from emnist_io import convert

EXAMPLES = made.ROOT / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run_example


def accuracies(printed):
    return [float(percent) for percent in re.findall(r"accuracy ([\d.]+)%", printed)]


def test_every_example_is_tested():
    source = Path(__file__).read_text()
    assert [path.name for path in EXAMPLES.glob("*.py") if f'"{path.name}"' not in source] == []


def test_cifar10(run, v1, monkeypatch):
    folder = Path("data/cifar-10-batches-py")
    folder.mkdir(parents=True)
    labels = np.arange(40) % 2
    batch = {"data": np.repeat(labels[:, None] * 200, 3072, axis=1).astype(np.uint8), "labels": labels.tolist()}
    for name in ("test_batch", *(f"data_batch_{number}" for number in range(1, 6))):
        (folder / name).write_bytes(pickle.dumps(batch))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": list("abcdefghij")}))
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *arguments: True)
    assert accuracies(run("cifar10.py", "--epochs", "6"))[-1] == 100


def test_custom_dataset(run):
    run("make_data.py")
    assert accuracies(run("custom_dataset.py", "leaves/train.csv"))[-1] > 85


def test_segmentation(run):
    run("make_data.py")
    assert accuracies(run("segmentation.py", "cells"))[-1] > 95


@pytest.mark.filterwarnings("ignore:::lightning")
def test_emnist_lightning(run):
    convert(made.kaggle_csv("emnist-balanced-train.csv", *made.glyphs(1000)), "train.h5")
    printed = run("emnist_lightning.py", "train.h5", "--epochs", "1")
    assert "waiting for data" in printed
    assert len(accuracies(printed)) == 1
    assert Path("profile.png").exists()


def test_finetune_ddp_trains_on_two_ranks(run, v1):
    run("make_data.py")
    script = str(EXAMPLES / "finetune_ddp.py")
    Path("start.py").write_text(
        f"import runpy, sys; sys.path.append({str(made.ROOT)!r}); from benchmarks import reference\n"
        "reference.torchvision()\n"
        f"runpy.run_path({script!r}, run_name='__main__')"
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = "--master-addr", "127.0.0.1", "--master-port", free.getsockname()[1]
    arguments = "pets", "--epochs", "2", "--size", "32", "--from-scratch"
    done = made.python("-m", "torch.distributed.run", *address, "--nproc-per-node", "2", "start.py", *arguments)
    assert len(accuracies(done.stdout)) == 2
    assert Path("finetune.pt").exists()
