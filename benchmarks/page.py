"""Writes the results into docs/benchmarks.md and the README, between their markers, and draws the chart."""

import re
from pathlib import Path
from typing import Any

from emnist_io.charts import new_figure, write_png

from .rows import Row, rounded, times
from .tables import CASES, as_text, results_in

_OURS = "#1f6fb2"
_PEER = "#a9b0b8"
_YARDSTICK = "#e4e7ea"
_YARDSTICKS = ("index_select", "decoding alone")  # These are no loaders, and only show what the machine can do.
_PANELS = {
    "recipes": ("Transforms, with no cache", "times the rate of DataLoader at its best; the axis is logarithmic"),
    "photographs": ("JPEGs, against peers", "RandomResizedCrop(224); times our rate on ImageFolder"),
    "reading": ("The bare read", "28 x 28, shuffled, no transform; samples a second"),
    "beyond-memory": ("More data than memory", "3 x 64 x 64, shuffled, no transform; samples a second"),
}


def _bar_color(name: str, label: str) -> str:
    if name == "recipes" or label.startswith("emnist-io"):
        return _OURS
    if label.startswith(_YARDSTICKS):
        return _YARDSTICK
    return _PEER


def _draw(axes: Any, name: str, rows: list[Row]) -> None:
    names = [row.cells[""].replace("`", "") for row in rows]
    values = [row.value or 0 for row in rows]
    bars = axes.barh(names, values, color=[_bar_color(name, label) for label in names])
    format_value = times if name in ("recipes", "photographs") else rounded
    axes.bar_label(bars, [format_value(value) for value in values], padding=3, fontsize=9)
    if name == "recipes":
        axes.set(xscale="log", xlim=(1, 3 * max(values)))
        axes.minorticks_off()
    else:
        axes.set(xlim=(0, 1.3 * max(values)))
    axes.set(xticks=[], ylim=(len(names) - 0.4, -0.6))
    axes.tick_params(labelsize=9, length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    title, conditions = _PANELS[name]
    axes.set_title(title, loc="right", fontsize=11, fontweight="bold", pad=18)
    axes.text(1, 1.02, conditions, transform=axes.transAxes, ha="right", fontsize=8.5)


def _best_first(rows: list[Row]) -> list[Row]:
    return sorted((row for row in rows if row.value), key=lambda row: -(row.value or 0))


def _chart(tables: dict[str, list[Row]], machine: str) -> Any:
    figure = new_figure(13, 8.4)
    figure.supxlabel(machine.partition(", Python")[0], fontsize=9)
    for axes, name in zip(figure.subplots(2, 2).flat, _PANELS, strict=True):
        _draw(axes, name, _best_first(tables[name]))
    return figure


def fill(path: Path, parts: dict[str, str]) -> None:
    """Replace the text between each ``<!-- NAME -->`` and the next ``<!-- end -->``."""
    text = path.read_text()
    for name, part in parts.items():
        before, after = re.split(rf"(?s)<!-- {name} -->.*?<!-- end -->", text)
        text = f"{before}<!-- {name} -->\n{part}\n<!-- end -->{after}"
    path.write_text(text)


def publish(out: Path, root: Path) -> None:
    """Write the tables and the chart into the docs. It needs the results of all cases, from one machine."""
    results = {name: results_in(out, name) for name in CASES}
    machine, *others = {machine for machine, _ in results.values()}
    if others:
        raise ValueError(f"The results in {out} are from several machines: {machine}, and {others[0]}.")
    tables = {name: rows for name, (_, rows) in results.items()}
    texts = {name: as_text(rows, with_targets=False) for name, rows in tables.items()}
    fill(root / "docs" / "benchmarks.md", {"machine": f"Every figure is from {machine}.", **texts})
    fill(root / "README.md", {"headline": texts["headline"]})
    write_png(_chart(tables, machine), root / "docs" / "images" / "race.png")
