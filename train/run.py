"""One run, from the settings to the closing table."""

import logging
import os
import shlex
import textwrap
import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch.utilities import rank_zero_only
from torch import distributed

from emnist_io import DataWarning
from emnist_io.cli.console import say
from emnist_io.schema.external import without_secrets
from emnist_io.storage.atomic import write_json
from emnist_io.storage.urls.access import accessing

from .data import prepare
from .ocr import check_machine, train_ocr
from .passes import run_passes
from .settings import PATHS, Settings


def _rank() -> int:
    return int(getattr(rank_zero_only, "rank", 0))


@rank_zero_only
def _say(text: str) -> None:
    say(text)


def _quieten() -> None:
    """Lightning's tips and deprecation notices are about choices that this program has made for the user."""
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("emnist_io.dali").setLevel(logging.ERROR)  # The tasks print where DALI runs.
    warnings.filterwarnings("ignore", module="lightning")
    warnings.filterwarnings("ignore", message=".*LeafSpec.*")
    warnings.filterwarnings("default", category=DataWarning)


def _folder(settings: Settings) -> Path:
    if settings.run_dir or settings.resume:
        folder = Path(settings.run_dir or os.path.dirname(str(settings.resume)))
        there = next((path for name in ("last.ckpt", "best.ckpt") if (path := folder / name).exists()), None)
        if there is None or (settings.resume and there.samefile(settings.resume)) or _rank():
            return folder
        if settings.run_dir:
            raise FileExistsError(f"{there} exists. Pass --resume {shlex.quote(str(there))}, or another --run-dir.")
    if _rank():
        return Path("runs")  # Only rank 0 writes.
    Path("runs").mkdir(exist_ok=True)
    for attempt in range(1, 1000):
        folder = Path("runs", time.strftime("%Y%m%d-%H%M%S") + (f"-{attempt}" if attempt > 1 else ""))
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


def _table(report: dict[str, Any]) -> str:
    rows = [
        ("samples/s", f"{report['samples_per_second']:,.0f}"),
        ("waiting for data", f"{report['data_wait_fraction']:.1%}"),
    ]
    rows.append(
        ("test accuracy", f"{report['accuracy']:.2%}")
        if "accuracy" in report
        else ("checksum", str(report["checksum"]))
    )
    if report.get("best_epoch"):
        rows.append(("best epoch", str(report["best_epoch"])))
    if report["conversion_seconds"]:
        rows.append(("conversion, apart", f"{report['conversion_seconds']:.1f} s"))
    return "\n".join(f"{name:<20}{value:>18}" for name, value in rows)


def run(settings: Settings) -> None:
    _quieten()
    os.environ.setdefault("LOCAL_WORLD_SIZE", str(settings.devices))  # so that the ranks share cores and cache
    if settings.task == "ocr":
        check_machine(settings)
    with accessing(settings.storage_options):
        # From here on a URL goes by its name, so that no secret in it is printed or saved.
        settings = replace(settings, **{name: without_secrets(getattr(settings, name)) for name in PATHS})
        data = prepare(settings, _say)
    folder = _folder(settings) if settings.task == "ocr" else None
    report = run_passes(data, settings, _say) if folder is None else train_ocr(data, settings, folder, _say)
    report |= {"conversion_seconds": data.conversion_seconds, "synthetic": settings.data is None}
    report["settings"] = settings.to_keep()
    if not _rank():
        if settings.report:
            write_json(report, settings.report)
        if folder:
            write_json(report, folder / "report.json")
            say(f"Wrote best.ckpt, last.ckpt, metrics.csv, report.json and the pictures to {folder}")
        if pairs := report.get("most_confused"):
            say("Most confused: " + ", ".join(f"{x['class']} as {x['taken_for']} ({x['count']})" for x in pairs[:5]))
        if "verdict" in report:
            say(*textwrap.wrap(report["verdict"], 100))
        print(f"\n{_table(report)}")
    if distributed.is_initialized():
        distributed.barrier()
        distributed.destroy_process_group()
