"""The wording for a question that the data leaves open. Each answer is given as arguments that can be pasted."""

import json
from collections.abc import Iterable

from ..base.errors import DataError, data_error
from ..table.field import field_name

_MOST = 12


class UnknownScale(DataError):
    """The values may be pixels, or not."""


class NoLabels(DataError):
    """Labels are wanted, and none were found."""


class UnnamedLabels(NoLabels):
    """Something may be the labels, but its name does not say so."""


def _literal(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_literal, value))})"
    if isinstance(value, str | list):
        return json.dumps(value, ensure_ascii=False)
    return repr(value)


def choice(meaning: str = "", path: str | None = None, **arguments: object) -> str:
    """Spell the arguments that give one reading, and what it means. With ``path``, that reading opens another path."""
    given = [f"{name}={_literal(value)}" for name, value in arguments.items()]
    if path is None:
        call = ", ".join(given)
    else:
        call = f"open_dataset({', '.join([_literal(path), *given])})"
    return f"{call} {meaning}".rstrip()


NO_LABELS = choice("to give every sample the label -1", labels="none")
IMAGES_ALONE = choice("for the images alone", fields="image")


def as_a_field(name: str) -> str:
    """Return the remedy for values that are not labels. ``name`` is their field's, if they have one."""
    if not name:
        return "For other targets, load them, and pass the array as labels=."
    return f'Ask for other targets with fields=("image", "{field_name(name)}").'


def undecided(
    path: str, problem: str, choices: Iterable[str], place: str | None = None, kind: type[DataError] = DataError
) -> DataError:
    """Return the error for a question that the data leaves open, with the ``choices`` that answer it."""
    *others, last = choices
    if len(others) > _MOST + 1:
        others[_MOST:] = [f"one of {len(others) - _MOST:,} more like these"]
    if len(others) == 1 and " " not in others[0]:
        listed = f"{others[0]} or {last}"
    elif others:
        listed = f"{'; '.join(others)}; or {last}"
    else:
        listed = last
    return data_error(path, place, f"{problem} Use {listed}.", kind)


def no_labels(path: str, choices: list[str], hint: str) -> DataError:
    """Return the error for missing labels. ``choices`` would take them from something that is not named as such."""
    problem = f"no labels were found. {hint}".rstrip()
    kind: type[NoLabels] = NoLabels
    if any("label" in text for text in choices):
        kind = UnnamedLabels
    choices = [*choices[: _MOST - 2], "labels= to say where they are", NO_LABELS, IMAGES_ALONE]
    return undecided(path, problem, choices, kind=kind)
