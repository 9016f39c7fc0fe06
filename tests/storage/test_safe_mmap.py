"""Each case runs in a process of its own, since failing here means being killed."""

import signal
import textwrap

import pytest

import made

SETUP = """
import faulthandler, os, signal, threading
import numpy as np, torch
from emnist_io import DataError, FrameDataset, Loader
from emnist_io.storage import safe_mmap

def opened(name="a.npy"):
    np.save(name, np.ones((4000, 4096), np.uint8))
    frames = FrameDataset(name)
    assert frames[:].all()
    return frames

def cut_as_the_copy_begins():
    copy = safe_mmap._copy
    safe_mmap._copy = lambda *arguments: os.truncate("a.npy", 10) or copy(*arguments)

def failure(read):
    try:
        read()
    except DataError as error:
        return str(error)
"""


def run(script):
    return made.python("-c", SETUP + textwrap.dedent(script), check=False)


def test_a_cut_in_the_middle_of_a_copy_is_an_error_every_time_and_everywhere():
    done = run("""
        frames, other = opened(), opened("b.npy")
        faulthandler.enable()
        cut_as_the_copy_begins()
        for _ in range(3):
            print(failure(lambda: frames[:]))
        print(failure(lambda: list(Loader(frames, 8, True, num_workers=4))))
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGBUS])
        print(failure(lambda: frames[-1]))
        assert signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGBUS]) == {signal.SIGBUS}
        workers = torch.utils.data.DataLoader(frames, 8, num_workers=1, multiprocessing_context="fork")
        print(failure(lambda: list(workers)).splitlines()[-1])
        assert other[:].all()
    """)
    assert (done.returncode, done.stdout.count("the file was truncated from")) == (0, 6), done.stderr
    assert "Bus error" not in done.stderr


def test_threads_that_race_a_cut_deliver_right_data_or_an_error():
    done = run("""
        for attempt in range(20):
            loader = Loader(opened(), 64, True, num_workers=4)
            cut = threading.Timer(attempt / 2000, os.truncate, ["a.npy", 200])
            def read():
                while True:
                    assert all(batch.all() for batch in loader)
            cut.start()
            print(failure(read))
            cut.join()
    """)
    assert (done.returncode, done.stdout.count("after it was opened")) == (0, 20), done.stderr


@pytest.mark.parametrize("during_a_copy", [False, True])
def test_a_sigbus_that_is_not_ours_reaches_the_earlier_handler(during_a_copy):
    done = run(f"""
        faulthandler.enable()
        opened()
        theirs = np.load("a.npy", mmap_mode="r")
        os.truncate("a.npy", 10)
        if {during_a_copy}:
            safe_mmap.guard().__enter__()
        theirs.sum()
    """)
    assert done.returncode == -signal.SIGBUS and "Fatal Python error: Bus error" in done.stderr


def test_a_handler_that_is_set_during_a_copy_stays():
    done = run("""
        frames = opened()
        with safe_mmap.guard():
            signal.signal(signal.SIGBUS, lambda *_: print("theirs"))
        frames[:]
        for _ in range(2):
            signal.raise_signal(signal.SIGBUS)
    """)
    assert (done.returncode, done.stdout) == (0, "theirs\n" * 2)


def test_a_fault_that_is_passed_on_keeps_its_address():
    done = run("""
        import ctypes
        opened()
        theirs = np.load("a.npy", mmap_mode="r")
        os.truncate("a.npy", 10)

        @ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(ctypes.c_size_t), ctypes.c_void_p)
        def handler(number, info, context):
            print(info[2] == theirs[9].ctypes.data, flush=True)  # si_addr
            os._exit(0)

        action = safe_mmap._Struct(ctypes.cast(handler, ctypes.c_void_p).value)
        place, flag = safe_mmap._SIGINFO[__import__("sys").platform]
        ctypes.cast(action, ctypes.POINTER(ctypes.c_int))[place] = flag
        safe_mmap._libc.sigaction(signal.SIGBUS, action, None)
        safe_mmap.guard().__enter__()
        theirs[9, 0]
    """)
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr
