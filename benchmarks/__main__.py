"""Measure emnist-io beside its baselines and its peers: python -m benchmarks FILE.csv [CASE ...]"""

import argparse
import sys
from pathlib import Path

from emnist_io.cli.console import run_command

from . import page, tables


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("csv", type=Path, help="images of 28 x 28 with their labels, such as an EMNIST training file")
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(tables.CASES)}; by default all")
    parser.add_argument("--out", type=Path, default=Path("results"), help="the folder for the results")
    parser.add_argument("--publish", action="store_true", help="then write the tables and the chart into the docs")
    args = parser.parse_args()
    if unknown := set(args.cases) - tables.CASES.keys():
        parser.error(f"unknown cases: {', '.join(unknown)}")
    args.csv.stat()
    outcomes = tables.run({name: tables.CASES[name] for name in args.cases or tables.CASES}, args.csv, args.out)
    is_valid = tables.FAILED not in outcomes.values()
    if is_valid and args.publish:
        page.publish(args.out, Path(__file__).resolve().parent.parent)
    return 0 if is_valid else 1


if __name__ == "__main__":
    sys.exit(run_command(main))
