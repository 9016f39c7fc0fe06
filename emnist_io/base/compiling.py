"""Decorators that compile hot loops with Numba, and the machine instructions that Numba does not expose.

The kernel decorators differ in who may call the result (Python, or only other kernels), in whether it releases the GIL,
and in what the compiler may assume about floats.
"""

import functools
import logging
import multiprocessing
import os
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
from llvmlite import ir

# numba.core is private, which is why pyproject.toml caps Numba's version. Check these imports before raising the cap.
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock as compiler_lock
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.extending import intrinsic

# Inner kernels allocate nothing, and so need not count references to their arrays, which is slow for short calls.
_INNER: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}

# A fork waits for any compilation to end. Otherwise the child would inherit this lock, held by a thread that it lacks.
os.register_at_fork(
    before=compiler_lock.acquire, after_in_parent=compiler_lock.release, after_in_child=compiler_lock.release
)


@functools.cache
def _say_nothing_is_stored() -> None:
    if multiprocessing.current_process().name == "MainProcess":
        logging.getLogger("emnist_io").warning(
            "emnist-io cannot store its compiled code, so each process compiles for some seconds before its first "
            "batch. Set NUMBA_CACHE_DIR to a folder that you can write to."
        )


class _CheckedFiles:
    """Numba's cache files, with a checksum added. LLVM would crash on corrupt machine code, or worse, run it."""

    def __init__(self, files: Any) -> None:
        self._files = files
        self.flush = files.flush

    def save(self, key: Any, data: Any) -> None:
        code = dumps(data)
        # The signature is covered too: two processes that compile at once can each take the other's file for their own.
        self._files.save(key, (zlib.crc32(code + repr(key[0]).encode()), code))

    def load(self, key: Any) -> Any:
        checksum, code = self._files.load(key) or (None, b"")
        if checksum != zlib.crc32(code + repr(key[0]).encode()):
            return None
        return pickle.loads(code)


class _QuickCache(FunctionCache):
    """Numba's cache of compiled code, changed to load sooner and never to raise.

    A cache that is full, unwritable or corrupt only costs compiling again. And Numba sets up its whole compiler before
    it looks in the cache, whereas cached code needs only its runtime.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file: Any = _CheckedFiles(self._cache_file)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)
        except Exception:  # Unpickling can raise anything.
            with suppress(OSError):
                self.flush()  # A corrupt index would also keep the new code from being saved.
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:  # So can pickling.
            _say_nothing_is_stored()


def _compiled(function: Callable[..., Any], nogil: bool, **options: Any) -> Callable[..., Any]:
    options["no_cfunc_wrapper"] = True
    try:
        compiled: Any = numba.njit(nogil=nogil, cache=True, error_model="numpy", **options)(function)
    except (RuntimeError, OSError):  # Neither the package's folder nor the home folder can be written.
        _say_nothing_is_stored()
        return numba.njit(nogil=nogil, error_model="numpy", **options)(function)
    # _QuickCache relies on these private attributes. Without them, Numba's own cache loader stays in place.
    if all(hasattr(compiled._cache, name) for name in ("_load_overload", "_cache_file")):
        compiled._cache = _QuickCache(function)
    return cast(Callable[..., Any], compiled)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile ``function`` on first use, release the GIL in it, and keep the machine code for the next process.

    A kernel that allocates an array makes Numba import more of itself, so those that run before a first batch do not.
    """
    return _compiled(function, nogil=True)


def inner_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call. With no entry for Python and no cache file, it compiles sooner."""
    return cast(Callable[..., Any], numba.njit(error_model="numpy", **_INNER)(function))


def brief_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a kernel that keeps the GIL, since getting it back would take longer than the work."""
    return _compiled(function, nogil=False)


def finite_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile an inner kernel whose floats are never NaN. Only then are ``min`` and ``max`` single instructions."""
    return cast(Callable[..., Any], numba.njit(error_model="numpy", fastmath={"nnan", "nsz"}, **_INNER)(function))


def summing_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile an inner kernel that may add its floats in any order. Only then can a sum use vectors."""
    fastmath = {"reassoc", "contract"}
    return cast(Callable[..., Any], numba.njit(error_model="numpy", fastmath=fastmath, **_INNER)(function))


def c_function(name: str, result: str, *arguments: str) -> Callable[..., int]:
    """Declare a function of the C library, so that kernels can call it. Types go by Numba's names."""
    result_type = getattr(numba.types, result)
    argument_types = [getattr(numba.types, argument) for argument in arguments]
    signature = result_type(*argument_types)
    return cast(Callable[..., int], numba.types.ExternalFunction(name, signature))


def instruction(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Define a Numba intrinsic: a function for kernels whose body is emitted as LLVM instructions."""
    return cast(Callable[..., Any], intrinsic(definition))


@instruction
def prefetch(context: Any, address: Any) -> Any:
    """Start fetching a cache line. Never faults, whatever the address."""

    def emit(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = ir.IntType(8).as_pointer()
        word = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(arguments[0], pointer), word(0), word(2), word(1)])
        return target.get_dummy_value()

    return numba.types.none(numba.types.int64), emit


@instruction
def copy_bytes(context: Any, destination: Any, source: Any, size: Any) -> Any:
    """Copy ``size`` bytes between two addresses, as ``memcpy`` does."""

    def emit(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = ir.IntType(8).as_pointer()
        destination_pointer = builder.inttoptr(arguments[0], pointer)
        source_pointer = builder.inttoptr(arguments[1], pointer)
        cgutils.raw_memcpy(builder, destination_pointer, source_pointer, arguments[2], 1)
        return target.get_dummy_value()

    return numba.types.none(numba.types.int64, numba.types.int64, numba.types.int64), emit


@instruction
def set_jump(context: Any, buffer: Any) -> Any:
    """Call C's ``_setjmp``. Unlike a ``c_function``, this tells the compiler that the call can return twice."""

    def emit(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.IntType(32), [ir.IntType(64)])
        function = cgutils.get_or_insert_function(builder.module, function_type, "_setjmp")
        function.attributes.add("returns_twice")
        return builder.call(function, arguments)

    return numba.types.int32(numba.types.int64), emit


@instruction
def int64_at(context: Any, address: Any, index: Any) -> Any:
    """Return an element of the int64 array at an address."""

    def emit(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.inttoptr(arguments[0], ir.IntType(64).as_pointer())
        return builder.load(builder.gep(first, [arguments[1]]))

    return numba.types.int64(numba.types.int64, numba.types.int64), emit
