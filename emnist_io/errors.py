"""Named failures."""

import os


class DataError(Exception):
    """Something is wrong with a file. The message names the file, the place and the remedy."""


class DataWarning(UserWarning):
    """The data is delivered as asked, but something about it deserves a look."""


def data_error(path: str | os.PathLike[str], place: str | None, problem: str) -> DataError:
    """The one wording of every error about a file: ``file, place: problem``."""
    return DataError(f"{os.fspath(path)}{f', {place}' if place else ''}: {problem}")
