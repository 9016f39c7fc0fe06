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
from .data_tasks import run_passes
from .ocr import check_machine, train_ocr
from .settings import PATHS, Settings


def _rank() -> int:
    return int(getattr(rank_zero_only, "rank", 0))


@rank_zero_only
def _say(text: str) -> None:
    say(text)


def _quieten() -> None:
    """Hide Lightning's tips and deprecation notices, which are about choices that this program has made."""
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("emnist_io.dali").setLevel(logging.ERROR)  # The tasks print where DALI runs.
    warnings.filterwarnings("ignore", module="lightning")
    warnings.filterwarnings("ignore", message=".*LeafSpec.*")
    warnings.filterwarnings("default", category=DataWarning)


def _folder(settings: Settings) -> Path:
    """Return the run's folder: --run-dir, that of the resumed checkpoint, or a new one."""
    if settings.run_dir or settings.resume:
        folder = Path(settings.run_dir or os.path.dirname(str(settings.resume)))
        existing = next(filter(Path.exists, (folder / "last.ckpt", folder / "best.ckpt")), None)
        if existing is None or (settings.resume and existing.samefile(settings.resume)) or _rank():
            return folder
        if settings.run_dir:
            remedy = f"Pass --resume {shlex.quote(str(existing))}, or another --run-dir."
            raise FileExistsError(f"{existing} exists. {remedy}")
    if _rank():
        return Path("runs")  # Only rank 0 writes.
    return _new_folder()


def _new_folder() -> Path:
    """Make a folder under runs/ that is named after the time."""
    Path("runs").mkdir(exist_ok=True)
    for attempt in range(1, 1000):
        name = time.strftime("%Y%m%d-%H%M%S")
        if attempt > 1:
            name += f"-{attempt}"
        folder = Path("runs", name)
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
    if "accuracy" in report:
        rows.append(("test accuracy", f"{report['accuracy']:.2%}"))
    else:
        rows.append(("checksum", str(report["checksum"])))
    if report.get("best_epoch"):
        rows.append(("best epoch", str(report["best_epoch"])))
    if report["conversion_seconds"]:
        rows.append(("conversion, apart", f"{report['conversion_seconds']:.1f} s"))
    return "\n".join(f"{name:<20}{value:>18}" for name, value in rows)


def _publish(report: dict[str, Any], settings: Settings, folder: Path | None) -> None:
    """Write the report's files, and print its summary."""
    if settings.report:
        write_json(report, settings.report)
    if folder:
        write_json(report, folder / "report.json")
        say(f"Wrote best.ckpt, last.ckpt, metrics.csv, report.json and the charts to {folder}")
    if pairs := report.get("most_confused"):
        mistakes = [f"{pair['class']} as {pair['taken_for']} ({pair['count']})" for pair in pairs[:5]]
        say("Most confused: " + ", ".join(mistakes))
    if "verdict" in report:
        say(*textwrap.wrap(report["verdict"], 100))
    print(f"\n{_table(report)}")


def run(settings: Settings) -> None:
    """Run the task that the settings name, and report on it."""
    _quieten()
    os.environ.setdefault("LOCAL_WORLD_SIZE", str(settings.devices))  # so that the ranks share cores and cache
    if settings.task == "ocr":
        check_machine(settings)
    with accessing(settings.storage_options):
        # From here on a URL goes by its name, so that no secret in it is printed or saved.
        settings = replace(settings, **{name: without_secrets(getattr(settings, name)) for name in PATHS})
        data = prepare(settings, _say)
    folder = None
    if settings.task == "ocr":
        folder = _folder(settings)
        report = train_ocr(data, settings, folder, _say)
    else:
        report = run_passes(data, settings, _say)
    report |= {"conversion_seconds": data.conversion_seconds, "synthetic": settings.data is None}
    report["settings"] = settings.to_keep()
    if not _rank():
        _publish(report, settings, folder)
    if distributed.is_initialized():
        distributed.barrier()
        distributed.destroy_process_group()
