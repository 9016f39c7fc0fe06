"""Synthetic photographs of handwriting, made from 28 x 28 samples. The benchmarks and the tests of predict use them."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

KINDS = ("even light", "a gradient", "ruled paper")


def photograph(glyphs: Sequence[np.ndarray], kind: str, seed: int) -> Image.Image:
    """Return an image of characters in a row, in blue ink.

    ``glyphs`` are uint8 and light on dark. The seed fixes everything but ``kind``.
    A gradient lets the light fall to between 30 and 50%. Ruled paper is tilted, and has a margin and 25 specks.
    """
    rng = np.random.default_rng(seed)
    side = int(rng.integers(110, 200))
    width = side * max(1, len(glyphs)) + 260
    height = side + 180
    ink = Image.new("L", (width, height))
    left = int(rng.integers(60, 200))
    for number, glyph in enumerate(glyphs):
        large = Image.fromarray(glyph).resize((side, side), Image.Resampling.BICUBIC)
        ink.paste(large, (left + number * side, int(rng.integers(80, 100))))
    page = Image.new("RGB", ink.size, (236, 232, 222))
    slope = rng.uniform(-0.05, 0.05)
    spacing = int(rng.integers(45, 90))
    angle, darkest = rng.uniform((0, 0.3), (6.3, 0.5))
    if kind == "ruled paper":
        pen = ImageDraw.Draw(page)
        speck_rng = np.random.default_rng(seed)
        for y in range(-spacing - seed % spacing, height + spacing, spacing):
            pen.line([(0, y), (width, y + slope * width)], (120, 150, 200), 2 + seed % 2)
        pen.line([(45, 0), (45 - slope * height, height)], (215, 110, 110), 2)
        for x, y, radius in speck_rng.uniform((0, 0, 0.8), (width, height, 2.8), (25, 3)):
            pen.ellipse([x - radius, y - radius, x + radius, y + radius], (60, 55, 50))
    page.paste((30, 40, 110), mask=ink.point(lambda value: min(255, max(0, 4 * (value - 100)))))
    values = np.array(page.filter(ImageFilter.GaussianBlur(0.8)), np.float64)
    if kind == "a gradient":
        along = np.add.outer(np.arange(height) * np.sin(angle), np.arange(width) * np.cos(angle))
        values *= np.interp(along, (along.min(), along.max()), (darkest, 1))[..., None]
    return Image.fromarray(np.clip(values + rng.normal(0, 3, values.shape), 0, 255).astype(np.uint8))
