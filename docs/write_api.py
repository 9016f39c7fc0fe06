"""Writes reference/api.md from the docstrings of the public names. Run it with ``make docs``."""

import enum
import functools
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docstring_parser

import emnist_io
from emnist_io.datasets.files.images import ImageDataset

PAGE = Path(__file__).parent / "reference" / "api.md"
MODULES = ("emnist_io", "emnist_io.transforms", "emnist_io.lightning", "emnist_io.dali")
_FIRST = ("open_dataset", "Loader", "convert")  # These lead the page, and the other names follow by the alphabet.
_OPENING = """# API

This page describes every public name. `make docs` writes it from the docstrings, so change those and not this page.
The commands describe themselves in `emnist-io --help`, `emnist-io COMMAND --help` and `python -m train --help`."""


def _markdown(text: str | None) -> str:
    return (text or "").replace("``", "`")


def _signature(name: str, target: Any) -> str:
    """With the defaults, but without the annotations, which are long and name internal types."""
    own = [each for each in inspect.signature(target).parameters.values() if each.name != "self"]
    text = str(inspect.Signature([each.replace(annotation=each.empty) for each in own]))
    text = re.sub(r"<(\w+\.\w+): [^>]*>", r"\1", text)  # an enum's member, as users write it
    return name + text.replace("'", '"')


def _described(target: Any) -> Iterator[str]:
    found = docstring_parser.parse(inspect.cleandoc(target.__doc__), docstring_parser.DocstringStyle.GOOGLE)
    yield _markdown(found.description).strip()
    for heading, kind in (("Argument", "param"), ("Attribute", "attribute")):
        if rows := [each for each in found.params if each.args[0] == kind]:
            cells = [(each.arg_name, " ".join(_markdown(each.description).split())) for each in rows]
            yield "\n".join([f"| {heading} | Meaning |", "|---|---|", *(f"| `{a}` | {b} |" for a, b in cells)])
    if found.returns:
        yield f"Returns: {_markdown(found.returns.description)}"


def _members(cls: type, owner: str) -> Iterator[str]:
    """The class's own documented methods and properties. Hooks of torch and Lightning have no docstring here."""
    for name, member in sorted(vars(cls).items()):
        member = getattr(member, "__func__", member)
        is_property = isinstance(member, property | functools.cached_property)
        if not name.startswith("_") and (is_property or inspect.isfunction(member)) and member.__doc__:
            shown = name if is_property else _signature(name, member).replace("(cls, ", "(")
            yield f"#### `{owner}.{shown}`"
            yield from _described(member)


def _entry(name: str, target: Any) -> Iterator[str]:
    yield f"### {name}"
    is_class = inspect.isclass(target)
    if is_class and issubclass(target, enum.Enum):
        yield f"Its members are {', '.join(f'`{member}`' for member in target.__members__)}."
    elif not (is_class and issubclass(target, BaseException | ImageDataset)):
        call = textwrap.fill(_signature(name, target), 110, subsequent_indent="    ", break_on_hyphens=False)
        yield f"```text\n{call}\n```"
    yield from _described(target)
    if target is emnist_io.open_dataset:
        for cls in ImageDataset.__mro__[:2]:
            yield from _members(cls, "data")
    elif is_class:
        yield from _members(target, name)


def page() -> str:
    contents, sections = [], []
    for module in map(importlib.import_module, MODULES):
        names = sorted(module.__all__, key=lambda name: (_FIRST.index(name) if name in _FIRST else 9, name.lower()))
        contents.append(f"- `{module.__name__}`: {', '.join(f'[{name}](#{name.lower()})' for name in names)}")
        sections += [f"## {module.__name__}", *_described(module)]
        sections += [part for name in names for part in _entry(name, getattr(module, name))]
    return "\n\n".join([_OPENING, "\n".join(contents), *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
