"""Importing the package and asking for help load nothing heavy, and every public name is still there."""

import inspect

import pytest

import emnist_io
import made
from emnist_io.base.choices import WRITABLE
from emnist_io.formats.registry import FORMATS


@pytest.mark.parametrize("command", ["emnist_io --help", "emnist_io convert --help", "train --help"])
def test_help_imports_neither_torch_nor_numpy(command):
    done = made.python("-X", "importtime", "-m", *command.split())
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "usage:" in done.stdout and "argparse" in imported and not imported & {"torch", "numpy"}


def test_every_public_name_is_found_and_listed():
    assert [getattr(emnist_io, name).__name__ for name in emnist_io.__all__] == emnist_io.__all__
    assert {*emnist_io.__all__} <= {*dir(emnist_io)} and not hasattr(emnist_io, "Lodaer")
    made.python("-c", "import emnist_io; emnist_io.transforms.Compose; from emnist_io import *; Loader, save")


def test_the_formats_on_offer_are_those_with_a_writer():
    assert {*WRITABLE} == {name for name, format in FORMATS.items() if format.write}


def test_a_loader_of_tensors_imports_no_file_format():
    script = (
        "import sys, torch; from emnist_io import Loader; "
        "list(Loader(torch.utils.data.TensorDataset(torch.ones(4, 2)), 2, shuffle=True)); print(*sys.modules)"
    )
    imported = made.python("-c", script).stdout.split()
    assert "emnist_io.loading.loader" in imported
    assert not [name for name in imported if name.startswith(("emnist_io.formats", "emnist_io.schema", "h5py"))]


@pytest.mark.parametrize("name", ["open_dataset", "convert", "EmnistCSVDataset", "FrameDataset", "Loader"])
def test_the_public_functions_show_their_arguments(name):
    for parameter in inspect.signature(getattr(emnist_io, name)).parameters.values():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert parameter.annotation is not parameter.empty
