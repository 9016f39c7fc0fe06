"""What a profile means, in words and in a picture."""

from typing import Any

from ..charts import shares_chart, write_png
from ..loading.traits import Traits
from ..storage.paths import PathLike
from .diagnosis import REMEDIES, Observed, diagnose

INPUT_BOUND = 0.10  # share of the time spent waiting, from which the loader is worth changing


def with_remedies(report: dict[str, Any], remedies: dict[str, str]) -> dict[str, Any]:
    """The report with its ``verdict``, the sentences that sum it up, and with ``setting``, the advice among them.

    ``remedies`` has the words for each remedy's name. The advice is the report's first two remedies that have words.
    """
    bound, slowest = report["bound"], report["slowest_stage"]
    setting = ", or ".join([remedies[name] for name in report["remedies"] if remedies.get(name)][:2])
    words = f"{bound.capitalize()}-bound: {report['data_wait_fraction']:.1%} of the time goes on waiting for data"
    words += f", mostly in {slowest}: {report['cause']}." if report["cause"] else "."
    words += f" A faster loader could make training at most {report['max_speedup']:.2f}x as fast."
    return report | {"setting": setting, "verdict": words + f" Try {setting}." * bool(setting)}


def judge(report: dict[str, Any], seen: Observed, traits: Traits | None) -> dict[str, Any]:
    """The report, with what limits the run, why, and what would help."""
    wait, stages = report["data_wait_fraction"], seen.stages
    cause, remedies = diagnose(seen, traits, wait >= INPUT_BOUND)
    found = {
        "bound": "input" if wait >= INPUT_BOUND else "model",
        "slowest_stage": max(stages, key=stages.__getitem__) if stages else None,
        "max_speedup": 1 / max(1 - wait, 1e-3),
        "cause": cause,
        "remedies": remedies,
    }
    return with_remedies(report | found, REMEDIES)


def draw(report: dict[str, Any], path: PathLike) -> None:
    wait = report["data_wait_fraction"]
    waits = {f"waiting: {stage}": share for stage, share in (report["stages"] or {"data": wait}).items()}
    title = f"Where the time went, at {report['samples_per_second']:,.0f} samples/s"
    write_png(shares_chart({"the model and Lightning": 1 - wait} | waits, list(waits), title, report["verdict"]), path)


def table(report: dict[str, Any]) -> str:
    rows = [
        ("samples/s", f"{report['samples_per_second']:,.0f}"),
        ("MB/s", f"{report['megabytes_per_second']:,.1f}"),
        ("waiting for data", f"{report['data_wait_fraction']:.1%}"),
        *((f"  {stage}", f"{share:.1%}") for stage, share in (report["stages"] or {}).items()),
        ("warm-up, set apart", f"{report['warmup_seconds']:.2f} s"),
    ]
    return "\n".join(f"{name:<20}{value:>12}" for name, value in rows)
