"""A clock for the tests of the profiler. Time passes only where a test says so, and so is the same on any machine.

Each thread has its own time. A task begins when it is submitted, and whoever takes its result waits until it has ended.
"""

import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

_TICK = 1e-6  # seconds for a look at the clock, so that no span is empty
_thread = threading.local()


def now():
    return sleep(_TICK)


def sleep(seconds):
    _thread.time = getattr(_thread, "time", 0.0) + seconds
    return _thread.time


def slowly(function, seconds=0.04):
    def slowed(*arguments):
        sleep(seconds)
        return function(*arguments)

    return slowed


@pytest.fixture
def own_clock(monkeypatch):
    submit, set_result, result = ThreadPoolExecutor.submit, Future.set_result, Future.result

    def submit_now(executor, function, *arguments):
        def from_then(start):
            _thread.time = start
            return function(*arguments)

        return submit(executor, from_then, now())

    def end_now(future, value):
        future.ended = now()
        set_result(future, value)

    def wait_for_end(future, timeout=None):
        value = result(future, timeout)
        _thread.time = max(now(), getattr(future, "ended", 0.0))
        return value

    monkeypatch.setattr(ThreadPoolExecutor, "submit", submit_now)
    monkeypatch.setattr(Future, "set_result", end_now)
    monkeypatch.setattr(Future, "result", wait_for_end)
    for module in ("base.timing", "loading.iterator", "lightning.profiler"):
        monkeypatch.setattr(f"emnist_io.{module}.perf_counter", now)
