"""A column that says which samples are for training, as FER2013's "Usage" does."""

from typing import Any

import numpy as np

from emnist_io import open_dataset
from emnist_io.datasets.adapters.queries import schema_of
from emnist_io.datasets.files.images import ImageDataset
from emnist_io.datasets.files.unused_fields import beside_the_fields
from emnist_io.schema import names

_WORDS = {"usage", "split", "subset", "partition"}
_FLAGS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}


def _is_a_flag(name: str) -> bool:
    """Whether a column is named as is_train and is_valid are."""
    return len(names.words(name)) == 2 and "is" in names.words(name) and bool(names.subsets(name))


def _part(column: str, value: Any) -> str:
    """Return which of "train", "val" and "test" a value stands for."""
    parts = names.subsets(str(value))
    if _is_a_flag(column) and str(value).lower() in _FLAGS:
        (flagged,) = names.subsets(column)
        if _FLAGS[str(value).lower()]:
            return flagged
        return "test" if flagged == "train" else "train"
    if names.words(str(value)) in ({"public", "test"}, {"dev"}):  # Competitions tune on their public test data.
        return "val"
    if len(parts) != 1:
        raise ValueError(
            f"The column {column!r} seems to divide the data, but {value!r} is not train, val or test. Rename its "
            "values. If it does not divide the data, pass --split-column none."
        )
    return parts.pop()


def _is_split_name(name: str) -> bool:
    return bool(names.words(names.basename(name)) & _WORDS) or name.lower() == "set" or _is_a_flag(name)


def _find(dataset: ImageDataset) -> str | None:
    """Return the column whose name says that it divides the data, if there is one."""
    columns = [name for name, field in dataset.fields.items() if not field.shape and _is_split_name(name)]
    if len(columns) > 1:
        listed = ", ".join(map(repr, columns))
        raise ValueError(f"Each of {listed} may divide the data. Pass --split-column NAME or none.")
    if columns:
        return columns[0]
    if schema_of(dataset).format == "files":
        for name in beside_the_fields(dataset):
            if names.words(name) & _WORDS and "." in name:
                raise ValueError(
                    f"{name} seems to divide the data. To follow it, call it metadata.csv, with a column called split. "
                    "To ignore it, pass --split-column none."
                )
    return None


def parts_of(dataset: ImageDataset, paths: list[str], options: dict[str, Any], column: str | None) -> np.ndarray:
    """Return each sample's "train", "val" or "test". ``dataset`` was opened from ``paths`` with ``options``."""
    if column == "none":
        column = None
    elif not column:
        column = _find(dataset)
    if column is None:
        return np.full(len(dataset), "train")
    values = open_dataset(paths, fields=column, cache="none", **options)[:]
    distinct, places = np.unique(np.asarray(values).astype(str), return_inverse=True)
    parts = np.array([_part(column, value) for value in distinct.tolist()])[places]
    if "train" not in parts:
        raise ValueError(f"The column {column!r} marks no sample for training. To ignore it, pass --split-column none.")
    return parts
