"""``python -m train predict``: read characters from picture files."""

import argparse
import json
import math
import os
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from emnist_io.base.errors import DataError, data_error, printable
from emnist_io.cli import inputs
from emnist_io.cli.console import printing_safely

from .characters import find_characters
from .checkpoints import Model, read_model
from .settings import program
from .steps import for_testing

_MODES = {1: "L", 2: "LA", 3: "RGB"}  # by their channels

Found = tuple[torch.Tensor, tuple[int, ...]]  # an image for the model, and its box in the picture


def _on_paper(rgba: Image.Image) -> Image.Image:
    """Puts paper behind the transparent parts of a picture.

    The paper has the gray of the picture's own paper if any shows, and otherwise is the opposite of the writing.
    """
    alpha = np.asarray(rgba)[..., 3]
    shown = np.asarray(rgba.convert("L"))[alpha > alpha.max() // 2]
    if not len(shown) or alpha.min() > 127:
        paper = 255
    elif np.ptp(np.percentile(shown, (0.1, 99.9))) > 96 and len(shown) > alpha.size / 3:
        paper = int(np.median(shown))
    else:
        paper = 0 if shown.mean() > 127 else 255
    return Image.alpha_composite(Image.new("RGBA", rgba.size, (paper, paper, paper, 255)), rgba)


def _open(path: str) -> Image.Image:
    inputs.check_file(path)
    try:
        with Image.open(path) as file:
            picture = ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise data_error(path, None, f"cannot be read as a picture ({error}).") from None
    if picture.mode.startswith(("I", "F")):  # Pillow would clip 16-bit values to 255.
        values = np.asarray(picture, np.float64)
        return Image.fromarray((values * 255 / max(values.max(), 1e-9)).astype(np.uint8))
    return _on_paper(picture.convert("RGBA")) if picture.has_transparency_data else picture


def _lines(picture: Image.Image, model: Model) -> list[list[Found]]:
    """The images to give the model, in a list for each line of writing.

    A model of color images, or one that was trained with --image-size, gets the picture as one image. Any other model
    is taken to read characters, and gets each character that is found.
    """
    (channels, height, width), whole = model.shape, (0, 0, *picture.size)
    mode = _MODES.get(channels, "RGBA")
    if model.settings.get("image_size"):
        return [[(for_testing(height)(picture.convert(mode)), whole)]]
    if channels > 1:
        resized = picture.convert(mode).resize((width, height))
        return [[(torch.from_numpy(np.array(resized)).permute(2, 0, 1) / 255, whole)]]
    lines = find_characters(picture, height, width)
    return [[(torch.from_numpy(each.image)[None], each.box) for each in line] for line in lines]


def read(path: str, model: Model, top: int = 1) -> dict[str, Any]:
    """What ``--json`` prints for one picture."""
    characters, texts = [], []
    for line in _lines(_open(path), model):
        chances, labels = model.network(torch.stack([image for image, _ in line])).softmax(1).topk(top)
        for (_, box), some, values in zip(line, labels.tolist(), chances.tolist(), strict=True):
            guesses = [{"class": model.classes[x], "confidence": y} for x, y in zip(some, values, strict=True)]
            characters.append(guesses[0] | {"box": list(box), "top": guesses})
        names = [model.classes[label] for label in labels[:, 0]]
        texts.append((" " if max(map(len, names)) > 1 else "").join(names))
    confidence = math.prod(each["confidence"] for each in characters) if characters else None  # type: ignore[misc]
    return {
        "path": path,
        "text": " ".join(texts),
        "confidence": confidence,
        "empty": not texts,
        "characters": characters,
    }


def _pictures_in(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    if not (pictures := inputs.images_below(path)):
        raise data_error(
            path, None, "has no pictures. Their names end in .png, .jpg, or another suffix that Pillow opens."
        )
    return pictures


def _print(found: dict[str, Any], top: int) -> None:
    answer = "(empty)" if found["empty"] else f"{printable(found['text'])}\t{found['confidence']:.0%}"
    print(f"{printable(found['path'])}\t{answer}")
    for character in found["characters"] if top > 1 else ():
        print("".join(f"\t{printable(each['class'])} {each['confidence']:.0%}" for each in character["top"]))


def predict(argv: list[str]) -> None:
    about = "Read the characters in each picture. They must be upright, and must not touch each other."
    parser = argparse.ArgumentParser(f"{program()} predict", description=about)
    parser.add_argument("images", nargs="+", metavar="IMAGE", help="a picture, or a folder of them")
    parser.add_argument("--checkpoint", required=True, help="best.ckpt of a training run, or the run's folder")
    parser.add_argument("--top", type=int, default=1, metavar="N", help="the N likeliest classes of each character")
    parser.add_argument("--json", action="store_true", help="print a list, with each character's place in its picture")
    with printing_safely():
        args = parser.parse_args(argv)
    if args.top < 1:
        raise ValueError(f"--top must be at least 1, not {args.top}.")
    model, results, errors = read_model(args.checkpoint), [], []
    for path in [each for given in args.images for each in _pictures_in(given)]:
        try:
            results.append(read(path, model, min(args.top, len(model.classes))))
        except DataError as error:  # The other pictures are still read.
            errors.append(str(error))
            continue
        if not args.json:
            _print(results[-1], args.top)
    if args.json:
        print(json.dumps(results, indent=1))
    if errors:
        raise DataError("\n".join(errors))
