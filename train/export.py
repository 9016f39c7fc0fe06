"""``python -m train export``: a checkpoint's model as files that need no code of ours."""

import argparse
import importlib.util
import json
import logging
import os
import warnings
from pathlib import Path

import torch
from torch import nn

from emnist_io.cli.console import printing_safely, say
from emnist_io.storage.atomic import atomic_file, write_json

from .checkpoints import read_model
from .settings import program


class _Pooled(nn.Module):
    """``AdaptiveMaxPool2d``, for which ONNX has no operator unless the windows are all alike."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        for axis in (2, 3):
            length = images.shape[axis]
            spans = [(at * length // self._size, -(-(at + 1) * length // self._size)) for at in range(self._size)]
            images = torch.stack([images.narrow(axis, low, high - low).amax(axis) for low, high in spans], axis)
        return images


class _Exported(nn.Module):
    """The network in a form that ONNX can express, with its weights in the usual memory layout."""

    def __init__(self, network: nn.Sequential) -> None:
        super().__init__()
        layers = [_Pooled(x.output_size) if isinstance(x, nn.AdaptiveMaxPool2d) else x for x in network]  # type: ignore[arg-type]
        self.network = nn.Sequential(*layers).to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.network(images)


def export(argv: list[str]) -> None:
    about = "Write model.pt2 (torch.export), model.onnx and classes.json. Both models also hold the class names."
    parser = argparse.ArgumentParser(f"{program()} export", description=about)
    parser.add_argument("--checkpoint", required=True, help="best.ckpt of a training run, or the run's folder")
    parser.add_argument("--out", metavar="FOLDER", help="by default the checkpoint's folder")
    with printing_safely():
        args = parser.parse_args(argv)
    model, given = read_model(args.checkpoint), args.checkpoint
    folder, names = (
        Path(args.out or (given if os.path.isdir(given) else os.path.dirname(given))),
        json.dumps(model.classes),
    )
    example, free = (torch.zeros(2, *model.shape),), ({0: torch.export.Dim("batch")},)
    exported = torch.export.export(_Exported(model.network).eval(), example, dynamic_shapes=free)
    write_json(model.classes, folder / "classes.json")
    with atomic_file(folder / "model.pt2", overwrite=True) as partial, open(partial, "wb") as file:
        torch.export.save(exported, file, extra_files={"classes.json": names})
    say(f"Wrote {folder / 'model.pt2'} and {folder / 'classes.json'}")
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript"))):
        raise ImportError("model.onnx needs two more libraries. Run: pip install onnx onnxscript")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It lists the torchvision operators that it lacks.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        found = torch.onnx.export(exported, input_names=["images"], output_names=["logits"], dynamo=True, verbose=False)
    assert found is not None
    found.model.metadata_props["classes"] = names
    with atomic_file(folder / "model.onnx", overwrite=True) as partial:
        Path(partial).write_bytes(found.model_proto.SerializeToString())
    say(f"Wrote {folder / 'model.onnx'}")
    say(f"Both take float32 images of (batch, {', '.join(map(str, model.shape))}), and give a score for each class.")
