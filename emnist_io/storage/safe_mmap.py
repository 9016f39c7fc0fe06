"""Copies out of mapped files at memory speed, and reports a page that has gone instead of crashing.

Reading a mapping whose file has been cut, or whose disk fails, raises SIGBUS, which kills the process. No check
beforehand can rule that out. So while a copy runs, and only then, a handler of ours is installed, which jumps back out
of the copy. Letting the kernel copy (``process_vm_writev``) would need no handler, but is about a third slower for
small rows.

The handler is compiled with llvmlite at the first read. If that fails, a warning is logged and all reads use ``pread``.

Any other SIGBUS goes, with its fault address, to the handler that was there before, which is also put back after the
copy. If a program survives such a signal, the copies that were running then are no longer guarded. Other handlers
(``faulthandler.enable()`` sets one) should be set while no loader is running.
"""

import ctypes
import logging
import signal
import sys
import threading

import numpy as np
from llvmlite import binding as llvm

from ..base.compiling import c_function, compiler_lock, copy_bytes, int64_at, kernel, prefetch, set_jump
from ..base.threads import Once, ProcessLocal

_AHEAD = 4  # ranges whose first lines are fetched while this one is copied

# Python cannot run in a signal handler, and Numba would take half a second to compile this in each process.
_HANDLER = """
declare i64 @pthread_getspecific(i64)
declare void @_longjmp(i64, i32)
declare i32 @sigaction(i32, i64, i64)
declare i32 @raise(i32)

define void @on_sigbus(i32 %signal, i32* %info, i64 %context) {{
  %resume = call i64 @pthread_getspecific(i64 {key})
  %copying = icmp ne i64 %resume, 0
  br i1 %copying, label %leave_the_copy, label %pass_it_on
leave_the_copy:
  call void @_longjmp(i64 %resume, i32 1)
  unreachable
pass_it_on:
  call i32 @sigaction(i32 %signal, i64 {previous}, i64 0)
  ; After a fault, returning runs the instruction again, and the earlier handler gets the fault with its address.
  ; A signal that was sent does not come again by itself. si_code is the third int, and is 1 to 4 for a fault.
  %code_at = getelementptr i32, i32* %info, i32 2
  %code = load i32, i32* %code_at
  %from_zero = sub i32 %code, 1
  %is_fault = icmp ult i32 %from_zero, 4
  br i1 %is_fault, label %done, label %send_again
send_again:
  call i32 @raise(i32 %signal)
  br label %done
done:
  ret void
}}
"""

_libc = ctypes.PyDLL(None)  # These calls are too short to give up the GIL for.
_Struct = ctypes.c_size_t * 128  # Room for a jmp_buf, a sigset_t, or a struct sigaction, whose handler comes first.
_SIGINFO = {"linux": (34, 0x4), "darwin": (3, 0x40)}  # which int of a struct sigaction has the flags, and SA_SIGINFO
_set_for_thread = c_function("pthread_setspecific", "int32", "int64", "int64")


@kernel
def _copy(key: int, resume: int, copies: int, count: int) -> bool:
    """Make the copies, or return False if the handler jumped back to ``resume``.

    The arguments are addresses and not arrays, because the jump would skip Numba's release of an array's reference.
    """
    if set_jump(resume):
        _set_for_thread(key, 0)
        return False
    _set_for_thread(key, resume)
    for index in range(count):
        if index + _AHEAD < count:
            for line in range(0, min(int64_at(copies, 3 * (index + _AHEAD) + 2), 1024) + 63, 64):
                prefetch(int64_at(copies, 3 * (index + _AHEAD)) + line)
        target = int64_at(copies, 3 * index + 1)
        source = int64_at(copies, 3 * index)
        size = int64_at(copies, 3 * index + 2)
        copy_bytes(target, source, size)
    _set_for_thread(key, 0)
    return True


class Guard(ProcessLocal):
    """A context that keeps our SIGBUS handler installed for as long as any thread is inside a ``with`` block."""

    def __init__(self) -> None:
        key = ctypes.c_size_t()
        error = _libc.pthread_key_create(ctypes.byref(key), None)
        if error:
            raise OSError(error, "Cannot create a thread-local key")
        self._key = key.value
        self._previous = _Struct()
        self._only_sigbus = _Struct()
        _libc.sigaddset(self._only_sigbus, signal.SIGBUS)
        self._compile_handler()
        self._action = _Struct(self._handler)
        flags_index, sa_siginfo = _SIGINFO[sys.platform]
        ctypes.cast(self._action, ctypes.POINTER(ctypes.c_int))[flags_index] = sa_siginfo
        super().__init__()

    def _compile_handler(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        module = llvm.parse_assembly(_HANDLER.format(key=self._key, previous=ctypes.addressof(self._previous)))
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=0, jit=True)
        self._engine = llvm.create_mcjit_compiler(module, machine)  # It owns the handler's code.
        self._engine.finalize_object()
        self._handler = self._engine.get_function_address("on_sigbus")

    def start_in_process(self) -> None:
        self._lock = threading.Lock()
        self._copies = 0

    def _is_installed(self) -> bool:
        current = _Struct()
        _libc.sigaction(signal.SIGBUS, None, current)
        return bool(current[0] == self._handler)

    def __enter__(self) -> None:
        with self._lock:
            self._copies += 1
            if not self._is_installed():
                _libc.sigaction(signal.SIGBUS, None, self._previous)
                _libc.sigaction(signal.SIGBUS, self._action, None)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._copies -= 1
            if not self._copies:
                if self._is_installed():  # Otherwise the program has set its own handler since, which stays.
                    _libc.sigaction(signal.SIGBUS, self._previous, None)
                self._previous[0] = signal.SIG_DFL  # in case their handler passes a signal on to ours

    def copy(self, copies: np.ndarray) -> bool:
        """Make the copies, and return False if a page had gone.

        Each row of ``copies`` is a source address, a target address and a size.
        """
        resume = _Struct()
        mask = _Struct()
        copies = np.ascontiguousarray(copies, np.int64)
        # A blocked SIGBUS kills, whatever the handler. And the jump out of the handler leaves it blocked.
        _libc.pthread_sigmask(signal.SIG_UNBLOCK, self._only_sigbus, mask)
        try:
            with self:
                return bool(_copy(self._key, ctypes.addressof(resume), copies.ctypes.data, len(copies)))
        finally:
            _libc.pthread_sigmask(signal.SIG_SETMASK, mask, None)


_made: list[Guard | None] = []
_making = Once(1)


def _make(pieces: np.ndarray) -> None:
    try:
        with compiler_lock:  # so that no fork comes while LLVM is at work
            made = Guard()
        made.copy(np.empty((0, 3), np.int64))  # The copy is compiled now, so that it too fails here.
    except Exception as error:  # LLVM, Numba and ctypes each have errors of their own.
        logging.getLogger("emnist_io").warning("Files cannot be mapped safely (%s), so reading is slower.", error)
        made = None
    _made.append(made)


def guard() -> Guard | None:
    """Return the process's one guard, which is set up at first use. None if that failed."""
    if not _made:
        _making.ensure(np.zeros(1, np.int64), _make, 1)
    return _made[0]
