"""The wording for a question that the data leaves open. Each answer is given as arguments that can be pasted."""

import json
from collections.abc import Iterable

from ...base.errors import DataError, data_error

_MOST = 12


def _literal(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_literal, value))})"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | list) else repr(value)


def choice(meaning: str = "", path: str | None = None, **arguments: object) -> str:
    """The arguments that give one reading, and what it means. With ``path``, that reading opens another path."""
    given = [f"{name}={_literal(value)}" for name, value in arguments.items()]
    call = ", ".join(given) if path is None else f"open_dataset({', '.join([_literal(path), *given])})"
    return f"{call} {meaning}".rstrip()


NO_LABELS = choice("to go without labels", labels="none")
NONE_FOUND = "no labels were found, so every label is -1."  # how a warning of missing labels starts


def undecided(
    path: str, problem: str, choices: Iterable[str], place: str | None = None, kind: type[DataError] = DataError
) -> DataError:
    *others, last = choices
    if len(others) > _MOST:
        others[_MOST:] = [f"one of {len(others) - _MOST:,} more like these"]
    if len(others) == 1 and " " not in others[0]:
        listed = f"{others[0]} or {last}"
    else:
        listed = f"{'; '.join(others)}; or {last}" if others else last
    return data_error(path, place, f"{problem} Use {listed}.", kind)


def doubt(path: str, problem: str, choices: Iterable[str]) -> str:
    """The text of a warning, for data that can be delivered although another reading may be meant."""
    return str(undecided(path, problem, choices))
