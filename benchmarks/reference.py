"""torchvision, timm and Albumentations, which the tests and the benchmarks compare with.

torchvision's wheel does not import beside a CPU-only torch, because its compiled operators do not load. Its transforms
are pure Python, and work once two of those operators are declared. Lightning would import it without that, and fail, so
``make`` installs it, and timm, in a folder of their own within the environment.
"""

import functools
import importlib
import os
import sys
from pathlib import Path
from typing import Any

import torch

_FOLDER = str(Path(sys.prefix, "torchvision"))


@functools.cache
def _declare_operators() -> torch.library.Library:
    library = torch.library.Library("torchvision", "FRAGMENT")
    for name in ("nms", "qnms"):
        if not hasattr(torch.ops.torchvision, name):
            library.define(f"{name}(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    return library  # The declarations last as long as this object, which the cache keeps.


@functools.cache
def torchvision() -> Any:
    sys.path.append(_FOLDER)
    try:
        try:
            importlib.import_module("torchvision")
        except RuntimeError:
            _declare_operators()
            for name in [name for name in sys.modules if name.partition(".")[0] == "torchvision"]:
                del sys.modules[name]
        importlib.import_module("torchvision.transforms.v2")
    finally:
        sys.path.remove(_FOLDER)
    return sys.modules["torchvision"]


@functools.cache
def timm() -> Any:
    torchvision()
    sys.path.append(_FOLDER)
    try:
        return importlib.import_module("timm")
    finally:
        sys.path.remove(_FOLDER)


def albumentations() -> Any:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Importing it would ask the network for its latest version.
    return importlib.import_module("albumentations")
