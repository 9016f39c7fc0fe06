"""Nothing hangs: not after a Ctrl-C, a garbage collection at a bad moment, or a fork."""

import faulthandler
import gc
import itertools
import os
import signal
import sys
import threading
import time

import numpy as np
import pytest

import made
from emnist_io import Loader, open_dataset
from emnist_io.base import compiling, threads
from emnist_io.storage import chunk_cache, safe_mmap

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")


@pytest.fixture(autouse=True)
def no_hanging():
    faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


def interrupted(function, module, step):
    """Raises KeyboardInterrupt at the ``step``-th place in ``module`` where a signal's handler could run."""
    places = itertools.count()

    def profile(frame, event, _):  # Python looks for signals when a call begins or has returned.
        if event in ("call", "c_return") and frame.f_code.co_filename == module.__file__ and next(places) == step:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        function()
    except KeyboardInterrupt as error:
        return error  # A notebook keeps the traceback, and so all its frames.
    finally:
        sys.setprofile(None)


def test_a_ctrl_c_anywhere_leaves_no_piece_marked_busy():
    for step in itertools.count():
        once, done = threads.Once(6), set()
        kept = interrupted(lambda once=once, done=done: once.ensure(np.arange(6), done.update, 4), threads, step)
        once.ensure(np.arange(6), done.update, 4)
        assert done == set(range(6))
        if kept is None:
            break
    assert step > 8
    for step in itertools.count():
        pieces = chunk_cache.ChunkCache()
        kept = interrupted(lambda pieces=pieces: pieces.get((3,), np.ones), chunk_cache, step)
        assert pieces.get((3,), np.ones).tolist() == [1, 1, 1]
        if kept is None:
            break
    assert step > 3


def test_threads_share_the_pieces_and_do_each_once():
    once, done = threads.Once(200), []

    def need(seed):
        pieces = np.random.default_rng(seed).choice(200, 120)
        once.ensure(pieces, lambda some: (time.sleep(0.001), done.extend(some.tolist())), 7)
        return set(pieces.tolist()) <= set(done)

    assert all(threads.ordered_map(need, range(16), 4)) and len(done) == len(set(done)) == 200 - once.left


def test_collecting_an_abandoned_iterator_under_a_lock_that_its_threads_need_returns(monkeypatch):
    monkeypatch.setattr(threads, "_PATIENCE", 0.05)
    waiting, go = threading.Event(), threading.Event()

    def work(number):
        if number:
            waiting.set(), go.wait()
            with safe_mmap.guard():
                pass

    cycle = [threads.ordered_map(work, range(9), 1)]
    cycle.append(cycle)
    next(cycle[0]), waiting.wait()
    with safe_mmap.guard()._lock:
        go.set()
        del cycle
        assert gc.collect()
    for thread in threading.enumerate():
        if thread.name.startswith("emnist-io"):
            thread.join()


def test_no_sibling_is_still_at_work_when_an_error_arrives_even_on_a_loaders_thread():
    started, finished = threading.Event(), []

    def share(number):
        if not number:
            started.wait()
            raise OSError
        started.set(), time.sleep(0.1), finished.append(number)

    def read(_):
        with pytest.raises(OSError):
            list(threads.ordered_map(share, range(2), 2))
        return list(finished)

    assert list(threads.ordered_map(read, [0], 1)) == [[1]]


def in_child(function):
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            os._exit(0 if function() else 1)
        finally:
            os._exit(2)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


def test_a_forked_child_can_go_on_with_its_parents_iterator(monkeypatch):
    monkeypatch.setattr("emnist_io.loading.execution.runners.TASK_BYTES", 1)
    batches = iter(Loader(open_dataset(made.numbered("a.h5", 90)), 3, num_workers=2))
    next(batches)
    rest = [list(range(start, start + 3)) for start in range(3, 90, 3)]
    assert in_child(lambda: made.labels_of(batches) == rest) and made.labels_of(batches) == rest


def test_a_forked_child_is_refused_its_parents_worker_processes():
    batches = iter(
        Loader(open_dataset(made.numbered("a.h5", 9), transform=made.NEGATED), 3, num_workers=1, processes=True)
    )
    next(batches)
    assert in_child(lambda: pytest.raises(RuntimeError, next, batches).match("forked"))
    assert made.labels_of(batches) == [[3, 4, 5], [6, 7, 8]]


def test_a_child_that_is_forked_while_another_thread_compiles_can_compile():
    holding = threading.Event()

    def compile_slowly():
        with compiling.compiler_lock:
            holding.set(), time.sleep(0.3)

    threading.Thread(target=compile_slowly).start()
    holding.wait()
    assert in_child(lambda: compiling.numba.njit(lambda x: x + 1)(1) == 2)


def test_a_ctrl_c_that_lands_in_a_finalizer_comes_again():
    script = """
import signal, time
from emnist_io import Loader

signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts its background jobs with it ignored.

class Interrupted:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

list(Loader([1]))
try:
    Interrupted()
    time.sleep(30)
except KeyboardInterrupt:
    print("stopped")
"""
    assert made.python("-c", script).stdout == "stopped\n"
