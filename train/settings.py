"""Flags and YAML configs, through one parser."""

import argparse
import math
import os
import sys
import typing
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal

import yaml
from jsonargparse import ArgumentParser

from emnist_io.base.errors import printable

_ABOUT = """Train a small OCR model, or time the loading, and see where the time goes.
With no --data it runs offline on a synthetic demo set."""

_EXAMPLES = """examples:
  python -m train --data balanced
  python -m train --data emnist-balanced-train.csv --format hdf5 --model mlp
  python -m train --config configs/best.yaml --data balanced
  python -m train predict letter.png --checkpoint runs/NAME/best.ckpt
  python -m train export --checkpoint runs/NAME/best.ckpt"""

_HELP = {
    "data": "a file, folder, URL or glob in any format, or an EMNIST split to download (balanced, letters, ...)",
    "test_data": 'for the accuracy; by default the "test" file beside a "train" file, else a tenth held out',
    "val_data": "for choosing the best epoch; by default a part of the training data",
    "val_fraction": "the size of that part, which the seed picks; with 0 the last epoch counts as the best",
    "split_column": "the column that says train, val or test, or none; by default one called split, usage or the like",
    "copies": "for an image that is both held out and in the training data: hold it out, or train on it; by default "
    "it is held out, unless other files share over 1%% of their images, which is an error",
    "storage_options": "for URLs, as in fsspec: '{\"anon\": true}'. They are not saved, so give them again to resume",
    "shuffle": "blocks reads large pieces, for data that is remote or larger than memory",
    "format": "convert to this once, into the cache, and read that; by default the data is read as it is",
    "loader": "ours, the stock DataLoader, the webdataset library, or NVIDIA DALI",
    "task": "train a classifier, take every image's eigenvalues, or only load",
    "model": "the MLP is light enough for the loader to matter on a CPU, and the resnet is the strongest",
    "epochs": "by default 3 for ocr, else 1",
    "patience": "stop when validation has not improved for this many epochs",
    "balance": "learn as if all classes were equally common, and choose the best epoch by their mean accuracy",
    "accelerator": "auto takes CUDA if there is any, and else the CPU",
    "precision": "as in Lightning; on a CPU, bf16-mixed pays only if the processor has instructions for it",
    "compile": "run the model through torch.compile",
    "logger": "also log to the folder tensorboard/ of the run",
    "augment": "transforms from emnist_io.transforms, best given in the config: [RandomRotation: {degrees: 10}]",
    "batch_size": "on each device",
    "learning_rate": "the peak of the one-cycle schedule",
    "image_size": "for large images: train on random crops of this many pixels a side, and test on the middle",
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
    "val_labels": "likewise for --val-data",
    "shape": "H W, C H W or H W C of one stored image, where that cannot be detected",
    "pixels": "true to divide the values by 255, false to keep them; by default the stored type decides",
    "text_encoding": "of a table that is not UTF-8, such as cp1252",
    "mode": "convert every image to these channels, as Pillow does",
    "run_dir": "for the checkpoints, charts and report; by default a new folder under runs/",
    "checkpoint_every": "steps between checkpoints; one is also written after each epoch",
    "resume": "continue from this checkpoint, with its settings unless you give others",
    "report": "also write the figures to this JSON file",
}

_METAVARS = {
    "text_encoding": "NAME",
    "label": "KEY",
    "split_column": "KEY",
    "images": "KEY",
    "storage_options": "JSON",
    "augment": "LIST",
}

PATHS = ("data", "test_data", "val_data", "labels", "test_labels", "val_labels")  # which may be a path or a URL

_MINIMUMS = {
    "epochs": 1,
    "batch_size": 1,
    "devices": 1,
    "nodes": 1,
    "checkpoint_every": 1,
    "workers": 0,
    "seed": 0,
    "image_size": 1,
    "patience": 1,
}


@dataclass
class Settings:
    """The settings of one run. Each field is a flag and a key of a YAML config, and ``_HELP`` says what it means."""

    data: str | None = None
    test_data: str | None = None
    format: Literal["csv", "hdf5", "files", "tar"] | None = None
    loader: Literal["native", "torch", "webdataset", "dali"] = "native"
    task: Literal["ocr", "eigen", "read"] = "ocr"
    model: Literal["cnn", "mlp", "resnet"] = "cnn"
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
    text_encoding: str | None = None
    mode: Literal["L", "RGB", "RGBA"] | None = None
    run_dir: str | None = None
    checkpoint_every: int = 200
    resume: str | None = None
    report: str | None = None
    storage_options: dict[str, Any] | None = None
    shuffle: Literal["all", "blocks"] = "all"
    val_data: str | None = None
    val_labels: str | None = None
    val_fraction: float = 0.05
    split_column: str | None = None
    copies: Literal["hold-out", "train"] | None = None
    patience: int | None = None
    balance: bool = False
    augment: list[Any] | None = None
    accelerator: Literal["auto", "cpu", "cuda", "gpu", "mps"] = "auto"
    precision: Literal[32, 16, "bf16", "32-true", "16-mixed", "bf16-mixed"] = 32
    compile: bool = False
    logger: Literal["none", "tensorboard"] = "none"

    @property
    def num_epochs(self) -> int:
        """The number of epochs to run."""
        if self.epochs:
            return self.epochs
        return 3 if self.task == "ocr" else 1

    @property
    def order(self) -> bool | str:
        """The setting ``shuffle`` as ``Loader`` takes it: True or "blocks"."""
        if self.shuffle == "all":
            return True
        return "blocks"

    def to_keep(self) -> dict[str, Any]:
        """Return the settings for checkpoints and reports: all but this call's own paths and what holds secrets."""
        unkept = ("resume", "report", "run_dir", "storage_options")
        return {name: value for name, value in asdict(self).items() if name not in unkept}


def program() -> str:
    """Return the command by which the user has started this program, for messages."""
    if os.path.basename(sys.argv[0]) == "emnist-train":
        return "emnist-train"
    return "python -m train"


def _help_arguments(name: str, annotation: Any, default: Any) -> dict[str, Any]:
    """Return the arguments of argparse's ``add_argument`` that show one setting in --help."""
    text = _HELP[name]
    if annotation is bool:
        return {"action": "store_true", "help": text}
    if default is not None:
        text += f" (default: {default})"
    if name == "pixels":
        return {"choices": ("true", "false"), "help": text}
    # Of `Literal[...] | None`, take the Literal.
    kind = next(filter(typing.get_args, typing.get_args(annotation)), annotation)
    if typing.get_origin(kind) is Literal:
        return {"choices": typing.get_args(kind), "help": text}
    metavar = "PATH" if "str" in str(kind) else "N"
    return {"metavar": _METAVARS.get(name, metavar), "help": text}


def _help() -> str:
    """Return the text of --help. jsonargparse's would show a type such as Optional[Literal[...]] beside every flag."""
    shown = argparse.ArgumentParser(
        program(),
        "%(prog)s [flags] | predict IMAGE... --checkpoint C | export --checkpoint C",
        _ABOUT,
        _EXAMPLES.replace("python -m train", program()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    shown.add_argument(
        "--config", metavar="FILE", help="YAML with these names as keys (batch_size: 64); later flags win"
    )
    shown.add_argument("--print_config", action="store_true", help="print the settings as YAML")
    for field in fields(Settings):
        shown.add_argument(_flag(field.name), **_help_arguments(field.name, field.type, field.default))
    return shown.format_help()


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class _Parser(ArgumentParser):
    """jsonargparse's parser with our own help. A wrong flag raises ``ValueError``, and does not end the process."""

    def format_help(self, formatter: Any = None) -> str:
        return _help()

    def error(self, message: str, ex: Exception | None = None) -> Any:
        raise ValueError(printable(" ".join(message.split()))[:300] + " (see --help)")


def _check_numbers(settings: Settings) -> None:
    if settings.seed >= 2**32:
        raise ValueError(f"--seed must be below {2**32}, not {settings.seed}.")
    for name, minimum in _MINIMUMS.items():
        value = getattr(settings, name)
        if value is not None and value < minimum:
            raise ValueError(f"{_flag(name)} must be at least {minimum}, not {value}.")
    if not 0 <= settings.val_fraction < 1:
        raise ValueError(f"--val-fraction must be at least 0 and below 1, not {settings.val_fraction}.")
    if not 0 < settings.learning_rate < math.inf:
        raise ValueError(f"--learning-rate must be above 0, not {settings.learning_rate}.")
    for name in ("rotate", "shift"):
        if not math.isfinite(getattr(settings, name)):
            raise ValueError(f"{_flag(name)} must be a number, not {getattr(settings, name)}.")


def _check_values(settings: Settings) -> None:
    """Check each setting by itself."""
    for field in fields(Settings):
        if field.default is not None and getattr(settings, field.name) is None:
            raise ValueError(f"{_flag(field.name)} needs a value, not null.")
    _check_numbers(settings)
    if settings.shape is not None and (len(settings.shape) not in (2, 3) or min(settings.shape) < 1):
        raise ValueError(f"--shape must be two or three sizes, not {settings.shape}.")
    if settings.augment:
        from .augment_setting import (  # These import torch, which --help should not wait for.
            normalizations,
            transforms_of,
        )

        transforms_of(settings.augment)
        normalizations(settings.augment)


def _refuse_repeated_keys(node: yaml.Node | None) -> None:
    """Raise if a key is set twice, as YAML's loaders keep only its last value. batch_size and batch-size are one."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _refuse_repeated_keys(item)
    elif isinstance(node, yaml.MappingNode):
        lines: dict[str, int] = {}
        for key, value in node.value:
            name = str(key.value).replace("-", "_")
            line = key.start_mark.line + 1
            if name in lines:
                raise ValueError(f"{key.value!r} is set in line {lines[name]} and again in line {line}. Keep one.")
            lines[name] = line
            _refuse_repeated_keys(value)


def _settings_of(args: Any) -> Settings:
    return Settings(**{field.name: args[field.name] for field in fields(Settings)})


def _check_configs(parser: ArgumentParser, argv: list[str]) -> None:
    """Check each config file by itself, so that an error can name it."""
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--config", action="append", nargs="?", default=[])
    for path in filter(os.path.isfile, filter(None, finder.parse_known_args(argv)[0].config)):
        try:
            _refuse_repeated_keys(yaml.compose(Path(path).read_bytes(), yaml.SafeLoader))
            _check_values(_settings_of(parser.parse_args(["--config", path])))
        except (ValueError, yaml.YAMLError) as error:
            raise ValueError(f"{path}: {' '.join(str(error).split())}") from None


def _check(settings: Settings) -> None:
    _check_values(settings)
    if settings.val_labels and not settings.val_data:
        raise ValueError("--val-labels needs --val-data.")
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


def _make_parser() -> _Parser:
    parser = _Parser(prog="python -m train")
    parser.add_argument("--config", action="config")
    for field in fields(Settings):
        flags = dict.fromkeys([f"--{field.name}", _flag(field.name)])
        kind: dict[str, Any] = {"type": field.type}
        if field.name == "shape":
            kind = {"type": int, "nargs": "+"}
        elif field.type is bool:
            kind |= {"nargs": "?", "const": True}
        parser.add_argument(*flags, default=field.default, **kind)
    return parser


def _samples_per_step(settings: Any) -> int:
    return settings["batch_size"] * settings["devices"] * settings["nodes"]


def _parse_resumed(parser: ArgumentParser, argv: list[str], checkpoint: str) -> Any:
    """Parse the flags with the checkpoint's settings as defaults. Raise if they change what must stay."""
    from .augment_setting import normalizations  # These import torch, which --help should not wait for.
    from .checkpoints import read_checkpoint

    kept = read_checkpoint(checkpoint)["hyper_parameters"]["settings"]
    # A run keeps the training data that it had, even if its checkpoint is older than these settings.
    parser.set_defaults({"val_fraction": 0.0, "split_column": "none", "copies": "train"} | kept)
    args = parser.parse_args(argv)
    # The schedule and Lightning's count of steps are tied to the samples in a step.
    before = _samples_per_step(kept)
    now = _samples_per_step(args)
    if before != now or kept["model"] != args.model:
        raise ValueError(
            f"The checkpoint has the {kept['model']} with {before} samples a step (batch size x devices), "
            f"but this run has the {args.model} with {now}."
        )
    if normalizations(kept.get("augment")) != normalizations(args.augment):
        raise ValueError("Normalize is part of the model, so it must stay as the checkpoint has it.")
    return args


def parse(argv: list[str]) -> Settings:
    """Return the checked settings from the flags, the configs, and the checkpoint that is resumed."""
    parser = _make_parser()
    _check_configs(parser, argv)
    args = parser.parse_args(argv)
    if args.resume:
        args = _parse_resumed(parser, argv, args.resume)
    settings = _settings_of(args)
    _check(settings)
    return settings
