"""The manual's examples run, and its links lead somewhere."""

import re
import shlex

import numpy as np
import pytest

import made
from emnist_io import convert
from emnist_io.cli import main as emnist_io
from train.__main__ import main as train

PAGES = [made.ROOT / "README.md", *sorted((made.ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(language, code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, (language, code) in enumerate(re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.M | re.S))
]


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_example_runs(language, code):
    convert(made.kaggle_csv("emnist-balanced-train.csv", *made.glyphs(200)), "emnist-balanced-train.h5")
    made.h5("frames.h5", data=np.arange(20 * 64 * 64, dtype=np.int32).reshape(20, 64, 64))
    if "DaliLoader" in code:
        made.require_module("nvidia.dali")
    if language == "python":
        exec(code, {"__name__": "example"})
        return
    for words in (shlex.split(line, comments=True) for line in code.splitlines()):
        if words[0] == "emnist-io":
            assert emnist_io(words[1:]) == 0
        else:
            assert words[:3] == ["python", "-m", "train"]
            train(words[3:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
