"""How ``emnist-io`` and ``python -m train`` print text, tables, warnings and errors."""

import io
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from ..base.errors import DataError, FunctionError, printable


def say(*lines: object, file: TextIO | None = None) -> None:
    """Prints lines that may hold names from the user's data.

    Control characters, and characters that the terminal's encoding lacks, are escaped. So no name can raise an error or
    send commands to the terminal.
    """
    file = file or sys.stdout
    encoding = getattr(file, "encoding", None) or "utf-8"
    print("\n".join(map(printable, lines)).encode(encoding, "backslashreplace").decode(encoding), file=file, flush=True)


@contextmanager
def printing_safely() -> Iterator[None]:
    """Passes what an argument parser prints through ``say``, because it repeats the user's arguments."""
    out = io.StringIO()
    errors = io.StringIO()
    try:
        with redirect_stdout(out), redirect_stderr(errors):
            yield
    finally:
        for captured, file in ((out, sys.stdout), (errors, sys.stderr)):
            if captured.getvalue():
                say(*captured.getvalue().splitlines(), file=file)


def _one_line(message: Warning | str, *where: Any, **more: Any) -> None:
    say(*f"Warning: {message}".split("\n"), file=sys.stderr)


def run_command(command: Callable[[], int | None]) -> int:
    """Runs a command and returns its exit code. An error that the user can mend is printed with no traceback."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _one_line
            return command() or 0
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except (DataError, OSError, ValueError, ImportError, FunctionError) as error:
        named = isinstance(error, OSError) and error.filename is not None
        text = f"{printable(error.filename)}: {error.strerror}" if named else str(error)  # type: ignore[union-attr]
        say(*f"Error: {text}".split("\n"), file=sys.stderr)
        return 1


def format_table(rows: list[list[str]], text_columns: int = 1) -> str:
    """Markdown, aligned so that it reads as plain text too. The first row is the heading."""
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * width if at < text_columns else "-" * (width - 1) + ":" for at, width in enumerate(widths)]

    def line(row: list[str]) -> str:
        cells = ((cell.ljust if at < text_columns else cell.rjust)(widths[at]) for at, cell in enumerate(row))
        return f"| {' | '.join(cells)} |"

    return "\n".join(map(line, [rows[0], rule, *rows[1:]]))
