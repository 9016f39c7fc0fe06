"""Pinned staging, streams and events. Every CUDA call of the loader is in the class ``Cuda``."""

import ctypes
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

import numpy as np
import torch

from ...base import resources, timing
from ...base.forking import never_free_in_child
from ...codecs import gpu

Device = str | int | torch.device | None

_DECODING_STREAMS = 2
_RELAXED = 2  # CU_STREAM_CAPTURE_MODE_RELAXED


class Event(Protocol):
    def synchronize(self) -> None: ...

    def query(self) -> bool: ...


@functools.cache
def _exchange_capture_mode() -> Any:
    """Return the driver's function that sets a thread's capture mode, which torch does not expose."""
    return ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode


def _recorded(stream: Any) -> Any:
    """Record a blocking event. A thread that waits for any other kind spins, on a core that other threads need."""
    return stream.record_event(torch.cuda.Event(blocking=True))


class Cuda:
    """A CUDA device and the loader's streams on it. Tests substitute a fake whose work completes late."""

    def __init__(self, device: torch.device) -> None:
        index = device.index
        if index is None:
            index = torch.cuda.current_device()
        self.device = torch.device("cuda", index)
        self._side = torch.cuda.Stream(self.device)
        self._decoding = itertools.cycle([torch.cuda.Stream(self.device) for _ in range(_DECODING_STREAMS)])

    @contextmanager
    def beside_captures(self) -> Iterator[None]:
        """Let this thread allocate and wait while another thread captures a CUDA graph.

        ``torch.cuda.graph`` would otherwise forbid that to every thread, and fail.
        """
        if torch.version.hip:
            yield
            return
        mode = ctypes.c_int(_RELAXED)
        _exchange_capture_mode()(ctypes.byref(mode))
        try:
            yield
        finally:
            _exchange_capture_mode()(ctypes.byref(mode))

    def pinned(self, size: int) -> torch.Tensor:
        with torch.cuda.device(self.device):
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    @contextmanager
    def side(self) -> Iterator[None]:
        """Make torch allocate and run on the side stream."""
        # A new thread starts on GPU 0, and restoring that one's stream on the way out would open a context there.
        with torch.cuda.device(self.device), torch.cuda.stream(self._side):
            yield

    def copy(self, target: torch.Tensor, source: torch.Tensor) -> None:
        with self.side():
            target.copy_(source, non_blocking=True)

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Make torch allocate and run on one of the decoding streams, after what is queued on the side stream.

        One thread's upload and decoding then overlap with another's. On exit, the thread waits for its work.
        """
        stream = next(self._decoding)
        with torch.cuda.device(self.device), torch.cuda.stream(stream):
            stream.wait_stream(self._side)
            try:
                yield
            finally:
                _recorded(stream).synchronize()

    def decode(self, launch: gpu.Launch, arguments: Sequence[torch.Tensor]) -> None:
        """Launch the decoding kernel. Call this inside ``decoding``."""
        capability = torch.cuda.get_device_capability(self.device)
        pointers = [tensor.data_ptr() for tensor in arguments]
        stream = torch.cuda.current_stream(self.device)
        stream.query()  # Any runtime call makes the context current, which the driver's calls need.
        gpu.launch_cuda(launch, self.device.index, capability, stream.cuda_stream, pointers)

    def record(self) -> Event:
        """Return an event that fires when everything now on the side stream is done."""
        return _recorded(self._side)

    def hand_over(self, ready: Any, tensors: Sequence[torch.Tensor]) -> None:
        """Make the caller's stream wait for ``ready``, and keep the tensors' memory until it is done with them."""
        stream = torch.cuda.current_stream(self.device)
        stream.wait_event(ready)
        for tensor in tensors:
            tensor.record_stream(stream)

    def callers_stream(self) -> Any:
        return torch.cuda.current_stream(self.device)

    def record_on_callers(self) -> Event:
        """Return an event that fires when everything now on the caller's stream is done."""
        return self.callers_stream().record_event()

    def catch_up(self) -> None:
        """Make the side stream wait for what the caller has queued."""
        self._side.wait_stream(torch.cuda.current_stream(self.device))


def resolve(device: Device) -> torch.device:
    """Return ``device`` as a ``torch.device``, where None is the CPU. Raise for CUDA if there is no GPU."""
    target = torch.device("cpu" if device is None else device)
    if target.type == "cuda" and not torch.cuda.is_available():
        raise RuntimeError(f"device={device!r} was asked for, but torch {torch.__version__} finds no CUDA GPU.")
    return target


def cuda_for(device: torch.device) -> Cuda | None:
    return Cuda(device) if device.type == "cuda" else None


def as_current(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context in which ``device`` is the current GPU.

    NCCL sends Python objects through the current GPU, which is GPU 0 on every rank unless the user has set it.
    """
    if device.type == "cuda" and device.index is not None:
        return torch.cuda.device(device)
    return nullcontext()


def can_pin() -> bool:
    return torch.cuda.is_available()


def pinned_copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.pin_memory() if tensor.is_cpu else tensor


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.get_device_module(device).synchronize(device)
    elif device.type != "cpu":
        torch.get_device_module(device).synchronize()


class Staging:
    """A pool of up to ``count`` pinned buffers, within the memory budget. Each is reused only after its copy ends."""

    def __init__(self, cuda: Cuda, count: int) -> None:
        self.cuda = cuda
        self._count = count
        self._idle: list[tuple[torch.Tensor | None, Event]] = []  # oldest first
        self._made = 0
        self._changed = threading.Condition()
        never_free_in_child(self)

    def _take(self, size: int) -> tuple[torch.Tensor | None, Event | None]:
        """Return a buffer and the event that says when it is free.

        A free buffer is preferred. If there is none, return ``(None, None)`` if the pool may grow, or else the oldest.
        """
        limit = min(self._count, max(2, resources.in_flight_budget() // size))
        with self._changed:
            self._changed.wait_for(lambda: self._idle or self._made < limit)
            ready = next((index for index, (_, in_use) in enumerate(self._idle) if in_use.query()), None)
            if ready is None and self._made < limit:
                self._made += 1
                return None, None
            return self._idle.pop(ready or 0)

    @contextmanager
    def lend(self, size: int) -> Iterator[torch.Tensor]:
        """Lend a pinned buffer of ``size`` bytes. Start the copy from it before the context ends."""
        rounded = 1 << max(0, size - 1).bit_length()  # torch would pin that much in any case.
        buffer, in_use = self._take(rounded)
        try:
            with timing.stage("copy"):
                if in_use is not None:
                    in_use.synchronize()
                if buffer is None or len(buffer) < size:
                    buffer = self.cuda.pinned(rounded)
            yield buffer[:size]
        except BaseException:
            buffer = None  # A read that was given up, as after a Ctrl-C, may still write to it.
            raise
        finally:
            with self._changed:
                self._idle.append((buffer, self.cuda.record()))
                self._changed.notify()

    def upload(self, size: int, fill: Callable[[np.ndarray], object], into: torch.Tensor | None = None) -> torch.Tensor:
        """Have ``fill`` write ``size`` bytes, and start copying them. Wait for ``cuda.record()`` before use."""
        with self.lend(size) as buffer:
            fill(buffer.numpy())
            with timing.stage("copy"):
                if into is None:
                    with self.cuda.side():
                        into = torch.empty(size, dtype=torch.uint8, device=self.cuda.device)
                self.cuda.copy(into, buffer)
        return into
