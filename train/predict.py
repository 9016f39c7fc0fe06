"""``python -m train predict``: read characters from image files."""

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
from .transforms import for_testing

_MODES = {1: "L", 2: "LA", 3: "RGB"}  # by their channels

ModelInput = tuple[torch.Tensor, tuple[int, ...]]  # an image for the model, and its box in the file's image


def _on_paper(rgba: Image.Image) -> Image.Image:
    """Put paper behind the transparent parts of an image.

    The paper has the gray of the image's own paper if any shows, and otherwise is the opposite of the writing.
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
            image = ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise data_error(path, None, f"cannot be read as an image ({error}).") from None
    if image.mode.startswith(("I", "F")):  # Pillow would clip 16-bit values to 255.
        values = np.asarray(image, np.float64)
        return Image.fromarray((values * 255 / max(values.max(), 1e-9)).astype(np.uint8))
    if image.has_transparency_data:
        return _on_paper(image.convert("RGBA"))
    return image


def _lines(image: Image.Image, model: Model) -> list[list[ModelInput]]:
    """Return the images to give the model, in a list for each line of writing.

    A model of color images, or one that was trained with --image-size, gets the whole image. Any other model is taken
    to read characters, and gets each character that is found.
    """
    channels, height, width = model.shape
    whole = (0, 0, *image.size)
    mode = _MODES.get(channels, "RGBA")
    if model.settings.get("image_size"):
        return [[(for_testing(height)(image.convert(mode)), whole)]]
    if channels > 1:
        resized = image.convert(mode).resize((width, height))
        return [[(torch.from_numpy(np.array(resized)).permute(2, 0, 1) / 255, whole)]]
    lines = find_characters(image, height, width)
    return [[(torch.from_numpy(character.image)[None], character.box) for character in line] for line in lines]


def _read_line(line: list[ModelInput], model: Model, top: int) -> list[dict[str, Any]]:
    """Return each character's likeliest class, its box, and its ``top`` likeliest classes."""
    scores = model.network(torch.stack([image for image, _ in line]))
    line_confidences, line_labels = scores.softmax(1).topk(top)
    characters = []
    for (_, box), labels, confidences in zip(line, line_labels.tolist(), line_confidences.tolist(), strict=True):
        guesses = [
            {"class": model.classes[label], "confidence": confidence}
            for label, confidence in zip(labels, confidences, strict=True)
        ]
        characters.append(guesses[0] | {"box": list(box), "top": guesses})
    return characters


def read(path: str, model: Model, top: int = 1) -> dict[str, Any]:
    """Return what ``--json`` prints for one image."""
    characters = []
    texts = []
    for line in _lines(_open(path), model):
        line_characters = _read_line(line, model, top)
        characters += line_characters
        names = [character["class"] for character in line_characters]
        separator = " " if max(map(len, names)) > 1 else ""
        texts.append(separator.join(names))
    confidence = None
    if characters:
        confidence = math.prod(character["confidence"] for character in characters)
    return {
        "path": path,
        "text": " ".join(texts),
        "confidence": confidence,
        "empty": not texts,
        "characters": characters,
    }


def _images_in(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    paths = inputs.images_below(path)
    if not paths:
        problem = "has no images. Their names end in .png, .jpg, or another suffix that Pillow opens."
        raise data_error(path, None, problem)
    return paths


def _print(result: dict[str, Any], top: int) -> None:
    answer = "(empty)"
    if not result["empty"]:
        answer = f"{printable(result['text'])}\t{result['confidence']:.0%}"
    print(f"{printable(result['path'])}\t{answer}")
    if top > 1:
        for character in result["characters"]:
            print("".join(f"\t{printable(guess['class'])} {guess['confidence']:.0%}" for guess in character["top"]))


def predict(argv: list[str]) -> None:
    """Run the command ``predict``."""
    about = "Read the characters in each image. They must be upright, and must not touch each other."
    parser = argparse.ArgumentParser(f"{program()} predict", description=about)
    parser.add_argument("images", nargs="+", metavar="IMAGE", help="an image, or a folder of them")
    parser.add_argument("--checkpoint", required=True, help="best.ckpt of a training run, or the run's folder")
    parser.add_argument("--top", type=int, default=1, metavar="N", help="the N likeliest classes of each character")
    parser.add_argument("--json", action="store_true", help="print a list, with each character's place in its image")
    with printing_safely():
        args = parser.parse_args(argv)
    if args.top < 1:
        raise ValueError(f"--top must be at least 1, not {args.top}.")

    model = read_model(args.checkpoint)
    paths = [path for given in args.images for path in _images_in(given)]
    results = []
    errors = []
    for path in paths:
        try:
            result = read(path, model, min(args.top, len(model.classes)))
        except DataError as error:  # The other images are still read.
            errors.append(str(error))
            continue
        results.append(result)
        if not args.json:
            _print(result, args.top)
    if args.json:
        print(json.dumps(results, indent=1))
    if errors:
        raise DataError("\n".join(errors))
