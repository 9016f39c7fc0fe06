"""Keeps a Ctrl-C from being lost.

An epoch that is left early ends its threads and workers in a finalizer. Python cannot raise from a finalizer, so it
only prints a KeyboardInterrupt that lands there, and the program runs on. This module wraps ``sys.unraisablehook`` to
send that interrupt again. Tests pin this use of the hook.
"""

import _thread
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_PAUSE = 0.02  # seconds, for the finalizer to return. If another is running by then, the signal comes a third time.


def _interrupt_again() -> None:
    time.sleep(_PAUSE)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


@dataclass(frozen=True)
class _Hook:
    """A ``sys.unraisablehook`` that resends a KeyboardInterrupt, and passes all else to the previous hook."""

    previous: Callable[[Any], object]

    def __call__(self, unraisable: Any) -> None:
        if unraisable.exc_type is KeyboardInterrupt and not sys.is_finalizing():
            _thread.start_new_thread(_interrupt_again, ())  # threading.Thread takes locks that this thread may hold.
        else:
            self.previous(unraisable)


def keep_interrupts() -> None:
    """Install the hook, so that from now on an interrupt that lands in a finalizer is sent again."""
    if not isinstance(sys.unraisablehook, _Hook):
        sys.unraisablehook = _Hook(sys.unraisablehook)
