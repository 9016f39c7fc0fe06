"""Named failures."""

import os
from collections.abc import Sequence


class DataError(Exception):
    """Something is wrong with a file. The message names the file, the place and the remedy."""


class NotImages(DataError):
    """The file may be sound, but no labelled images can be made out in it."""


class DataWarning(UserWarning):
    """The data is delivered as asked, but something about it deserves a look."""


def data_error(
    path: str | os.PathLike[str], place: str | None, problem: str, kind: type[DataError] = DataError
) -> DataError:
    """The one wording of every error about a file: ``file, place: problem``."""
    return kind(f"{os.fspath(path)}{f', {place}' if place else ''}: {problem}")


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name}={value!r} is not one of {', '.join(map(repr, choices))}.")
