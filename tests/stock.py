"""torchvision's own datasets over small made-up data, laid out in memory as their constructors leave it."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

import made

COUNT = 23
NAMES = ["MNIST", "FashionMNIST", "KMNIST", "EMNIST", "QMNIST", "CIFAR10", "CIFAR100", "SVHN", "STL10", "ImageFolder"]


def _pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def _without_files(kind, transform, **attributes):
    """These classes accept only files with the published checksums."""
    dataset = kind.__new__(kind)
    vars(dataset).update(transform=transform, target_transform=None, **attributes)
    return dataset


def image_folder(root="pictures"):
    """Its names would mean something to ``open_dataset``: numbered classes, EMNIST's name, a mask, a .cls file."""
    for index in range(COUNT):
        folder = Path(root, str((2, 10, 30)[index % 3]))
        folder.mkdir(parents=True, exist_ok=True)
        name = f"emnist-balanced-{index // 6}{'.mask' * (index % 6 > 2)}.png"
        Image.fromarray(_pixels(COUNT, 12, 10, 3)[index]).save(folder / name)
        (folder / name).with_suffix(".cls").write_text("7")
    return root


def dataset(name, transform):
    from benchmarks.reference import torchvision

    kind, labels = getattr(torchvision().datasets, name), np.arange(COUNT) % 10
    if name == "ImageFolder":
        return kind(image_folder(), transform)
    if name.startswith("CIFAR"):
        data = _pixels(COUNT, 3, 12, 10).transpose(0, 2, 3, 1)
        return _without_files(kind, transform, data=data, targets=labels.tolist())
    if name in ("SVHN", "STL10"):
        data = _pixels(COUNT, 3, 10, 12).transpose(0, 1, 3, 2)
        return _without_files(kind, transform, data=data, labels=labels.astype(np.uint8))
    images = _pixels(COUNT, 12, 10)
    if name == "QMNIST":
        targets = torch.tensor(labels[:, None] + np.arange(8))
        return _without_files(kind, transform, data=torch.tensor(images), targets=targets, compat=True)
    raw, prefix = Path(name, "raw"), "emnist-letters-" * (name == "EMNIST")
    raw.mkdir(parents=True, exist_ok=True)
    for part in ("train", "t10k"):
        (raw / f"{prefix}{part}-images-idx3-ubyte").write_bytes(made.idx_bytes(images))
        (raw / f"{prefix}{part}-labels-idx1-ubyte").write_bytes(made.idx_bytes(labels.astype(np.uint8) + 1))
    return kind(".", *["letters"] * (name == "EMNIST"), transform=transform)
