"""Build and launch ``lz4_blocks.cl``: through NVRTC on CUDA, or through OpenCL."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np

from . import chunk_blocks

WARP = 32
_WINDOWS = (8192, 32768)  # bitshuffle's default block, and what any GPU has on chip


class KernelUnavailable(RuntimeError):
    """An error for a GPU kernel that cannot be built, loaded or launched."""


@dataclass(frozen=True)
class Launch:
    """One launch of the kernel, which decodes many chunks that are laid end to end."""

    table: np.ndarray
    chunk_of: np.ndarray  # for each row of the table
    data_size: int
    out_size: int
    element: int

    @classmethod
    def of(cls, tables: Sequence[np.ndarray], stored_sizes: Sequence[int], element: int) -> "Launch":
        """Join the chunks' block tables into one, with offsets from the start of the first chunk."""
        chunk_of = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
        stored = np.cumsum([0, *stored_sizes])
        decoded = np.cumsum([0, *(table[-1, 2] + table[-1, 3] for table in tables)])
        table = np.concatenate(tables)
        table[:, 0] += stored[chunk_of]
        table[:, 2] += decoded[chunk_of]
        return cls(table, chunk_of, int(stored[-1]), int(decoded[-1]), max(1, element))

    @functools.cached_property
    def window(self) -> int:
        """The bytes of on-chip memory that a block is decoded into, or 0 if the blocks are too large for that."""
        largest = self.table[self.table[:, 4] != chunk_blocks.COPY, 3].max(initial=0)
        return next((window for window in _WINDOWS if largest <= window), 0)

    @property
    def scratch_size(self) -> int:
        """The bytes of scratch memory for shuffled blocks that do not fit on chip. A buffer cannot be empty."""
        if not self.window and (self.table[:, 4] == chunk_blocks.LZ4_UNSHUFFLE).any():
            return self.out_size
        return 1


def _source() -> str:
    return files(__package__).joinpath("lz4_blocks.cl").read_text()


def _defines(lanes: int, element: int, window: int) -> list[str]:
    return [f"-DLANES={lanes}", f"-DELEMENT={element}", f"-DWINDOW={window}"]


def _checked(result: tuple[Any, ...]) -> Any:
    """Return the value of a cuda-bindings call, whose result starts with a status. Raises if that is an error."""
    if int(result[0]):
        raise KernelUnavailable(f"CUDA reported {result[0]!r}")
    return result[1] if len(result) > 1 else None


def compile_cuda(capability: tuple[int, int], element: int, window: int) -> bytes:
    """Compile the kernel to a cubin. This needs neither a GPU nor the CUDA toolkit."""
    try:
        from cuda.bindings import nvrtc

        program = _checked(nvrtc.nvrtcCreateProgram(_source().encode(), b"lz4_blocks.cu", 0, [], []))
    except (ImportError, RuntimeError) as error:
        raise KernelUnavailable(f"NVRTC cannot be loaded ({error}). Run: pip install 'cuda-bindings[all]'") from error
    try:
        options = [f"--gpu-architecture=sm_{capability[0]}{capability[1]}", *_defines(WARP, element, window)]
        if int(nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])[0]):
            log = b" " * _checked(nvrtc.nvrtcGetProgramLogSize(program))
            nvrtc.nvrtcGetProgramLog(program, log)
            raise KernelUnavailable(f"NVRTC cannot build the kernel: {log.decode(errors='replace')}")
        cubin = b" " * _checked(nvrtc.nvrtcGetCUBINSize(program))
        _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@functools.cache
def _cuda_function(device: int, capability: tuple[int, int], element: int, window: int) -> Any:
    cubin = compile_cuda(capability, element, window)
    from cuda.bindings import driver

    return _checked(driver.cuModuleGetFunction(_checked(driver.cuModuleLoadData(cubin)), b"decode_blocks"))


def launch_cuda(launch: Launch, device: int, capability: tuple[int, int], stream: int, pointers: list[int]) -> None:
    """Launch the kernel with its five arguments, ``pointers``. The device's context must be current on this thread."""
    function = _cuda_function(device, capability, launch.element, launch.window)
    from cuda.bindings import driver

    values = np.array(pointers, np.uint64)
    arguments = np.array([values.ctypes.data + 8 * n for n in range(len(values))], np.uint64)
    grid = (len(launch.table), 1, 1)
    block = (WARP, 1, 1)
    _checked(driver.cuLaunchKernel(function, *grid, *block, 0, driver.CUstream(stream), arguments.ctypes.data, 0))


class OpenCL:
    """A runner of the kernel on the first OpenCL GPU, or else on any device. Results come back through host memory."""

    def __init__(self, lanes: int | None = None) -> None:
        try:
            import pyopencl
        except ImportError as error:
            raise KernelUnavailable('decode="opencl" needs pyopencl. Run: pip install pyopencl') from error
        self._cl: Any = pyopencl
        try:
            devices = [device for platform in pyopencl.get_platforms() for device in platform.get_devices()]
        except pyopencl.Error:
            devices = []
        if not devices:
            raise KernelUnavailable("No OpenCL device was found. Install your GPU's OpenCL driver, or PoCL.")
        gpus = [device for device in devices if device.type & pyopencl.device_type.GPU]
        self.device = (gpus or devices)[0]
        self._lanes = lanes or (WARP if gpus else 1)  # A CPU would run the lanes one after another.
        self._context = pyopencl.Context([self.device])
        self._queue = pyopencl.CommandQueue(self._context)
        self._kernels: dict[tuple[int, int], Any] = {}
        self._lock = threading.Lock()

    def run(self, launch: Launch, data: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Decode into the flat bytes ``out``. Returns a flag for each block that is corrupt."""
        cl = self._cl
        flags = cl.mem_flags
        key = (launch.element, launch.window)
        corrupt = np.empty(len(launch.table), np.uint32)
        read_only = flags.READ_ONLY | flags.USE_HOST_PTR
        writable = flags.READ_WRITE | flags.USE_HOST_PTR
        source = cl.Buffer(self._context, read_only, hostbuf=data)
        table = cl.Buffer(self._context, read_only, hostbuf=launch.table)
        target = cl.Buffer(self._context, writable, hostbuf=out)
        status = cl.Buffer(self._context, writable, hostbuf=corrupt)
        scratch = cl.Buffer(self._context, flags.READ_WRITE, launch.scratch_size)
        with self._lock:  # A kernel object holds its arguments, so threads take turns.
            if key not in self._kernels:
                program = cl.Program(self._context, _source()).build(_defines(self._lanes, *key))
                self._kernels[key] = program.decode_blocks
            global_size = (len(launch.table) * self._lanes,)
            local_size = (self._lanes,)
            self._kernels[key](self._queue, global_size, local_size, source, table, target, scratch, status)
        cl.enqueue_copy(self._queue, out, target)
        cl.enqueue_copy(self._queue, corrupt, status)
        return corrupt


@functools.cache
def opencl() -> OpenCL:
    """Return the process's one OpenCL runner."""
    return OpenCL()
