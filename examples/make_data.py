"""Write small made-up datasets into the current folder, to try the examples and the manual with.

python examples/make_data.py
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

COLORS = {"healthy": "green", "rust": "orange", "scab": "black"}


def write_class_folders(root: Path, count: int) -> None:
    for number in range(count):
        name = ("cat", "dog")[number % 2]
        (root / name).mkdir(parents=True, exist_ok=True)
        noise = Image.effect_noise((320, 240 + number), 20 + 60 * (number % 2))
        noise.convert("RGB").save(root / name / f"{name}{number}.jpg")


def write_competition(root: Path) -> None:
    """A folder of images, a table of labels, and a sample submission, as Kaggle gives them."""
    (root / "images").mkdir(parents=True)
    kinds = ["healthy"] * 40 + ["rust"] * 14 + ["scab"] * 6
    for number, kind in enumerate([*kinds, "scab", "healthy", "rust"]):
        Image.new("RGB", (48, 40), COLORS[kind]).save(root / "images" / f"{number}.jpg")
    rows = [f"{root}/images/{number}.jpg,{kind},{number / 4}\n" for number, kind in enumerate(kinds)]
    (root / "train.csv").write_text("path,label,area\n" + "".join(rows))
    rows = [f"{root}/images/{number}.jpg,healthy\n" for number in (60, 61, 62)]
    (root / "sample_submission.csv").write_text("path,label\n" + "".join(rows))


def write_masks(root: Path) -> None:
    (root / "images").mkdir(parents=True)
    (root / "masks").mkdir()
    for number in range(16):
        mask = np.zeros((64, 64), np.uint8)
        mask[10 + number : 30 + number, 8:28] = 1
        Image.fromarray(mask * 200).convert("RGB").save(root / "images" / f"{number}.png")
        Image.fromarray(mask).save(root / "masks" / f"{number}.png")


def write_lines(root: Path) -> None:
    root.mkdir()
    for number, text in enumerate(["a cab", "a bad cab", "dad", "add a bead"]):
        line = Image.new("L", (40 * len(text), 64), "white")
        ImageDraw.Draw(line).text((5, 5), text, font_size=48)
        line.save(root / f"{number}.png")
        (root / f"{number}.txt").write_text(text)


if __name__ == "__main__":
    write_class_folders(Path("pets/train"), 16)
    write_class_folders(Path("pets/val"), 4)
    write_competition(Path("leaves"))
    write_masks(Path("cells"))
    write_lines(Path("lines"))
    print("Wrote pets/, leaves/, cells/ and lines/.")
