import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps

import made
from emnist_io import DataError, open_dataset
from emnist_io.emnist.demo import demo_files
from train.__main__ import main

pytestmark = [pytest.mark.filterwarnings("ignore:::lightning"), pytest.mark.usefixtures("no_charts")]
IMAGES, LABELS = made.glyphs(120)


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    """Only a CPU gives bit-equal weights. The variable is for new processes, as this one may know the GPU already."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("lightning.pytorch.accelerators.CUDAAccelerator.is_available", staticmethod(lambda: False))


@pytest.fixture
def source():
    return made.kaggle_csv("emnist-balanced-train.csv", IMAGES, LABELS)


def train(*arguments):
    main([*map(str, arguments), "--report", "report.json"])
    return json.loads(Path("report.json").read_text())


def weights(folder):
    return torch.cat([value.reshape(-1) for value in torch.load(Path(folder, "last.ckpt"))["state_dict"].values()])


def test_the_demo_says_that_it_is_synthetic_learns_and_predicts(capsys):
    done = made.python("-m", "train", "--model", "mlp", "--epochs", 3, "--report", "report.json")
    assert "SYNTHETIC" in done.stdout.splitlines()[0] and "--data balanced" in done.stdout and done.stderr == ""
    report = json.loads(Path("report.json").read_text())
    assert report["accuracy"] > 0.8 and report["samples_per_second"] > 0 and 0 < report["data_wait_fraction"] < 1
    (folder,) = Path("runs").iterdir()
    pictures = {f"{name}.png" for name in ("confusion", "curves", "predictions", "profile")}
    assert set(os.listdir(folder)) == {"best.ckpt", "last.ckpt", "metrics.csv", "report.json", *pictures}
    for character in "K3E":
        page = Image.new("L", (400, 300), 230)
        ImageDraw.Draw(page).text((30, 20), character, 40, ImageFont.load_default(120))
        page.convert("RGB").save(f"{character}-dark.jpg")
        ImageOps.invert(page).save(f"{character}-light.png")
        Image.merge("LA", [Image.new("L", page.size), page.point(lambda v: 255 * (v < 128))]).save(
            f"{character}-clear.png"
        )
    pictures = [str(path) for path in Path().glob("?-*")]
    main(["predict", *pictures, "--checkpoint", str(folder / "last.ckpt")])
    assert [line.split("\t")[1] for line in capsys.readouterr().out.splitlines()] == [name[0] for name in pictures]


def test_the_demo_set_is_seeded(monkeypatch):
    monkeypatch.setattr("emnist_io.emnist.demo._PER_CLASS", {"train": 2, "test": 1})
    drawn = []
    for cache in ("a", "b"):
        monkeypatch.setenv("EMNIST_IO_CACHE_DIR", cache)
        drawn.append(open_dataset(demo_files()[0]))
    assert torch.equal(drawn[0][:][0], drawn[1][:][0]) and drawn[0].classes == made.BALANCED


@pytest.mark.parametrize("task", ["eigen", "read"])
def test_the_checksum_is_the_same_for_every_format_and_loader(source, task):
    made.require_module("nvidia.dali")
    ways = [(format, loader) for format in ("csv", "hdf5", "files", "tar") for loader in ("native", "torch", "dali")]
    reports = [
        train("--data", source, "--task", task, "--format", format, "--loader", loader, "--batch-size", 7 + number)
        for number, (format, loader) in enumerate([*ways, ("tar", "webdataset")])
    ]
    (checksum,) = {report["checksum"] for report in reports}
    if task == "eigen":
        assert checksum == pytest.approx(np.abs(np.linalg.eigvals(IMAGES / 255)).sum(), rel=1e-6)
    else:
        assert checksum == ((IMAGES.reshape(120, -1) / np.float32(255)).view(np.uint8) @ np.arange(1, 3137) + 1) @ (
            LABELS + 2
        )


def test_conversion_happens_once_until_the_source_changes(source):
    arguments = "--data", source, "--task", "read", "--format", "hdf5"
    first, second = train(*arguments), train(*arguments)
    made.kaggle_csv(source, IMAGES[::-1], LABELS)
    third = train(*arguments)
    assert first["conversion_seconds"] > 0 == second["conversion_seconds"] < third["conversion_seconds"]
    assert third["checksum"] != first["checksum"]


@pytest.mark.parametrize("config", sorted((made.ROOT / "configs").iterdir()), ids=lambda path: path.name)
def test_each_config_runs_and_flags_override_it(source, config):
    settings = train("--config", config, "--data", source, "--epochs", 1)["settings"]
    assert settings["epochs"] == 1 and f"batch_size: {settings['batch_size']}" in config.read_text()


def test_loaders_train_to_the_same_weights(source):
    made.require_module("nvidia.dali")
    for loader in ("native", "torch", "dali", "webdataset"):
        train("--data", source, *f"--loader {loader} --model mlp --epochs 2 --batch-size 16 --run-dir {loader}".split())
    assert torch.equal(weights("native"), weights("torch")) and torch.equal(weights("native"), weights("dali"))
    assert torch.load("webdataset/last.ckpt")["global_step"] == 14


class Killed(BaseException):
    pass


@pytest.mark.parametrize(("loader", "step"), [("native", 7), ("native", 11), ("dali", 5)])
def test_a_resumed_run_ends_with_the_same_weights(source, loader, step, monkeypatch):
    from train.classifier import Classifier

    made.require_module("nvidia.dali" if loader == "dali" else "torch")
    arguments = "--config", made.ROOT / "configs" / "cnn.yaml", "--data", source, "--batch-size", 16, "--loader", loader

    def die(self, *arguments):
        if self.global_step == step:
            raise Killed

    train(*arguments, "--run-dir", "whole")
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Classifier, "on_train_batch_start", die)
        train(*arguments, "--run-dir", "broken", "--checkpoint-every", 2)
    assert not torch.equal(weights("whole"), weights("broken"))
    accuracy = train("--resume", "broken/last.ckpt")["accuracy"]
    assert torch.equal(weights("whole"), weights("broken"))
    assert train("--resume", "broken/last.ckpt")["accuracy"] == accuracy
    train("--resume", "broken/last.ckpt", "--epochs", 4)
    assert torch.load("broken/last.ckpt")["global_step"] == 28


def test_two_devices_on_cpus_convert_once_and_agree_with_one(source):
    flags = "--format tar --devices 2 --batch-size 8 --run-dir two --model mlp".split()
    done = made.python("-m", "train", "--data", source, *flags)
    assert done.stdout.count("Converted") == done.stdout.count("samples/s") == 1
    two = json.loads(Path("two/report.json").read_text())
    assert train("--resume", "two/last.ckpt", "--devices", 1, "--batch-size", 16)["accuracy"] == two["accuracy"]
    made.python("-m", "train", "--data", source, "--task", "eigen", "--devices", 2, "--report", "two.json")
    assert (
        json.loads(Path("two.json").read_text())["checksum"] == train("--data", source, "--task", "eigen")["checksum"]
    )


def test_ctrl_c_ends_a_run_and_leaves_a_checkpoint(source):
    command = [sys.executable, "-m", "train", "--data", source, *"--epochs 100000 --run-dir run --model mlp".split()]
    # A shell's background job ignores SIGINT, and children inherit that. They do not inherit a handler.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, before)
    with process:
        try:
            while not Path("run/last.ckpt").exists() and process.poll() is None:
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == -signal.SIGINT and "Traceback" not in errors and weights("run").isfinite().all()


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (["--data", "absent.csv"], FileNotFoundError, "absent.csv"),
        (["--epochs", "0"], ValueError, "--epochs must be at least 1"),
        (["--task", "sing"], ValueError, "task"),
        (["--loader", "webdataset", "--format", "csv"], ValueError, "tar shards only"),
        (["--resume", "emnist-balanced-train.csv"], DataError, "not a checkpoint"),
    ],
)
def test_mistakes_are_explained(source, arguments, error, words):
    with pytest.raises(error, match=words):
        main(arguments)


def test_help_names_every_flag(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    shown = capsys.readouterr().out
    assert all(flag in shown for flag in ("--test-data", "--batch-size", "{ocr,eigen,read}", "predict"))


def test_an_unlabelled_test_file_beside_the_data_is_passed_over(source, capsys):
    np.savetxt("emnist-balanced-test.csv", IMAGES.reshape(120, -1), fmt="%d", delimiter=",")
    train("--data", source, "--model", "mlp", "--epochs", 1)
    assert "12 of those, held out" in capsys.readouterr().out


def test_rotate_and_shift_change_the_training_images_with_every_loader(source):
    made.require_module("nvidia.dali")

    def trained(loader, *flags):
        folder = f"{loader}-{len(flags)}"
        train("--data", source, "--model", "mlp", "--epochs", 1, "--loader", loader, "--run-dir", folder, *flags)
        return weights(folder)

    moved = {
        loader: trained(loader, "--rotate", 20, "--shift", 2) for loader in ("native", "dali", "torch", "webdataset")
    }
    assert not any(torch.equal(moved[loader], trained(loader)) for loader in moved)


@pytest.mark.parametrize("loader", ["native", "dali", "torch", "webdataset"])
def test_photographs_are_trained_on_with_every_loader(loader, capsys):
    made.require_module("nvidia.dali")
    for n in range(40):
        colors = made.photograph(40 + n, 70 - n, n) // np.uint8([(1, 8, 8), (8, 8, 1)][n % 2])
        made.folder({f"{('red', 'blue')[n % 2]}/{n}.jpg": made.png(colors, "JPEG")})
    with pytest.raises(ValueError, match="several sizes.*--image-size"):
        train("--data", "data")
    flags = "--image-size", 16, "--batch-size", 8, "--model", "mlp", "--run-dir", "run", "--loader", loader
    assert train("--data", "data", *flags)["accuracy"] == 1
    main(["predict", "data/blue/1.jpg", "--checkpoint", "run/last.ckpt"])
    assert "1.jpg\tblue" in capsys.readouterr().out


def test_a_color_picture_among_gray_ones_needs_a_mode():
    for n in range(40):
        pixels = np.full((20 + n, 20, 3), 255 * (n // 20), np.uint8)
        made.folder({f"{'ab'[n // 20]}/{n:02}.png": made.png(pixels if n == 1 else pixels[..., 0])})
    flags = "--data", "data", "--image-size", 16, "--batch-size", 8, "--model", "mlp", "--run-dir", "run"
    with pytest.raises(DataError, match="01.png.*mode="):
        train(*flags)
    assert train(*flags, "--mode", "L", "--run-dir", "again")["accuracy"] == 1


@pytest.mark.parametrize(
    "route",
    ["state_dict", "state_dict/network.1.bias", "hyper_parameters/classes", "hyper_parameters/settings/model", "loops"],
)
def test_a_checkpoint_with_a_missing_key_is_named(route):
    checkpoint = part = torch.load(made.ROOT / "tests" / "stored" / "v1" / "last.ckpt")
    *above, key = route.split("/")
    for each in above:
        part = part[each]
    del part[key]
    torch.save(checkpoint, "a.ckpt")
    for arguments in (["--resume", "a.ckpt"], ["predict", "a.png", "--checkpoint", "a.ckpt"])[: 1 + (route != "loops")]:
        with pytest.raises(DataError, match=f"a.ckpt.*lacks '{route}'"):
            main(arguments)
