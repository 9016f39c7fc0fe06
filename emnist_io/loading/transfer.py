"""How a task's values get from the thread that reads them to the device that the caller wants them on."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from ..base import timing
from ..storage.buffers import Buffers
from ..table.field import as_array, torch_dtype
from . import cuda as cudas
from .nested import leaves_of, map_tensors, pinned

_ALIGNMENT = 256

Assemble = Callable[[dict[Any, Any]], list[Any]]  # makes a task's batches from its values
Deliver = Callable[[], Iterable[Any]]  # gives a task's batches, and is called on the caller's thread


class Load(NamedTuple):
    """An array that has yet to be read, so that the transfer can choose the memory that it is read into."""

    shape: tuple[int, ...]
    dtype: np.dtype
    fill: Callable[[np.ndarray], object]
    on_arrival: Callable[[torch.Tensor], torch.Tensor] | None = None  # runs on the GPU, straight after the upload


class Ready(NamedTuple):
    """Values that are on the host already: an array, or any nesting of tensors and other things."""

    values: Any


class Transfer:
    """Reads into reused host memory. It serves the CPU, and every device that is not a CUDA GPU."""

    def __init__(self, device: torch.device, pin: bool, threads: int) -> None:
        self.device, self._pin = device, pin and cudas.can_pin()
        self.memory: defaultdict[Any, Buffers] = defaultdict(lambda: Buffers(3 * threads + 3))

    def filled(self, name: Any, load: Load) -> Any:
        out = self.memory[name].empty(load.shape, load.dtype)
        load.fill(out)
        return out

    def on_host(self, name: Any, value: Any) -> Any:
        return (
            self.filled(name, value) if isinstance(value, Load) else value.values if isinstance(value, Ready) else value
        )

    def carry(self, values: dict[Any, Any], assemble: Assemble) -> Deliver:
        """Start each ``Load`` and each ``Ready`` on its way. Other values are passed on as they are."""
        batches = assemble({name: self.on_host(name, value) for name, value in values.items()})
        if self._pin:
            with timing.stage("copy"):
                batches = pinned(batches)

        def deliver() -> list[Any]:
            with timing.stage("copy"):
                return batches if self.device.type == "cpu" else map_tensors(lambda x: x.to(self.device), batches)

        return deliver


class CudaTransfer(Transfer):
    """Reads all of a task's loads into one pinned buffer, which crosses in one copy on a side stream."""

    def __init__(self, cuda: cudas.Cuda, threads: int) -> None:
        super().__init__(cuda.device, False, threads)
        self.cuda, self.staging = cuda, cudas.Staging(cuda, threads + 2)

    def carry(self, values: dict[Any, Any], assemble: Assemble) -> Deliver:
        ready, loads = {name: x.values for name, x in values.items() if isinstance(x, Ready)}, {}
        for name, nested in ready.items():
            for number, array in enumerate(map(as_array, leaves_of(nested))):
                if array is not None:
                    loads[name, number] = Load(array.shape, array.dtype, functools.partial(np.copyto, src=array))

        def arrived(sent: dict[Any, Any], name: Any) -> Any:
            keys = ((name, number) for number in itertools.count())
            # What cannot lie in a buffer of bytes, such as a sparse tensor, crosses by itself.
            return map_tensors(
                lambda x: sent.pop(key) if (key := next(keys)) in loads else x.to(self.device), ready[name]
            )

        def assemble_all(sent: dict[Any, Any]) -> list[Any]:
            moved = {name: arrived(sent, name) for name in ready}
            return assemble(sent | moved)

        return self._upload(values | loads, assemble_all)

    def _upload(self, values: dict[Any, Any], assemble: Assemble) -> Deliver:
        loads, places, size = {name: x for name, x in values.items() if isinstance(x, Load)}, {}, 0
        for name, load in loads.items():
            places[name] = slice(size, size + int(np.prod(load.shape)) * load.dtype.itemsize)
            size = -(-places[name].stop // _ALIGNMENT) * _ALIGNMENT

        def fill(buffer: np.ndarray) -> None:
            for name, load in loads.items():
                load.fill(buffer[places[name]].view(load.dtype).reshape(load.shape))

        sent, values = self.staging.upload(size, fill), dict(values)
        for name, load in loads.items():
            arrived = sent[places[name]].view(torch_dtype(load.dtype)).view(load.shape)
            values[name] = load.on_arrival(arrived) if load.on_arrival else arrived
        ready = self.cuda.record()

        def deliver() -> Iterator[Any]:
            self.cuda.hand_over(ready, [value for value in values.values() if isinstance(value, torch.Tensor)])
            # Labels are often kept for a whole epoch. As views they would keep the images' memory with them.
            small = {name: values[name].clone() for name in loads if 8 * values[name].nbytes < size}
            batches = assemble(values | small)
            return self._one_by_one(batches, self.cuda.callers_stream(), self.cuda.record_on_callers())

        return deliver

    def _one_by_one(self, batches: list[Any], assembled_on: Any, done: cudas.Event) -> Iterator[Any]:
        """The caller may have changed streams since the task's first batch. Each new stream must wait for the steps."""
        for batch in batches:
            if self.cuda.callers_stream() != assembled_on:
                self.cuda.hand_over(done, [leaf for leaf in leaves_of(batch) if isinstance(leaf, torch.Tensor)])
            yield batch


def transfer_to(device: torch.device, pin: bool, threads: int) -> Transfer:
    cuda = cudas.cuda_for(device)
    return Transfer(device, pin, threads) if cuda is None else CudaTransfer(cuda, threads)
