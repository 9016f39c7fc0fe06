"""The ``emnist-io`` command."""

from collections.abc import Sequence

from .console import printing_safely, run_command
from .parser import make_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``emnist-io`` with these arguments, and return its exit code."""
    with printing_safely():
        args = make_parser().parse_args(argv)

    def run() -> int | None:
        from . import commands  # after parsing, as it imports torch

        return commands.run(args)

    return run_command(run)
