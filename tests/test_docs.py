"""The manual's examples run and print what it shows, its reference is current, and its links lead somewhere.

A page's ``python``, ``sh`` and ``diff`` blocks run in order, in one folder and one namespace. An ``output`` block has
what the block before it prints, with ``...`` for anything left out. In ``output varies`` the numbers may differ.
"""

import importlib
import inspect
import re
import runpy
import shlex
import socket
from pathlib import Path

import docstring_parser
import numpy as np
import pytest

import made
from emnist_io import convert
from emnist_io.cli import main as emnist_io
from train.__main__ import main as train

PAGES = [
    *sorted(made.ROOT.glob("*.md")),
    made.ROOT / "examples" / "README.md",
    *sorted((made.ROOT / "docs").rglob("*.md")),
]
REFERENCE = runpy.run_path(str(made.ROOT / "docs" / "write_api.py"))
NEEDS = {"DaliLoader": "nvidia.dali", "train export": "onnxscript"}
FIXTURES = {
    "import datasets": "v1",
    "torchvision": "v1",
    "weights=weights": "random_weights",
    "timm.": "timm",
    "albumentations": "A",
}


def blocks(page):
    return re.findall(r"^```(python|sh|diff|output|output varies)\n(.*?)^```", page.read_text(), re.M | re.S)


def shows(shown, printed, varies=False):
    def plain(text):
        return " ".join((re.sub(r"\d[\d,.]*\d|\d", "0", text) if varies else text).split())

    parts = [re.escape(plain(part)) for part in shown.split("...")]
    return re.fullmatch(".*".join(parts), plain(printed)) is not None


def run_commands(code):
    for words in (shlex.split(line, comments=True) for line in code.splitlines()):
        if words[0] == "emnist-io":
            assert emnist_io(words[1:]) == 0
        elif words[0] == "torchrun":
            with socket.create_server(("127.0.0.1", 0)) as free:
                address = "--master-addr", "127.0.0.1", "--master-port", free.getsockname()[1]
            print(made.python("-m", "torch.distributed.run", *address, *words[1:]).stdout)
        else:
            assert words[:3] == ["python", "-m", "train"]
            train(words[3:])


@pytest.fixture
def random_weights(v1, monkeypatch):
    """In the place of a download."""
    models = importlib.import_module("torchvision.models")
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: models.resnet18().state_dict())


def write_the_files_that_readers_have():
    runpy.run_path(str(made.ROOT / "examples" / "make_data.py"), run_name="__main__")
    images, labels = made.glyphs(1000)
    convert(made.kaggle_csv("emnist-balanced-train.csv", images, labels), "emnist-balanced-train.h5")
    made.kaggle_csv("emnist-balanced-test.csv", *made.glyphs(100, seed=1))
    Path("data/MNIST/raw").mkdir(parents=True)
    for part in ("train", "t10k"):
        Path(f"data/MNIST/raw/{part}-images-idx3-ubyte").write_bytes(made.idx_bytes(images))
        Path(f"data/MNIST/raw/{part}-labels-idx1-ubyte").write_bytes(made.idx_bytes(np.uint8(labels % 10)))


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.stem)
def test_examples_run_and_print_what_the_page_shows(page, capsys, request):
    write_the_files_that_readers_have()
    names, printed = {"__name__": "example"}, None
    for language, code in blocks(page):
        if language.startswith("output"):
            assert shows(code, printed, language.endswith("varies")), printed
            continue
        for word in (word for word in NEEDS if word in code):
            made.require_module(NEEDS[word])
        for word in (word for word in FIXTURES if word in code):
            request.getfixturevalue(FIXTURES[word])
        capsys.readouterr()
        if language == "sh":
            run_commands(code)
        elif language == "diff":  # The script must run before the change, and after it.
            for dropped, namespace in (("+", dict(names)), ("-", names)):
                capsys.readouterr()
                exec("\n".join(line[1:] for line in code.splitlines() if not line.startswith(dropped)), namespace)
        elif script := re.match(r"# (\w+\.py)\n", code):
            Path(script[1]).write_text(code)
        else:
            exec(code, names)
        printed = capsys.readouterr().out


def test_output_is_compared_in_full():
    assert shows("a 12\n...\nz\n", "a   12\nb\nz\n") and shows("1,200/s in 0.5 s", "7/s in 12.25 s", varies=True)
    assert not any([shows("a 12", "a 13"), shows("a", "a b"), shows("a ... z", "a y"), shows("1 a", "1 b", True)])


def test_reference_is_what_the_docstrings_give():
    assert REFERENCE["PAGE"].read_text() == REFERENCE["page"](), "Run: make docs"


@pytest.mark.parametrize("module", REFERENCE["MODULES"])
def test_every_public_name_and_argument_is_described(module):
    module = importlib.import_module(module)
    loaders = set(inspect.signature(importlib.import_module("emnist_io").Loader).parameters)
    for name in module.__all__:
        target = getattr(module, name)
        assert target.__doc__ and not target.__doc__.startswith(f"{name}("), name  # A dataclass makes one up.
        if "open_dataset``." in target.__doc__ or name in (
            "DataError",
            "DataWarning",
            "InterpolationMode",
            "AutoAugmentPolicy",
        ):
            continue
        described = {each.arg_name for each in docstring_parser.parse(inspect.getdoc(target)).params}
        described |= set(re.findall(r"``(\w+)``", target.__doc__)) | (loaders if name == "DaliLoader" else set())
        arguments = {x.name for x in inspect.signature(target).parameters.values() if x.kind is not x.VAR_KEYWORD}
        assert arguments <= described, name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
