"""Turn a profile into a verdict, a table and a chart."""

from typing import Any

from ..charts import shares_chart, write_png
from ..loading.traits import Traits
from ..storage.paths import PathLike
from .diagnosis import REMEDIES, Observed, diagnose

INPUT_BOUND = 0.10  # share of the time spent waiting, from which the loader is worth changing


def with_remedies(report: dict[str, Any], remedies: dict[str, str]) -> dict[str, Any]:
    """Return the report with ``verdict``, the sentences that sum it up, and ``setting``, the advice among them.

    ``remedies`` has the words for each remedy's name. The advice is the report's first two remedies that have words.
    """
    advice = [remedies[name] for name in report["remedies"] if remedies.get(name)]
    setting = ", or ".join(advice[:2])
    wait = report["data_wait_fraction"]
    verdict = f"{report['bound'].capitalize()}-bound: {wait:.1%} of the time goes on waiting for data"
    if report["cause"]:
        verdict += f", mostly in {report['slowest_stage']}: {report['cause']}"
    verdict += f". A faster loader could make training at most {report['max_speedup']:.2f}x as fast."
    if setting:
        verdict += f" Try {setting}."
    return report | {"setting": setting, "verdict": verdict}


def judge(report: dict[str, Any], observed: Observed, traits: Traits | None) -> dict[str, Any]:
    """Return the report with what limits the run, why, and what would help."""
    wait = report["data_wait_fraction"]
    is_input_bound = wait >= INPUT_BOUND
    cause, remedies = diagnose(observed, traits, is_input_bound)
    slowest_stage = None
    if observed.stages:
        slowest_stage = max(observed.stages, key=observed.stages.__getitem__)
    findings = {
        "bound": "input" if is_input_bound else "model",
        "slowest_stage": slowest_stage,
        "max_speedup": 1 / max(1 - wait, 1e-3),
        "cause": cause,
        "remedies": remedies,
    }
    return with_remedies(report | findings, REMEDIES)


def draw(report: dict[str, Any], path: PathLike) -> None:
    """Write a PNG chart of where the time went."""
    wait = report["data_wait_fraction"]
    stages = report["stages"] or {"data": wait}
    waits = {f"waiting: {stage}": share for stage, share in stages.items()}
    shares = {"the model and Lightning": 1 - wait} | waits
    title = f"Where the time went, at {report['samples_per_second']:,.0f} samples/s"
    write_png(shares_chart(shares, list(waits), title, report["verdict"]), path)


def table(report: dict[str, Any]) -> str:
    """Return the report's figures as aligned text."""
    rows = [
        ("samples/s", f"{report['samples_per_second']:,.0f}"),
        ("MB/s", f"{report['megabytes_per_second']:,.1f}"),
        ("waiting for data", f"{report['data_wait_fraction']:.1%}"),
        *((f"  {stage}", f"{share:.1%}") for stage, share in (report["stages"] or {}).items()),
        ("warm-up, set apart", f"{report['warmup_seconds']:.2f} s"),
    ]
    return "\n".join(f"{name:<20}{value:>12}" for name, value in rows)
