"""Do what an error tells a user to do."""

import re

import pytest
import torch

from emnist_io import DataError, open_dataset
from emnist_io.datasets.files.open_dataset import open_as_found

_VALUE = r"""(?:"[^"]*"|\([^)]*\)|\[[^]]*\]|True|False|torch\.\w+)"""
_CHOICE = re.compile(rf"open_dataset\((.*?\")\)|(\w+={_VALUE}(?:, \w+={_VALUE})*)")


def followed(message, path, **options):
    """For each choice that a message offers, by its text: the dataset that it opens. None may fail or warn."""
    found = {}
    for whole, arguments in _CHOICE.findall(str(message).rpartition(" Use ")[2]):
        other, given = eval(f"given({whole or arguments})", {"given": lambda *a, **k: (a, k), "torch": torch})
        # A choice that opens another path may lead to a further question, such as where its labels are.
        opening = open_as_found if other else open_dataset
        found[whole or arguments] = opening(*other or [path], **{"dtype": torch.uint8, **options, **given})
    assert found, f"no choice in: {message}"
    return found


def after_error(path, match, **options):
    with pytest.raises(DataError, match=match) as error:
        open_dataset(path, **options)
    return followed(error.value, path, **options)


def without_labels(path, match="", **options):
    """For data in which no labels are found: the datasets that the error offers, besides those that have none."""
    ways = after_error(path, f"no labels were found.*{match}.*labels= to say", **options)
    assert set(ways.pop('labels="none"').targets.tolist()) == {-1}
    assert isinstance(ways.pop('fields="image"')[0], torch.Tensor)
    return ways


def holds(data, images, labels):
    """Whether a dataset has these (n, H, W) or (n, H, W, C) pixels and these labels."""
    found, found_labels = data[:][:2]
    found = (found * 255).round() if found.is_floating_point() else found
    expected = torch.tensor(images[:, None] if images.ndim == 3 else images.transpose(0, 3, 1, 2))
    return found.shape == expected.shape and bool((found == expected).all()) and found_labels.tolist() == list(labels)
