"""Keyword arguments of the public functions: clear errors for unknown ones, and passing on those that were given."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# What to do without an argument that torchvision's datasets have.
_INSTEAD = {
    "train": " Pass the path of the training data or of the test data.",
    "download": " It opens files that are there already.",
    "loader": ' To get what ImageFolder\'s loader gives, pass mode="RGB".',
}


def explains_unknown_arguments(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function that opens data, so that an unknown keyword's error says what to do instead."""
    known = inspect.signature(function).parameters

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        for name in kwargs:
            if name not in known:
                callee = function.__name__
                if callee == "__init__":
                    callee = type(args[0]).__name__
                raise TypeError(f"{callee} takes no argument {name!r}.{_INSTEAD.get(name, '')}")
        return function(*args, **kwargs)

    return checked


def given_keywords(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return those keyword-only ``arguments`` of a call of ``function`` that do not have their default."""
    given = {}
    for name, parameter in inspect.signature(function).parameters.items():
        value = arguments[name]
        is_default = value is parameter.default or (isinstance(value, str) and value == parameter.default)
        if parameter.kind is parameter.KEYWORD_ONLY and not is_default:
            given[name] = value
    return given
