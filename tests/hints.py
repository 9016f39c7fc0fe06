"""Do what an error or a warning tells a user to do."""

import re
import warnings

import pytest
import torch

from emnist_io import DataError, DataWarning, open_dataset

_VALUE = r"""(?:"[^"]*"|\([^)]*\)|\[[^]]*\]|True|False|torch\.\w+)"""
_CHOICE = re.compile(rf"open_dataset\((.*?\")\)|(\w+={_VALUE}(?:, \w+={_VALUE})*)")


def followed(message, path, **options):
    """For each choice that a message offers, by its text: the dataset that it opens. None may fail or warn."""
    found = {}
    for whole, arguments in _CHOICE.findall(str(message).rpartition(" Use ")[2]):
        other, given = eval(f"given({whole or arguments})", {"given": lambda *a, **k: (a, k), "torch": torch})
        with warnings.catch_warnings():
            warnings.simplefilter("ignore" if whole else "error", DataWarning)
            found[whole or arguments] = open_dataset(*other or [path], **{"dtype": torch.uint8, **options, **given})
    assert found, f"no choice in: {message}"
    return found


def after_error(path, match, **options):
    with pytest.raises(DataError, match=match) as error:
        open_dataset(path, **options)
    return followed(error.value, path, **options)


def after_warning(path, match, **options):
    """The dataset as it opens, and those that the warning offers."""
    with pytest.warns(DataWarning, match=match) as seen:
        data = open_dataset(path, **options)
    assert len(seen) == 1
    return data, followed(seen[0].message, path, **options)


def holds(data, images, labels):
    """Whether a dataset has these (n, H, W) or (n, H, W, C) pixels and these labels."""
    found, found_labels = data[:][:2]
    found = (found * 255).round() if found.is_floating_point() else found
    expected = torch.tensor(images[:, None] if images.ndim == 3 else images.transpose(0, 3, 1, 2))
    return found.shape == expected.shape and bool((found == expected).all()) and found_labels.tolist() == list(labels)
