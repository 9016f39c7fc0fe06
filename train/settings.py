"""Flags and YAML configs, through one parser."""

import argparse
import typing
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from jsonargparse import ArgumentParser

from .checkpoints import read_checkpoint

_ABOUT = """Train a small OCR model, or time the loading, and see where the time goes.
With no --data it runs offline on a synthetic demo set."""

_EXAMPLES = """examples:
  python -m train --data balanced
  python -m train --data emnist-balanced-train.csv --format hdf5 --model mlp
  python -m train --config configs/cnn.yaml
  python -m train predict letter.png --checkpoint runs/NAME/last.ckpt"""

_HELP = {
    "data": "a file, folder, URL or glob in any format, or an EMNIST split to download (balanced, letters, ...)",
    "test_data": 'for the accuracy; by default the "test" file beside a "train" file, else a tenth held out',
    "storage_options": "for URLs, as in fsspec: '{\"anon\": true}'. They are not saved, so give them again to resume",
    "shuffle": "blocks reads large pieces, for data that is remote or larger than memory",
    "format": "convert to this once, into the cache, and read that; by default the data is read as it is",
    "loader": "ours, the stock DataLoader, the webdataset library, or NVIDIA DALI",
    "task": "train a classifier, take every image's eigenvalues, or only load",
    "model": "the MLP is light enough for the loader to matter on a CPU",
    "epochs": "by default 3 for ocr, else 1",
    "batch_size": "on each device",
    "learning_rate": "the peak of the one-cycle schedule",
    "image_size": "for photographs: train on random crops of this many pixels a side, and test on the middle",
    "rotate": "turn each training image by up to this many degrees",
    "shift": "move each training image by up to this many pixels, rounded to whole ones",
    "seed": "for the weights, the order and the augmentation",
    "devices": "GPUs on each node, or CPU processes where there is no GPU",
    "nodes": "machines, under torchrun or Slurm",
    "workers": "loader threads; with --loader torch, processes",
    "cache": "what to keep in memory",
    "label": "the column with the labels, or first, last or none, where that cannot be detected",
    "images": "the name of the training images in their file, where several arrays would fit",
    "labels": "the training labels: another file or a table, a name in the data, or parent for the innermost folders",
    "test_labels": 'likewise for the test data; by default --labels, with "test" in the place of "train"',
    "shape": "H W, C H W or H W C of one stored image, where that cannot be detected",
    "pixels": "true to divide the values by 255, false to keep them; by default the values decide",
    "mode": "convert every picture to these channels, as Pillow does",
    "run_dir": "for the checkpoint, picture and report; by default a new folder under runs/",
    "checkpoint_every": "steps between checkpoints; one is also written after each epoch",
    "resume": "continue from this checkpoint, with its settings unless you give others",
    "report": "also write the figures to this JSON file",
}


PATHS = ("data", "test_data", "labels", "test_labels")  # the settings that may be a path or a URL


@dataclass
class Settings:
    data: str | None = None
    test_data: str | None = None
    format: Literal["csv", "hdf5", "files", "tar"] | None = None
    loader: Literal["native", "torch", "webdataset", "dali"] = "native"
    task: Literal["ocr", "eigen", "read"] = "ocr"
    model: Literal["cnn", "mlp"] = "cnn"
    epochs: int | None = None
    batch_size: int = 128
    learning_rate: float = 0.005
    image_size: int | None = None
    rotate: float = 0.0
    shift: float = 0.0
    seed: int = 0
    devices: int = 1
    nodes: int = 1
    workers: int | None = None
    cache: Literal["auto", "none", "host", "device"] = "auto"
    label: str | None = None
    images: str | None = None
    labels: str | None = None
    test_labels: str | None = None
    shape: list[int] | None = None
    pixels: bool | None = None
    mode: Literal["L", "RGB", "RGBA"] | None = None
    run_dir: str | None = None
    checkpoint_every: int = 200
    resume: str | None = None
    report: str | None = None
    storage_options: dict[str, Any] | None = None
    shuffle: Literal["all", "blocks"] = "all"

    @property
    def passes(self) -> int:
        return self.epochs or (3 if self.task == "ocr" else 1)

    @property
    def order(self) -> bool | str:
        """As ``Loader`` takes it for ``shuffle``."""
        return self.shuffle == "all" or "blocks"

    def to_keep(self) -> dict[str, Any]:
        unkept = ("resume", "report", "run_dir", "storage_options")
        return {name: value for name, value in asdict(self).items() if name not in unkept}


def _help() -> str:
    """jsonargparse's own would show a type such as Optional[Literal[...]] beside every flag."""
    shown = argparse.ArgumentParser(
        "python -m train",
        "%(prog)s [flags] | predict IMAGE... --checkpoint C",
        _ABOUT,
        _EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    shown.add_argument(
        "--config", metavar="FILE", help="YAML with these names as keys (batch_size: 64); later flags win"
    )
    shown.add_argument("--print_config", action="store_true", help="print the settings as YAML")
    for field in fields(Settings):
        kind = next((each for each in typing.get_args(field.type) if typing.get_args(each)), field.type)
        choices = typing.get_args(kind) if typing.get_origin(kind) is Literal else None
        choices = ("true", "false") if field.name == "pixels" else choices
        default = "" if field.default is None else f" (default: {field.default})"
        metavar = (
            None
            if choices
            else "N"
            if "str" not in str(kind)
            else "KEY"
            if field.name in ("label", "images")
            else "JSON"
            if field.name == "storage_options"
            else "PATH"
        )
        shown.add_argument(_flag(field.name), choices=choices, metavar=metavar, help=_HELP[field.name] + default)
    return shown.format_help()


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class _Parser(ArgumentParser):
    def format_help(self, formatter: Any = None) -> str:
        return _help()

    def error(self, message: str, ex: Exception | None = None) -> Any:
        raise ValueError(" ".join(message.split())[:300] + " (see --help)")


def _check(settings: Settings) -> None:
    least = {"epochs": 1, "batch_size": 1, "devices": 1, "nodes": 1, "checkpoint_every": 1, "workers": 0, "seed": 0}
    least["image_size"] = 1
    for name, bound in least.items():
        if getattr(settings, name) is not None and getattr(settings, name) < bound:
            raise ValueError(f"{_flag(name)} must be at least {bound}, not {getattr(settings, name)}.")
    if settings.loader == "webdataset" and settings.format not in (None, "tar"):
        raise ValueError("--loader webdataset reads tar shards only. Drop --format, or pass --format tar.")
    if settings.loader == "webdataset" and settings.devices * settings.nodes > 1:
        raise ValueError(
            "--loader webdataset hangs when ranks get unequal shards. Use the native loader on several devices."
        )
    if settings.loader in ("torch", "webdataset") and settings.resume:
        raise ValueError("--resume needs --loader native or dali.")
    if settings.loader in ("torch", "webdataset") and settings.shuffle == "blocks":
        raise ValueError("--shuffle blocks needs --loader native or dali.")
    if settings.resume and settings.task != "ocr":
        raise ValueError("--resume is for --task ocr.")


def parse(argv: list[str]) -> Settings:
    parser = _Parser(prog="python -m train")
    parser.add_argument("--config", action="config")
    for field in fields(Settings):
        flags = dict.fromkeys([f"--{field.name}", _flag(field.name)])
        kind: Any = {"type": int, "nargs": "+"} if field.name == "shape" else {"type": field.type}
        parser.add_argument(*flags, default=field.default, **kind)
    found = parser.parse_args(argv)
    if found.resume:
        kept = read_checkpoint(found.resume)["hyper_parameters"]["settings"]
        parser.set_defaults(kept)
        found = parser.parse_args(argv)
        # The schedule and Lightning's count of steps are tied to the samples in a step.
        before, now = (each["batch_size"] * each["devices"] * each["nodes"] for each in (kept, found))
        if before != now or kept["model"] != found.model:
            raise ValueError(
                f"The checkpoint has the {kept['model']} with {before} samples a step (batch size x devices), "
                f"but this run has the {found.model} with {now}."
            )
    settings = Settings(**{field.name: found[field.name] for field in fields(Settings)})
    _check(settings)
    return settings
