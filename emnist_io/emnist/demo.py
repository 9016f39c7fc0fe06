"""A synthetic stand-in for EMNIST balanced, drawn from the fonts that matplotlib ships. It needs no network."""

import math
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from ..base import resources
from ..conversion import write_content
from ..formats.content import Content
from ..formats.registry import FORMATS
from ..storage.atomic import one_at_a_time
from ..table.field import IMAGE, LABEL, Field
from . import splits

_RECIPE = 1  # in the folder's name; raise it when the drawing changes
_PER_CLASS = {"train": 300, "test": 40}
_FONTS = (
    *(f"DejaVuSans{style}" for style in ("", "-Bold", "-Oblique", "Mono", "Mono-Oblique")),
    *(f"DejaVuSerif{style}" for style in ("", "-Italic")),
    *(f"STIXGeneral{style}" for style in ("", "Bol", "Italic")),
    *("cmss10", "cmtt10", "cmr10"),
)
_CANVAS = 56  # the side of a drawn image, which is halved after the distortion
_GLYPH = 42  # the side of the character's box in it
_CLASSES = splits.SPLITS["balanced"].classes


def _glyphs() -> torch.Tensor:
    """Return each class in each font and stroke width, as (class, variant, 1, H, W), filling its box as in EMNIST."""
    import matplotlib
    from PIL import Image, ImageDraw, ImageFont, ImageOps

    fonts = [ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf"), 80) for name in _FONTS]
    drawn = []
    for character in _CLASSES:
        for font in fonts:
            for stroke in (1, 3):
                page = Image.new("L", (160, 160))
                ImageDraw.Draw(page).text((40, 30), character, 255, font, stroke_width=stroke)
                glyph = ImageOps.pad(page.crop(page.getbbox()), (_GLYPH, _GLYPH))
                drawn.append(np.array(ImageOps.expand(glyph, (_CANVAS - _GLYPH) // 2)))
    return torch.from_numpy(np.stack(drawn)).view(len(_CLASSES), -1, 1, _CANVAS, _CANVAS)


def _distorted(glyphs: torch.Tensor, labels: torch.Tensor, generator: torch.Generator) -> np.ndarray:
    """Return a 28 x 28 image for each label: a random variant of its glyph, randomly warped."""
    count = len(labels)
    chosen = glyphs[labels, torch.randint(glyphs.shape[1], (count,), generator=generator)].float()
    spread = torch.tensor([[0.12, 0.18, 0.05], [0.10, 0.06, 0.05]])
    affine = torch.eye(2, 3) * 1.03 + spread * torch.randn(count, 2, 3, generator=generator).clamp(-1.5, 1.5)
    wobble = 0.05 * torch.randn(count, 2, 4, 4, generator=generator)
    grid = functional.affine_grid(affine, list(chosen.shape), align_corners=False)
    grid += functional.interpolate(wobble, _CANVAS, mode="bicubic").permute(0, 2, 3, 1)
    images = functional.avg_pool2d(functional.grid_sample(chosen, grid, align_corners=False), 2)
    return images.round().clamp(0, 255).to(torch.uint8).numpy()


def _write_subset(path: Path, glyphs: torch.Tensor, per_class: int, seed: int) -> None:
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randperm(per_class * len(_CLASSES), generator=generator) % len(_CLASSES)
    blocks = ({IMAGE: _distorted(glyphs, block, generator), LABEL: block.numpy()} for block in labels.split(1024))
    fields = {IMAGE: Field(IMAGE, torch.uint8, splits.SHAPE), LABEL: Field(LABEL, torch.int64)}
    content = Content(len(labels), fields, blocks, math.prod(splits.SHAPE), classes=list(_CLASSES))
    write_content(content, str(path), FORMATS["hdf5"], None, overwrite=True)


def demo_files() -> tuple[Path, Path]:
    """Return the training and the test file, which are drawn on first use."""
    train = resources.cache_folder(f"demo-{_RECIPE}", "demo-train.h5")
    test = resources.cache_folder(f"demo-{_RECIPE}", "demo-test.h5")
    with one_at_a_time(train):
        if train.exists() and test.exists():
            return train, test
        glyphs = _glyphs()
        if not train.exists():
            _write_subset(train, glyphs, _PER_CLASS["train"], seed=0)
        if not test.exists():
            _write_subset(test, glyphs, _PER_CLASS["test"], seed=1)
    return train, test
