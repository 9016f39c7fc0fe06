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
            windows = []
            for index in range(self._size):
                start = index * length // self._size
                stop = ((index + 1) * length + self._size - 1) // self._size  # rounded up
                windows.append(images.narrow(axis, start, stop - start).amax(axis))
            images = torch.stack(windows, axis)
        return images


class _Exported(nn.Module):
    """The network in a form that ONNX can express, with its weights in the usual memory layout."""

    def __init__(self, network: nn.Sequential) -> None:
        super().__init__()
        layers = list(network)
        for index, layer in enumerate(layers):
            if isinstance(layer, nn.AdaptiveMaxPool2d):
                layers[index] = _Pooled(layer.output_size)  # type: ignore[arg-type]
        self.network = nn.Sequential(*layers).to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.network(images)


def _write_onnx(exported: torch.export.ExportedProgram, classes_json: str, path: Path) -> None:
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript"))):
        raise ImportError("model.onnx needs two more libraries. Run: pip install onnx onnxscript")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It lists the torchvision operators that it lacks.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        onnx = torch.onnx.export(exported, input_names=["images"], output_names=["logits"], dynamo=True, verbose=False)
    assert onnx is not None
    onnx.model.metadata_props["classes"] = classes_json
    with atomic_file(path, overwrite=True) as partial:
        Path(partial).write_bytes(onnx.model_proto.SerializeToString())


def export(argv: list[str]) -> None:
    """Run the command ``export``."""
    about = "Write model.pt2 (torch.export), model.onnx and classes.json. Both models also hold the class names."
    parser = argparse.ArgumentParser(f"{program()} export", description=about)
    parser.add_argument("--checkpoint", required=True, help="best.ckpt of a training run, or the run's folder")
    parser.add_argument("--out", metavar="FOLDER", help="by default the checkpoint's folder")
    with printing_safely():
        args = parser.parse_args(argv)
    model = read_model(args.checkpoint)
    if args.out:
        folder = Path(args.out)
    elif os.path.isdir(args.checkpoint):
        folder = Path(args.checkpoint)
    else:
        folder = Path(os.path.dirname(args.checkpoint))

    classes_json = json.dumps(model.classes)
    example = (torch.zeros(2, *model.shape),)
    any_batch_size = ({0: torch.export.Dim("batch")},)
    exported = torch.export.export(_Exported(model.network).eval(), example, dynamic_shapes=any_batch_size)
    write_json(model.classes, folder / "classes.json")
    with atomic_file(folder / "model.pt2", overwrite=True) as partial, open(partial, "wb") as file:
        torch.export.save(exported, file, extra_files={"classes.json": classes_json})
    say(f"Wrote {folder / 'model.pt2'} and {folder / 'classes.json'}")
    _write_onnx(exported, classes_json, folder / "model.onnx")
    say(f"Wrote {folder / 'model.onnx'}")
    say(f"Both take float32 images of (batch, {', '.join(map(str, model.shape))}), and give a score for each class.")
