"""Us and the peers in one run: python -m benchmarks.race FILE.csv

Each contender lives in a process of its own, and they take turns.
"""

import argparse
import gc
import importlib
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter
from typing import Any

from emnist_io.charts import bar_chart, write_png
from emnist_io.cli import workloads
from emnist_io.cli.console import format_table, run_command
from emnist_io.storage.atomic import write_json

from . import classic
from .contenders import CONTENDERS, LIMIT
from .measure import machine, private_bytes
from .stores import Stores

BATCH_SIZES = (32, 256, 4096)


def timed_epoch(batches: Iterable[Any], count: int, patience: float, began: float | None = None) -> tuple[float, bool]:
    """Seconds for an epoch, and whether it ran to its end. After ``patience`` the rest is extrapolated."""
    began = perf_counter() if began is None else began
    seen, first, first_size = 0, 0.0, 0
    for step, (_, labels) in enumerate(batches):
        seen += labels.shape[0]
        if not step:
            first, first_size = perf_counter(), seen
        elif step >= 6 and (now := perf_counter()) - first > patience and seen < count:
            return first - began + (now - first) * (count - first_size) / (seen - first_size), False
    # After an epoch that was cut off, DALI delivers only the rest of it.
    return (perf_counter() - began) * count / seen, True


class _Runner:
    """One contender, inside its process."""

    def __init__(self, name: str, stores: Stores, count: int, patience: float) -> None:
        self._contender, self._stores, self._count, self._patience = CONTENDERS[name], stores, count, patience
        importlib.import_module(self._contender.needs)

    def checksum(self, workers: int) -> int:
        epoch = self._contender.start(self._stores, 256, workers)
        return sum(workloads.checksum(*batch) for batch in epoch()) % workloads.CHECKSUM_MODULUS

    def prepare(self) -> None:
        self._contender.start(self._stores, 256, self._contender.workers[0])

    def time(self, batch_size: int, workers: int, patience: float | None = None) -> tuple[float, float]:
        """Samples/s of a first epoch with opening, and of a later one."""
        gc.collect()
        began, patience = perf_counter(), patience or self._patience
        epoch = self._contender.start(self._stores, batch_size, workers)
        first, whole = timed_epoch(epoch(), self._count, patience, began)
        later = [timed_epoch(epoch(), self._count, patience)[0]]
        while whole and sum(later) < 0.4:  # Epochs this short are noisy, so take several.
            later.append(timed_epoch(epoch(), self._count, patience)[0])
        return self._count / first, self._count / statistics.median(later)


def _serve(pipe: Connection, log: Path, *arguments: Any) -> None:
    with open(log, "a") as file:  # Peers print progress bars and notices.
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    multiprocessing.set_start_method("fork", force=True)  # for the peers' workers, as on Linux by default
    try:
        runner = _Runner(*arguments)
        pipe.send(None)
        while request := pipe.recv():
            pipe.send(getattr(runner, request[0])(*request[1:]))
    except Exception as error:
        pipe.send(RuntimeError(f"{type(error).__name__}: {error}"))


class _Remote:
    def __init__(self, name: str, stores: Stores, count: int, patience: float) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self.process = context.Process(
            target=_serve,
            args=(theirs, stores.folder / "log", name, Stores(stores.source, stores.folder), count, patience),
        )
        self.process.start()
        theirs.close()
        self.peak = 0
        self._answer()

    def _answer(self, watch: bool = False) -> Any:
        while watch and not self._pipe.poll(0.005):
            self.peak = max(self.peak, private_bytes(self.process.pid or 0))
        if isinstance(answer := self._pipe.recv(), Exception):
            raise answer
        return answer

    def ask(self, *request: Any, watch: bool = False) -> Any:
        self._pipe.send(request)
        return self._answer(watch)

    def close(self) -> None:
        self.process.terminate()
        self.process.join()


def _enter(name: str, stores: Stores, count: int, expected: int, patience: float) -> tuple[_Remote, dict[str, Any]]:
    """Write its files and find its best worker counts; then, in a fresh process, check its data and its memory."""
    remote, counts = _Remote(name, stores, count, patience), CONTENDERS[name].workers
    remote.ask("prepare")
    workers = dict.fromkeys(BATCH_SIZES, counts[0])
    for size in BATCH_SIZES if len(counts) > 1 else ():
        workers[size] = max(counts, key=lambda each: remote.ask("time", size, each, patience / 3)[1])
    remote.close()
    remote = _Remote(name, stores, count, patience)
    idle = private_bytes(remote.process.pid or 0)
    if (found := remote.ask("checksum", workers[256], watch=True)) != expected:
        remote.close()
        raise ValueError(f"{name} delivered data with the checksum {found}, not {expected}.")
    return remote, {"workers": workers, "megabytes": max(0, remote.peak - idle) / 1e6, "checksum": found}


def _table(rows: dict[str, Any]) -> str:
    def cell(values: list[float]) -> str:
        middle = statistics.median(values)
        return f"{middle / 1000:,.{0 if middle > 1e5 else 1}f} ±{(max(values) - min(values)) / 2 / middle:.0%}"

    lines = [
        [
            "thousand samples/s",
            *(f"{epoch}, {size}" for epoch in ("later", "first") for size in BATCH_SIZES),
            "workers",
            "MB",
        ]
    ]
    for name, row in rows.items():
        cells = [cell(row[epoch][size]) for epoch in ("later", "first") for size in BATCH_SIZES]
        workers = "/".join(map(str, row["workers"].values())) if len(CONTENDERS[name].workers) > 1 else ""
        lines.append([name, *cells, workers, f"{row['megabytes']:.0f}"])
    return format_table(lines)


def race(args: argparse.Namespace, stores: Stores) -> None:
    count, expected = len(stores.tensors[1]), workloads.checksum(*stores.tensors) % workloads.CHECKSUM_MODULUS
    remotes: dict[str, _Remote] = {}
    rows, absent = {}, {}
    try:
        for name in (name for name in CONTENDERS if not args.only or any(part in name for part in args.only)):
            print(f"Preparing {name}", file=sys.stderr)
            try:
                remotes[name], rows[name] = _enter(name, stores, count, expected, args.seconds)
            except (RuntimeError, EOFError) as error:
                absent[name] = str(error) or "its process died"
                continue
            rows[name] |= {epoch: {size: [] for size in BATCH_SIZES} for epoch in ("first", "later")}
        os.sync()
        for repeat in range(args.repeats):
            print(f"Round {repeat + 1} of {args.repeats}", file=sys.stderr)
            for size in BATCH_SIZES:
                for name, remote in remotes.items():
                    time.sleep(0.1)  # Let the last contender's threads stop spinning.
                    for epoch, rate in zip(
                        ("first", "later"), remote.ask("time", size, rows[name]["workers"][size]), strict=True
                    ):
                        rows[name][epoch][size].append(rate)
    finally:
        for remote in remotes.values():
            remote.close()
    rows = dict(sorted(rows.items(), key=lambda item: (item[0] != LIMIT, -statistics.median(item[1]["later"][256]))))
    panels = {
        f"batches of {size}": {name: statistics.median(row["later"][size]) for name, row in rows.items()}
        for size in BATCH_SIZES
    }
    title = f"{count:,} images, shuffled, uint8, later epochs; {machine().partition(', Python')[0]}"
    write_png(
        bar_chart(panels, [name for name in rows if name.startswith("emnist-io")], title, "samples/s"),
        args.out / "race.png",
    )
    times = {} if args.only else classic.compare(stores, args.repeats)
    write_json(
        {"machine": machine(), "samples": count, "contenders": rows, "absent": absent, "classic": times},
        args.out / "race.json",
    )
    text = "\n\n".join(
        [
            machine(),
            _table(rows),
            *[classic.table(times)] * bool(times),
            *(f"Not run: {name} ({why})" for name, why in absent.items()),
        ]
    )
    (args.out / "race.md").write_text(text + "\n")
    print(f"{text}\n\nWrote race.json, race.md and race.png to {args.out}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5, help="a slower epoch is cut off here and extrapolated")
    parser.add_argument("--only", nargs="+", metavar="WORD", help="only contenders with one of these in their name")
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.out) as folder:
        race(args, Stores(args.csv.resolve(), Path(folder).resolve()))


if __name__ == "__main__":
    sys.exit(run_command(main))
