"""``python -m train predict``: read characters from picture files."""

import argparse

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps

from emnist_io.base.errors import data_error, printable
from emnist_io.codecs.pictures import MODE_OF
from emnist_io.storage.files import File

from .checkpoints import read_checkpoint
from .models import network
from .steps import for_testing

_BOX = 24 / 28  # of the side: EMNIST's characters fill the image but for a border of two pixels
_STROKE = 0.11  # of a character's height


def _open(path: str) -> Image.Image:
    File.at(path)
    try:
        with Image.open(path) as file:
            picture = ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise data_error(path, None, f"cannot be read as a picture ({error}).") from None
    if picture.mode.startswith(("I", "F")):  # Pillow would clip 16-bit values to 255.
        values = np.asarray(picture, np.float64)
        return Image.fromarray((values * 255 / max(values.max(), 1e-9)).astype(np.uint8))
    if picture.has_transparency_data:
        rgba = picture.convert("RGBA")
        alpha = np.asarray(rgba)[..., 3]
        light_ink = alpha.any() and np.asarray(rgba.convert("L"))[alpha > 0].mean() > 127
        return Image.alpha_composite(
            Image.new("RGBA", rgba.size, "black" if light_ink and alpha.min() == 0 else "white"), rgba
        )
    return picture


def _thickened(glyph: Image.Image) -> Image.Image:
    """A fine pen would fade to nothing at 28 pixels, so it is widened towards EMNIST's strokes."""
    ink = np.asarray(glyph) > 127
    outline = np.count_nonzero(np.diff(ink, axis=0)) + np.count_nonzero(np.diff(ink, axis=1))
    grow = round((_STROKE * max(glyph.size) - 2.5 * ink.sum() / max(1, outline)) / 2)
    return glyph if grow < 1 else ImageOps.expand(glyph, grow).filter(ImageFilter.MaxFilter(2 * grow + 1))


def _photograph(path: str, shape: list[int]) -> torch.Tensor:
    """For a model that was trained with --image-size."""
    return for_testing(shape[1])(_open(path).convert(MODE_OF[shape[0]]))


def prepared(path: str, shape: list[int]) -> torch.Tensor:
    """Light on dark, cropped, centred and scaled, as the training images are."""
    channels, height, width = shape
    picture = _open(path)
    if channels > 1:
        resized = picture.convert(MODE_OF.get(channels, "RGBA")).resize((width, height))
        return torch.from_numpy(np.array(resized)).permute(2, 0, 1) / 255
    values = np.asarray(picture.convert("L"), np.float32)
    paper = np.median(np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]]))
    dark_ink = paper - values.min() > values.max() - paper
    ink = np.clip(paper - values if dark_ink else values - paper, 0, None)
    if ink.max() < 16:
        raise data_error(path, None, "the picture is blank.")
    ink /= ink.max()
    if ink.shape == (height, width) and max(np.ptp(np.nonzero(ink > 0.1), axis=1) / ink.shape) > 0.6:
        return torch.from_numpy(ink)[None]  # It is a sample of the training kind already.
    glyph = Image.fromarray(
        (np.clip((ink - 0.25) / 0.5, 0, 1) * 255).astype(np.uint8)
    )  # This also drops the paper's grain.
    glyph = _thickened(ImageOps.expand(ImageOps.contain(glyph.crop(glyph.getbbox()), (112, 112)), 1))
    glyph = ImageOps.contain(glyph, (round(4 * width * _BOX) - 4, round(4 * height * _BOX) - 4))
    page = Image.new("L", (4 * width, 4 * height))
    page.paste(glyph, ((page.width - glyph.width) // 2, (page.height - glyph.height) // 2))
    return torch.from_numpy(np.array(page.filter(ImageFilter.GaussianBlur(1.5)).reduce(4)))[None] / 255


def predict(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "python -m train predict", description="Read one upright character from each picture."
    )
    parser.add_argument("images", nargs="+", metavar="IMAGE", help="of any size, light on dark or dark on light")
    parser.add_argument("--checkpoint", required=True, help="last.ckpt of a training run")
    args = parser.parse_args(argv)
    checkpoint = read_checkpoint(args.checkpoint, resumes=False)
    shape, classes, settings = (checkpoint["hyper_parameters"][key] for key in ("shape", "classes", "settings"))
    model = network(settings["model"], shape, len(classes)).eval()
    model.load_state_dict({key.removeprefix("network."): value for key, value in checkpoint["state_dict"].items()})
    for path in args.images:
        with torch.no_grad():
            certainty, label = (
                model((_photograph if settings.get("image_size") else prepared)(path, shape)[None])[0].softmax(0).max(0)
            )
        print(f"{printable(path)}\t{printable(classes[label])}\t{certainty:.0%}")
