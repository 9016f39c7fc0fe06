"""The rows of the tables."""

from collections.abc import Mapping
from dataclasses import dataclass

NOT_RUN = "not run"


@dataclass(frozen=True)
class Row:
    cells: dict[str, str]  # by their columns' headings
    value: float | None = None  # that a chart draws for it


def rounded(value: float) -> str:
    """To three digits, which is more than timings repeat."""
    three = float(f"{value:.3g}")
    return f"{three:,.0f}" if three >= 100 else f"{three:.3g}"


def times(ratio: float) -> str:
    return f"{ratio:.0f}x" if ratio >= 10 else f"{ratio:.1f}x" if ratio >= 2.95 else f"{ratio:.2f}x"


def verdict(value: float, least: float | None = None, most: float | None = None) -> str:
    if least is not None:
        return f"{least:g}{'' if value >= least else ', missed'}"
    return "" if most is None else f"at most {most:g}{'' if value <= most else ', missed'}"


def against(
    what: str, rates: Mapping[str, float], ours: str, theirs: str, target: float | None = None, unit: str = "/s"
) -> Row:
    """Two of a race's rates, and their ratio."""
    cells = {"": what, "emnist-io": NOT_RUN, "baseline": f"{theirs}: {NOT_RUN}", "ratio": "", "target": ""}
    if ours not in rates or theirs not in rates:
        return Row(cells)
    ratio = rates[ours] / rates[theirs]
    cells |= {"emnist-io": rounded(rates[ours]) + unit, "baseline": f"{theirs}: {rounded(rates[theirs])}{unit}"}
    return Row(cells | {"ratio": times(ratio), "target": verdict(ratio, target)}, ratio)


def figure(what: str, value: float, unit: str, least: float | None = None, most: float | None = None) -> Row:
    return Row({"": what, "result": rounded(value) + unit, "target": verdict(value, least, most)}, value)


def ranking(rates: Mapping[str, float], heading: str) -> list[Row]:
    """Fastest first."""
    return [
        Row({"": name, heading: rounded(rates[name])}, rates[name])
        for name in sorted(rates, key=lambda name: -rates[name])
    ]
