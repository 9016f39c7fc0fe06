"""The registry of custom classes that ``save`` and ``load`` know."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Kind:
    """What ``register_kind`` was told about one class."""

    name: str
    cls: type
    describe: Callable[[Any], Any]
    rebuild: Callable[[Any], Any]


BY_NAME: dict[str, Kind] = {}
BY_CLASS: dict[type, Kind] = {}


def register_kind(name: str, cls: type[T], describe: Callable[[T], Any], rebuild: Callable[[Any], T]) -> None:
    """Register a custom class for ``save`` and ``load``. Call it before saving, and in any program that loads the file.

    A file holds only ``name`` and what ``describe`` returned, so loading it never runs code from the file.

    Args:
        name: The name that stands for the class in files. Keep it the same, or older files will not load. A name that
            another class has is refused.
        cls: The class. It is matched exactly, so a subclass needs a registration of its own.
        describe: A function that turns an instance into anything that ``save`` takes, such as a dict of tensors. For
            ``load(out=...)`` to fill an instance in place, it must return the instance's own tensors and not copies.
        rebuild: A function that turns what ``describe`` returned back into an instance.
    """
    existing = BY_NAME.get(name)
    # The same class again is allowed, as happens when a notebook cell is run twice.
    if existing and (existing.cls.__module__, existing.cls.__qualname__) != (cls.__module__, cls.__qualname__):
        raise ValueError(f"The kind {name!r} is registered already, for {existing.cls.__qualname__}.")
    kind = Kind(name, cls, describe, rebuild)
    BY_NAME[name] = kind
    BY_CLASS[cls] = kind
