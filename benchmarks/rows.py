"""The rows of the tables."""

from collections.abc import Mapping
from dataclasses import dataclass

NOT_RUN = "not run"


@dataclass(frozen=True)
class Row:
    cells: dict[str, str]  # by their columns' headings
    value: float | None = None  # that a chart draws for it


def rounded(value: float) -> str:
    """Format to three significant digits, which is more than timings can reproduce."""
    three = float(f"{value:.3g}")
    return f"{three:,.0f}" if three >= 100 else f"{three:.3g}"


def times(ratio: float) -> str:
    if ratio >= 10:
        return f"{ratio:.0f}x"
    if ratio >= 2.95:
        return f"{ratio:.1f}x"
    return f"{ratio:.2f}x"


def verdict(value: float, least: float | None = None, most: float | None = None) -> str:
    """Return the text of the target column: the bound, and whether ``value`` missed it."""
    if least is not None:
        target = f"{least:g}"
        is_met = value >= least
    elif most is not None:
        target = f"at most {most:g}"
        is_met = value <= most
    else:
        return ""
    return target if is_met else f"{target}, missed"


def against(
    what: str, rates: Mapping[str, float], ours: str, baseline: str, target: float | None = None, unit: str = "/s"
) -> Row:
    """Return a row with two of a race's rates, and their ratio."""
    cells = {"": what, "emnist-io": NOT_RUN, "baseline": f"{baseline}: {NOT_RUN}", "ratio": "", "target": ""}
    if ours not in rates or baseline not in rates:
        return Row(cells)
    ratio = rates[ours] / rates[baseline]
    cells |= {"emnist-io": rounded(rates[ours]) + unit, "baseline": f"{baseline}: {rounded(rates[baseline])}{unit}"}
    return Row(cells | {"ratio": times(ratio), "target": verdict(ratio, target)}, ratio)


def figure(what: str, value: float, unit: str, least: float | None = None, most: float | None = None) -> Row:
    """Return a row with one measured value and its target."""
    return Row({"": what, "result": rounded(value) + unit, "target": verdict(value, least, most)}, value)


def ranking(rates: Mapping[str, float], heading: str) -> list[Row]:
    """Return a row for each contender, fastest first."""
    return [
        Row({"": name, heading: rounded(rates[name])}, rates[name])
        for name in sorted(rates, key=lambda name: -rates[name])
    ]
