"""Named failures."""

import os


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
