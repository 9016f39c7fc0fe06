"""Classes that users teach ``save`` and ``load``."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Kind:
    name: str
    cls: type
    describe: Callable[[Any], Any]
    rebuild: Callable[[Any], Any]


BY_NAME: dict[str, Kind] = {}
BY_CLASS: dict[type, Kind] = {}


def register_kind(name: str, cls: type[T], describe: Callable[[T], Any], rebuild: Callable[[Any], T]) -> None:
    """Let instances of ``cls`` be saved. Files hold ``name`` alone, so loading one never runs code from it.

    Args:
        name: Written to files, so keep it the same.
        cls: Matched exactly; subclasses need their own registration.
        describe: Turns an instance into anything that ``save`` takes. To be filled in place by
            ``load(out=...)``, it must return the instance's own tensors, not copies.
        rebuild: Turns that back into an instance.
    """
    known = BY_NAME.get(name)
    # The same class again is allowed, as happens when a notebook cell is run twice.
    if known and (known.cls.__module__, known.cls.__qualname__) != (cls.__module__, cls.__qualname__):
        raise ValueError(f"The kind {name!r} is registered already, for {known.cls.__qualname__}.")
    BY_NAME[name] = BY_CLASS[cls] = Kind(name, cls, describe, rebuild)
