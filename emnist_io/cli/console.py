"""How ``emnist-io`` and ``python -m train`` print text, tables, warnings and errors."""

import io
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from ..base.errors import DataError, FunctionError, printable


def say(*lines: object, file: TextIO | None = None) -> None:
    """Print lines that may hold names from the user's data.

    Control characters, and characters that the terminal's encoding lacks, are escaped. So no name can raise an error or
    send commands to the terminal.
    """
    file = file or sys.stdout
    encoding = getattr(file, "encoding", None) or "utf-8"
    text = "\n".join(map(printable, lines))
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=file, flush=True)


@contextmanager
def printing_safely() -> Iterator[None]:
    """Pass what an argument parser prints through ``say``, because it repeats the user's arguments."""
    out = io.StringIO()
    errors = io.StringIO()
    try:
        with redirect_stdout(out), redirect_stderr(errors):
            yield
    finally:
        for captured, file in ((out, sys.stdout), (errors, sys.stderr)):
            if captured.getvalue():
                say(*captured.getvalue().splitlines(), file=file)


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    say(*f"Warning: {message}".split("\n"), file=sys.stderr)


def run_command(command: Callable[[], int | None]) -> int:
    """Run a command and return its exit code. An error that the user can fix is printed with no traceback."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return command() or 0
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except (DataError, OSError, ValueError, ImportError, FunctionError) as error:
        if isinstance(error, OSError) and error.filename is not None:
            text = f"{printable(error.filename)}: {error.strerror}"
        else:
            text = str(error)
        say(*f"Error: {text}".split("\n"), file=sys.stderr)
        return 1


def format_table(rows: list[list[str]], text_columns: int = 1) -> str:
    """Return a Markdown table, aligned so that it reads as plain text too.

    The first row is the heading. The first ``text_columns`` columns are aligned left, and the others right.
    """
    columns = []
    for number, (heading, *cells) in enumerate(zip(*rows, strict=True)):
        width = max(3, len(heading), *map(len, cells))
        if number < text_columns:
            rule = "-" * width
            columns.append([cell.ljust(width) for cell in (heading, rule, *cells)])
        else:
            rule = "-" * (width - 1) + ":"
            columns.append([cell.rjust(width) for cell in (heading, rule, *cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))
