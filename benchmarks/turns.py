"""Runs a ``Course``: each contender lives in a process of its own, has its data checked, and is timed in its turn."""

import gc
import importlib
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter
from typing import Any

from emnist_io.cli import workloads
from emnist_io.cli.console import format_table

from .contenders import COURSES
from .measure import private_bytes
from .page_cache import small_page_cache
from .stores import Stores

_LEAST_DATA_FILE = 1 << 20  # bytes. Smaller files, such as indexes, may stay in the page cache.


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

    def __init__(self, course: str, name: str, stores: Stores, count: int, patience: float) -> None:
        self._contender, self._is_cold = COURSES[course].contenders[name], COURSES[course].is_cold
        self._stores, self._count, self._patience = stores, count, patience
        importlib.import_module(self._contender.needs)

    def _page_cache(self) -> AbstractContextManager[None]:
        if not self._is_cold:
            return nullcontext()
        os.sync()  # Pages that have yet to be written cannot be dropped.
        return small_page_cache([x for x in self._stores.folder.rglob("*") if x.stat().st_size >= _LEAST_DATA_FILE])

    def checksum(self, workers: int) -> int:
        with self._page_cache():
            epoch = self._contender.start(self._stores, 256, workers)
            return sum(workloads.checksum(*batch) for batch in epoch()) % workloads.CHECKSUM_MODULUS

    def prepare(self) -> None:
        self._contender.start(self._stores, 256, self._contender.workers[0])

    def time(self, batch_size: int, workers: int, patience: float | None = None) -> tuple[float, float]:
        """Samples/s of a first epoch with opening, and of a later one."""
        gc.collect()
        with self._page_cache():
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
    """A ``_Runner`` in another process. ``peak`` is the most private memory that was seen while it was watched."""

    def __init__(self, course: str, name: str, stores: Stores, count: int, patience: float) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        arguments = course, name, Stores(stores.source, stores.folder), count, patience
        self.process = context.Process(target=_serve, args=(theirs, stores.folder / "log", *arguments))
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


def _enter(course: str, name: str, stores: Stores, expected: int, patience: float) -> tuple[_Remote, dict[str, Any]]:
    """Write its files and find its best worker counts; then, in a fresh process, check its data and its memory."""
    arguments = course, name, stores, len(stores.tensors[1]), patience
    remote, counts = _Remote(*arguments), COURSES[course].contenders[name].workers
    remote.ask("prepare")
    workers = dict.fromkeys(COURSES[course].batch_sizes, counts[0])
    for size in workers if len(counts) > 1 else ():
        workers[size] = max(counts, key=lambda each: remote.ask("time", size, each, patience / 3)[1])
    remote.close()
    remote = _Remote(*arguments)
    idle = private_bytes(remote.process.pid or 0)
    if (found := remote.ask("checksum", workers[256], watch=True)) != expected:
        remote.close()
        raise ValueError(f"{name} delivered data with the checksum {found}, not {expected}.")
    return remote, {"workers": workers, "megabytes": max(0, remote.peak - idle) / 1e6, "checksum": found}


def run(
    course: str, stores: Stores, repeats: int, patience: float, only: Sequence[str] = ()
) -> tuple[dict[str, Any], dict[str, str]]:
    """Each contender's row of figures, fastest first, and why any contender could not run."""
    expected, sizes = workloads.checksum(*stores.tensors) % workloads.CHECKSUM_MODULUS, COURSES[course].batch_sizes
    remotes: dict[str, _Remote] = {}
    rows, absent = {}, {}
    try:
        for name in (name for name in COURSES[course].contenders if not only or any(part in name for part in only)):
            print(f"Preparing {name}", file=sys.stderr)
            try:
                remotes[name], rows[name] = _enter(course, name, stores, expected, patience)
            except (RuntimeError, EOFError) as error:
                absent[name] = str(error) or "its process died"
                continue
            rows[name] |= {epoch: {size: [] for size in sizes} for epoch in ("first", "later")}
        os.sync()
        for repeat in range(repeats):
            print(f"Round {repeat + 1} of {repeats}", file=sys.stderr)
            for size in sizes:
                for name, remote in remotes.items():
                    time.sleep(0.1)  # Let the last contender's threads stop spinning.
                    first, later = remote.ask("time", size, rows[name]["workers"][size])
                    rows[name]["first"][size].append(first)
                    rows[name]["later"][size].append(later)
    finally:
        for remote in remotes.values():
            remote.close()
    return dict(sorted(rows.items(), key=lambda item: -statistics.median(item[1]["later"][256]))), absent


def table(course: str, rows: dict[str, Any]) -> str:
    def cell(values: list[float]) -> str:
        middle = statistics.median(values)
        return f"{middle / 1000:,.{0 if middle > 1e5 else 1}f} ±{(max(values) - min(values)) / 2 / middle:.0%}"

    columns = [(epoch, size) for epoch in ("later", "first") for size in COURSES[course].batch_sizes]
    lines = [["thousand samples/s", *(f"{epoch}, {size}" for epoch, size in columns), "workers", "MB"]]
    for name, row in rows.items():
        was_tuned = len(COURSES[course].contenders[name].workers) > 1
        workers = "/".join(map(str, row["workers"].values())) if was_tuned else ""
        lines.append([name, *(cell(row[epoch][size]) for epoch, size in columns), workers, f"{row['megabytes']:.0f}"])
    return format_table(lines)
