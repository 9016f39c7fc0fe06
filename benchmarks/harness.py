"""The timing harness of all cases. Each contender has a fresh process, contenders take turns, and medians count.

A process of its own matters: the state of the allocator alone can move h5py's rate by a factor of two.
"""

import gc
import multiprocessing
import os
import platform
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from emnist_io.base import resources

Run = Callable[[], float]  # does the work once, and returns how many samples or other units that was
Start = Callable[[], Run]  # prepares, untimed. It is pickled, so it is a function of a module or a partial of one.

CORES = resources.cores()
_TURN = 0.4  # seconds for which a short run is repeated
_TRIAL = 1.0  # the same, when a contender's settings are tried

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["benchmarks.preloaded"])


def _timed(run: Run) -> float:
    """Run once, and return the rate in units per second."""
    start = time.perf_counter()
    units = run()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return units / (time.perf_counter() - start)


def _rates(run: Run, seconds: float) -> list[float]:
    gc.collect()
    end = time.perf_counter() + seconds
    rates = [_timed(run)]
    while time.perf_counter() < end:
        rates.append(_timed(run))
    return rates


def _serve(pipe: Connection, start: Callable[[], Any]) -> None:
    os.dup2(2, 1)  # Peers print notices.
    multiprocessing.set_start_method("fork", force=True)  # for the peers' workers, as on Linux by default
    try:
        prepared = start()
        pipe.send(None)
        while request := pipe.recv():
            pipe.send(request(prepared))
    except Exception as error:
        if isinstance(error, ImportError):
            pipe.send(ImportError(str(error)))
        else:
            pipe.send(RuntimeError(traceback.format_exc()))


class _Process:
    """A child process that calls ``start``, and then calls each request on its result."""

    def __init__(self, start: Callable[[], Any]) -> None:
        self._pipe, child_pipe = _CONTEXT.Pipe()
        self._process = _CONTEXT.Process(target=_serve, args=(child_pipe, start))
        self._process.start()
        child_pipe.close()
        self.peak = 0  # of its private memory, while it was watched
        self._answer()

    def private_bytes(self) -> int:
        """Return the process's memory, without the page cache that it maps. It needs Linux."""
        lines = Path(f"/proc/{self._process.pid}/status").read_text().splitlines()
        return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(("RssAnon", "RssShmem")))

    def _answer(self, watch: bool = False) -> Any:
        while watch and not self._pipe.poll(0.005):
            self.peak = max(self.peak, self.private_bytes())
        answer = self._pipe.recv()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def ask(self, request: Callable[[Any], Any], watch: bool = False) -> Any:
        self._pipe.send(request)
        return self._answer(watch)

    def close(self) -> None:
        if self._process.is_alive():
            self._pipe.send(None)
        self._process.join(10)
        self._process.kill()


def _fastest_process(starts: Sequence[Start]) -> _Process:
    """Return the process with the fastest of a contender's settings, warmed up."""
    seconds = _TRIAL if len(starts) > 1 else 0.0
    tried = []
    for start in starts:
        process = _Process(start)
        rates = process.ask(partial(_rates, seconds=seconds))
        tried.append((max(rates), process))
    *slower, (_, best) = sorted(tried, key=lambda pair: pair[0])
    for _, process in slower:
        process.close()
    return best


def race(contenders: Mapping[str, Start | Sequence[Start]], rounds: int = 5) -> dict[str, float]:
    """Return each contender's rate, at the best of its settings. One that lacks a library is left out."""
    processes = {}
    rates = {name: list[float]() for name in contenders}
    with ExitStack() as stack:
        for name, starts in contenders.items():
            settings = [starts] if callable(starts) else starts
            try:
                processes[name] = stack.enter_context(closing(_fastest_process(settings)))
            except ImportError as error:
                print(f"Not run: {name} ({error})", file=sys.stderr)
        for _ in range(rounds):
            for name, process in processes.items():
                time.sleep(0.1)  # The last contender's threads may still be spinning.
                rates[name].append(statistics.median(process.ask(partial(_rates, seconds=_TURN))))
    return {name: statistics.median(rates[name]) for name in processes}


def _identity(value: Any) -> Any:
    return value


def alone(function: Callable[[], Any]) -> Any:
    """Call ``function`` in a fresh process, and return its result."""
    with closing(_Process(function)) as process:
        return process.ask(_identity)


def megabytes_and_rate(start: Start) -> tuple[float, float]:
    """Return the peak private memory that one run adds, and its rate."""
    with closing(_Process(start)) as process:
        before = process.private_bytes()
        rate = process.ask(_timed, watch=True)
        return max(0, process.peak - before) / 2**20, rate


def epoch_of(batches: Iterable[Any], count: float) -> Run:
    """Return a run that goes through all batches, which have ``count`` samples together."""

    def run() -> float:
        drain(batches)
        return count

    return run


def drain(batches: Iterable[Any]) -> None:
    for _ in batches:
        pass


def with_each(start: Callable[..., Run], settings: Iterable[Any], *arguments: Any) -> list[Start]:
    """Return a partial of ``start(*arguments, setting)`` for each setting, such as each number of workers."""
    return [partial(start, *arguments, setting) for setting in dict.fromkeys(settings)]


def machine() -> str:
    """Return a description of the hardware, with the versions of Python and torch."""
    info = Path("/proc/cpuinfo").read_text() if os.path.exists("/proc/cpuinfo") else ""
    cpu = next((line.partition(": ")[2] for line in info.splitlines() if "model name" in line), platform.machine())
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return f"{CORES} cores of {cpu}, {gpu}, Python {platform.python_version()}, torch {torch.__version__}"
