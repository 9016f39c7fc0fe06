"""Characters are found whatever the paper, the light and the file."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps

import made
from benchmarks.paper import KINDS, photograph
from emnist_io import DataError
from train.__main__ import main
from train.characters import find_characters

CHECKPOINT = "--checkpoint", str(made.ROOT / "tests" / "stored" / "v1" / "last.ckpt")


def glyph(character):
    page = Image.new("L", (200, 200))
    ImageDraw.Draw(page).text((30, 20), character, 255, ImageFont.load_default(120), stroke_width=2)
    return np.array(ImageOps.expand(ImageOps.pad(page.crop(page.getbbox()), (24, 24)), 2))


def found(picture):
    return [[each.image for each in line] for line in find_characters(picture, 28, 28)]


def text_of(picture, among="K3EiTH7L"):
    """Each character that is found, by the glyph that it is most like."""
    models = np.stack([glyph(each).reshape(-1) for each in among])
    return ["".join(among[np.corrcoef(x.reshape(-1), models)[0, 1:].argmax()] for x in line) for line in found(picture)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("seed", "text"), list(enumerate(["K", "i", "T", "3EiH7L"])))
def test_characters_are_read_from_left_to_right_on_any_paper(kind, seed, text):
    picture = photograph(list(map(glyph, text)), kind, seed)
    assert text_of(picture) == [text] == text_of(ImageOps.invert(picture))


@pytest.mark.parametrize("kind", KINDS)
def test_paper_alone_is_empty(kind):
    assert [found(photograph([], kind, seed)) for seed in range(4)] == [[]] * 4


@pytest.mark.parametrize("character", "KTLH7i")
@pytest.mark.parametrize("side", [20, 300])
def test_a_tight_crop_is_not_taken_for_ruling(character, side):
    picture = Image.fromarray(glyph(character)).resize((side, side), Image.Resampling.BICUBIC)
    assert text_of(picture) == [character] == text_of(ImageOps.invert(picture))


def test_lines_are_read_from_top_to_bottom():
    page = Image.new("L", (500, 400), 240)
    ImageDraw.Draw(page).multiline_text((40, 30), "K 3 E\nH 7", 20, ImageFont.load_default(110), spacing=50)
    assert text_of(page) == ["K3E", "H7"]


@pytest.mark.parametrize("angle", [0, 4])
def test_a_sheet_on_a_dark_table(angle):
    sheet = ImageOps.expand(photograph([glyph("K"), glyph("3")], KINDS[0], 0), 40, (70, 60, 50))
    assert text_of(sheet.rotate(angle, Image.Resampling.BILINEAR, fillcolor=(70, 60, 50))) == ["K3"]


def test_a_folder_with_turned_clear_empty_and_broken_pictures(capsys):
    Path("in/sub").mkdir(parents=True)
    upright, exif = photograph([glyph("K"), glyph("3")], KINDS[0], 0), Image.Exif()
    exif[0x0112] = 6
    upright.save("in/a.png"), upright.transpose(Image.Transpose.ROTATE_90).save("in/b.png", exif=exif)
    ink = upright.convert("L").point(lambda value: 255 * (value < 128))
    Image.merge("LA", [Image.new("L", ink.size), ink]).save("in/c.png")
    card = Image.new("RGBA", upright.size)
    card.paste(upright.crop((20, 20, upright.width - 20, upright.height - 20)), (20, 20)), card.save("in/d.png")
    Image.new("RGBA", (90, 90)).save("in/sub/e.PNG"), Path("in/notes.txt").write_text("no image")
    main(["predict", "in", *CHECKPOINT, "--json", "--top", "2"])
    *written, empty = results = json.loads(capsys.readouterr().out)
    assert [each["path"] for each in results] == [*(f"in/{x}.png" for x in "abcd"), "in/sub/e.PNG"]
    boxes = np.array([[x["box"] for x in each["characters"]] for each in written])
    assert boxes.shape == (4, 2, 4) and np.ptp(boxes, axis=0).max() <= 3 and written[0]["text"] == written[1]["text"]
    first, second = written[0]["characters"][0]["top"]
    assert first["confidence"] >= second["confidence"] and isinstance(first["class"], str)
    assert (empty["empty"], empty["text"], empty["characters"]) == (True, "", [])
    Path("in/0.jpg").write_text("no image")
    with pytest.raises(DataError, match="0.jpg: cannot be read"):
        main(["predict", "in", *CHECKPOINT, "--top", "2"])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 4 * 3 + 1 and lines[-1] == "in/sub/e.PNG\t(empty)" and lines[1].count("%") == 2
