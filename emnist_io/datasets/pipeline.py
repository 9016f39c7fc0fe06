"""The pipeline: all that is needed to turn sample numbers into batches."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..base import resources, rng
from ..base.tensors import as_tensor
from ..table.column import LARGE_READ_BYTES
from ..table.table import Table
from ..transforms.engine.step import Batch, Fields, Stage, Step, output_of, run
from .collate import Stacked
from .indices import as_indices, as_one_index
from .packing import Packer, Packing, finished
from .read_step import MakeLoad, Read, load_of


@dataclass(frozen=True, eq=False)
class Pipeline:
    """A table, the steps that follow its read, and how a sample is packed. It never changes."""

    table: Table
    steps: tuple[Step, ...]
    packing: Packing

    def stages(self, upload: Sequence[Stage] = (), loads: Mapping[str, MakeLoad] | None = None) -> list[Stage]:
        """Return the stages that turn sample indices into batches, for ``run``.

        With an ``upload``, the last steps follow it where they can, so that pixels cross to a GPU as bytes. The columns
        in ``loads`` are read by the upload, straight into its own memory.
        """
        if not upload:
            return [Read(self.table, {}), *self.steps, self.packer.batches]
        finished_later = {name for step in self.device_steps for name in step.names}
        return [
            Read(self.table, loads or {}),
            *self.host_steps,
            functools.partial(self.packer.collate_lists, but=finished_later),
            *upload,
            *self.device_steps,
            self.packer.batches,
        ]

    @functools.cached_property
    def fields(self) -> Fields:
        """The fields as they are delivered."""
        return output_of(self.steps, self.table.fields)

    @functools.cached_property
    def packer(self) -> Packer:
        return Packer(self.packing, self.fields)

    @functools.cached_property
    def row_bytes(self) -> int:
        """The bytes that are read for one sample."""
        return sum(column.row_bytes for column in self.table.columns.values())

    @functools.cached_property
    def is_random(self) -> bool:
        return any(step.is_random for step in self.steps)

    @functools.cached_property
    def runs_custom_code(self) -> bool:
        return any(step.runs_custom_code for step in self.steps)

    @functools.cached_property
    def _follows_upload(self) -> list[bool]:
        """Return for each step whether it works on any device, on stacked values that the host needs no more."""
        inputs = [self.table.fields]
        for step in self.steps:
            inputs.append(step.output(inputs[-1]))
        on_host: set[str] = set()
        follows = []
        for step, fields in zip(reversed(self.steps), reversed(inputs[:-1]), strict=True):
            is_free = step.on_any_device and on_host.isdisjoint(step.names)
            follows.append(is_free and all(fields[name].stacks for name in step.names))
            if not follows[-1]:
                on_host.update(step.names)
        return follows[::-1]

    @property
    def host_steps(self) -> list[Step]:
        return [step for step, follows in zip(self.steps, self._follows_upload, strict=True) if not follows]

    @property
    def device_steps(self) -> list[Step]:
        return [step for step, follows in zip(self.steps, self._follows_upload, strict=True) if follows]

    @property
    def direct_loads(self) -> dict[str, MakeLoad]:
        """The loads of the columns that no step needs on the host."""
        on_host = {name for step in self.host_steps for name in step.names}
        return {
            name: functools.partial(load_of, column)
            for name, column in self.table.columns.items()
            if column.has_one_shape and name not in on_host
        }

    @functools.cached_property
    def _until_packing(self) -> list[Stage]:
        return self.stages()[:-1]

    def compute(self, index: Any, seed: np.uint64 | None = None) -> Batch:
        """Read some samples and run their steps on this thread. Without a seed, torch's RNG seeds the transforms."""
        indices = as_indices(index, self.table.count)  # The kernels check no bounds.
        seeds = None
        if seed is not None:
            seeds = rng.varied(np.full(len(indices), seed), np.arange(len(indices)))
        elif self.is_random:
            seeds = rng.new_seeds(len(indices))
        is_large = len(indices) > 1 and len(indices) * self.row_bytes >= LARGE_READ_BYTES
        threads = resources.cores() if is_large else 0
        batch = Batch(self.table, indices, seeds, [len(indices)], threads=threads)
        if len(indices):
            return run(self._until_packing, batch)
        for name, field in self.fields.items():
            if field.stacks:
                shape: Any = (0, *field.shape)
                batch.values[name] = torch.empty(shape, dtype=field.dtype, device="cpu")
            else:
                batch.values[name] = []
        return batch

    def values(self, indices: np.ndarray) -> dict[str, Any]:
        """Return each field of these samples as a tensor, or as a list if it does not stack."""
        batch = self.compute(indices)
        values = {name: finished(batch.values[name], self.fields[name]) for name in self.packer.names}
        return {name: rows if isinstance(rows, list) else as_tensor(rows) for name, rows in values.items()}

    def item(self, index: Any, seed: np.uint64 | None = None) -> Any:
        """Return ``data[index]``: a sample for an integer, and a batch for a slice or a list."""
        one_index = as_one_index(index)
        if one_index is None:
            return self.packer.batches(self.compute(index, seed), tuple)[0]
        return self.packer.samples(self.compute([one_index], seed))[0]

    def for_collate(self, batch: Batch) -> Sequence[Any]:
        """Return a computed batch as the list of samples that a ``collate_fn`` takes."""
        if type(self.packing) in (tuple, dict):
            return Stacked(source=(self.packer, batch))
        return self.packer.samples(batch)
