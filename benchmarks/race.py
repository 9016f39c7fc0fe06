"""Us and the peers in one run, as one chart of four panels: python -m benchmarks.race FILE.csv"""

import argparse
import os
import statistics
import sys
import tempfile
import textwrap
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from emnist_io.charts import new_figure, write_png
from emnist_io.cli.console import format_table, run_command
from emnist_io.storage.atomic import write_json

from . import augmenting, classic, cold, page_cache, photographs, turns
from .measure import installed, machine
from .stores import PHOTOGRAPHS_VARIABLE, Stores

_OURS, _PEER, _YARDSTICK = "#1f6fb2", "#a9b0b8", "#e4e7ea"
_YARDSTICKS = ("index_select", "decoding alone")  # These are no loaders, and only show what the machine can do.


@dataclass
class Panel:
    title: str
    conditions: str
    rates: dict[str, float]  # samples/s, by contender
    absent: dict[str, str]  # why a contender did not run
    table: str = ""  # a fuller table than the rates alone
    details: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.rates = dict(sorted(self.rates.items(), key=lambda item: -item[1]))

    def text(self) -> str:
        rows = [["", "samples/s"], *([name, f"{rate:,.0f}"] for name, rate in self.rates.items())]
        parts = [f"## {self.title}", self.conditions, self.table or format_table(rows)]
        return "\n\n".join([*parts, *(f"Not run: {name} ({why})" for name, why in self.absent.items())])


def _missing(*modules: str) -> dict[str, str]:
    return {module: "not installed" for module in modules if not installed(module)}


def _sizes(stores: Stores) -> str:
    return " x ".join(map(str, stores.tensors[0].shape[2:]))


def _augmented(stores: Stores, args: argparse.Namespace) -> Panel:
    conditions = f"{_sizes(stores)}, RandomAffine and Normalize, float32 batches of 256, warm page cache"
    return Panel("Augmented small images", conditions, augmenting.affine_rates(stores), _missing("nvidia.dali"))


def _photographs(stores: Stores, args: argparse.Namespace) -> Panel:
    kind = "JPEGs" if PHOTOGRAPHS_VARIABLE in os.environ else "synthetic JPEGs"
    conditions = f"{kind}, RandomResizedCrop(224), a flip and Normalize, float32 batches of 64, warm page cache"
    return Panel("Photographs", conditions, photographs.photograph_rates(stores), _missing(*photographs.PEER_MODULES))


def _course(
    course: str, title: str, conditions: str, stores: Stores, args: argparse.Namespace, patience: float
) -> Panel:
    rows, absent = turns.run(course, stores, args.repeats, patience, args.only)
    rates = {name: statistics.median(row["later"][256]) for name, row in rows.items()}
    return Panel(title, conditions, rates, absent, turns.table(course, rows), rows)


def _large(stores: Stores, args: argparse.Namespace) -> Panel:
    conditions = (
        f"{cold.SIZE >> 30} GB of 3 x 64 x 64, no transform, uint8 batches of 256, "
        f"page cache held to {page_cache.LIMIT >> 20} MB"
    )
    large = Stores(cold.made(stores.folder / "hdf5", cold.SHAPES["12 KB"], "hdf5"), stores.folder)
    # A timing must be long enough to read more than the page cache holds.
    return _course("large", "More data than memory", conditions, large, args, 3 * args.seconds)


def _bare(stores: Stores, args: argparse.Namespace) -> Panel:
    conditions = f"{_sizes(stores)}, no transform, uint8 batches of 256, warm page cache"
    panel = _course("bare", "The bare read", conditions, stores, args, args.seconds)
    if not args.only:
        panel.details["classic"] = classic.compare(stores, args.repeats)
        panel.table += f"\n\n{classic.table(panel.details['classic'])}"
    return panel


PANELS: dict[str, Callable[[Stores, argparse.Namespace], Panel]] = {
    "augmented": _augmented,
    "photographs": _photographs,
    "large": _large,
    "bare": _bare,
}


def chart(panels: list[Panel], title: str) -> Any:
    """Two panels to a row. Each has a linear axis of its own, so that a bar twice as long is twice as fast."""
    rows = [panels[start : start + 2] for start in range(0, len(panels), 2)]
    heights = [max(len(panel.rates) for panel in row) for row in rows]
    figure = new_figure(6.2 * len(rows[0]), 0.4 + sum(0.9 + 0.23 * height for height in heights))
    figure.supxlabel(title, fontsize=9)
    grid = figure.add_gridspec(len(rows), len(rows[0]), height_ratios=heights)
    for number, panel in enumerate(panels):
        axes, names, rates = figure.add_subplot(grid[number]), list(panel.rates), list(panel.rates.values())
        colours = [
            _OURS if name.startswith("emnist-io") else _YARDSTICK if name.startswith(_YARDSTICKS) else _PEER
            for name in names
        ]
        bars = axes.barh(names, rates, color=colours)
        axes.bar_label(bars, [f"{float(f'{rate:.3g}'):,.0f}" for rate in rates], padding=3, fontsize=9)
        axes.set(xlim=(0, 1.3 * max(rates, default=1)), xticks=[], ylim=(len(names) - 0.4, -0.6))
        axes.tick_params(labelsize=9, length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.set_title(panel.title, loc="left", fontsize=11, fontweight="bold", pad=30)
        axes.text(0, 1.01, textwrap.fill(panel.conditions, 50), transform=axes.transAxes, va="bottom", fontsize=8.5)
    return figure


def _write(panels: dict[str, Panel], out: Path) -> str:
    title = f"Samples per second, shuffled, after the first epoch; {machine().partition(', Python')[0]}"
    write_png(chart(list(panels.values()), title), out / "race.png")
    write_json({"machine": machine(), **{name: asdict(panel) for name, panel in panels.items()}}, out / "race.json")
    text = "\n\n".join([machine(), *(panel.text() for panel in panels.values())])
    (out / "race.md").write_text(text + "\n")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path)
    parser.add_argument("--panels", nargs="+", choices=PANELS, help="by default all, or with --only the bare read")
    parser.add_argument("--out", type=Path, default=Path("results"))
    group = parser.add_argument_group("for the panels large and bare")
    group.add_argument("--repeats", type=int, default=3)
    group.add_argument("--seconds", type=float, default=1.5, help="a slower epoch is cut off here and extrapolated")
    group.add_argument("--only", nargs="+", default=(), metavar="WORD", help="only contenders with one in their name")
    args = parser.parse_args()
    args.csv.stat()
    args.out.mkdir(parents=True, exist_ok=True)
    panels: dict[str, Panel] = {}
    for name in args.panels or (["bare"] if args.only else PANELS):
        print(f"Running the panel {name}", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory(dir=args.out) as folder:
            panels[name] = PANELS[name](Stores(args.csv.resolve(), Path(folder).resolve()), args)
        text = _write(panels, args.out)  # after each panel, so that a later failure loses none
    print(f"{text}\n\nWrote race.json, race.md and race.png to {args.out}")


if __name__ == "__main__":
    sys.exit(run_command(main))
