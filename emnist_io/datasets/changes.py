"""Detects that the user has changed a dataset, between two epochs or between two batches.

A pipeline holds copies of a dataset's transforms, labels and indices, and the loader prefetches. ``DataLoader`` does
neither, and so follows every change.
"""

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from ..base.patches import has_patches
from ..base.snapshot import Entries, Snapshot, entries_of
from ..table.column import Column, Wrapper
from ..table.field import LABEL
from ..table.in_memory import InMemory
from ..table.labels import changeable_arrays
from ..transforms.adapters.from_torchvision import add_to_snapshots
from .adapters import torchvision_datasets
from .adapters.queries import parts_of
from .base import PipelineDataset
from .indices import rows_of_subset

RowCheck = Callable[[np.ndarray], bool]  # whether any of these samples has changed


def _tensor_behind(column: Column) -> torch.Tensor | None:
    """Return the user's tensor, if the column reads its memory."""
    while isinstance(column, Wrapper):
        column = column.inner
    if not isinstance(column, InMemory):
        return None
    memory: Any = column.rows
    while isinstance(memory, np.ndarray):
        memory = memory.base
    return memory if isinstance(memory, torch.Tensor) else None


def _layout_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.requires_grad


def _parts_now(dataset: Any) -> Iterable[Any]:
    parts = dataset.tensors if type(dataset) is TensorDataset else dataset.datasets
    return parts.values() if type(parts) is dict else parts


def _in_subset(check: RowCheck, chosen: np.ndarray, rows: np.ndarray) -> bool:
    return check(chosen[rows])


def _in_part(check: RowCheck, start: int, stop: int, rows: np.ndarray) -> bool:
    inside = rows[(start <= rows) & (rows < stop)]
    return len(inside) > 0 and check(inside - start)


class DatasetSnapshot:
    """A snapshot of all that a dataset's pipeline was made from."""

    def __init__(self, dataset: Any) -> None:
        self._settings = Snapshot()  # compared for each batch
        self._others = Snapshot()  # compared for each epoch
        self._tensors: list[torch.Tensor] = []  # whose memory the pipeline reads
        self.row_checks = self._add(dataset)

    def has_changed(self) -> bool:
        """Return whether the pipeline must be rebuilt. This looks at every sample's label."""
        return self._settings.has_changed() or self._others.has_changed()

    def watch(self) -> Callable[[], bool]:
        """Return a quick test of whether what is read from now on is stale. ``row_checks`` cover the rest."""
        tensors = [tensor for tensor in self._tensors if not tensor.is_inference()]  # Those have no version.
        version_of = operator.attrgetter("_version")  # It is private to torch and has no fallback, so tests pin it.
        versions = [*map(version_of, tensors)]
        has_other_settings = self._settings.has_changed
        if not tensors:
            return has_other_settings
        return lambda: has_other_settings() or [*map(version_of, tensors)] != versions

    def _add(self, dataset: Any) -> list[RowCheck]:
        """Add a dataset and its parts to the snapshot, and return the checks of their rows."""
        if isinstance(dataset, PipelineDataset):
            return self._add_ours(dataset)
        if torchvision_datasets.is_from_torchvision(dataset):
            return self._add_torchvisions(dataset)
        parts = parts_of(dataset)
        if parts is None:
            return self._add_array(dataset)
        self._others.add_value(partial(has_patches, type(dataset)))
        if type(dataset) is Subset:
            return self._add_subset(dataset)
        self._settings.add_objects(partial(_parts_now, dataset))
        checks_of_parts = [self._add(part) for part in parts.values()]
        if type(dataset) is not ConcatDataset:
            return [check for checks in checks_of_parts for check in checks]
        bounds = [0, *dataset.cumulative_sizes]
        row_checks: list[RowCheck] = []
        for checks, start, stop in zip(checks_of_parts, bounds, bounds[1:], strict=False):
            row_checks += [partial(_in_part, check, start, stop) for check in checks]
        return row_checks

    def _add_entries(self, watched: list[Entries]) -> list[RowCheck]:
        for entries in watched:
            self._others.add_value(entries.have_changed)
        return [entries.have_changed_at for entries in watched]

    def _add_columns(self, columns: dict[str, Column]) -> None:
        tensors = map(_tensor_behind, columns.values())
        self._tensors += [tensor for tensor in tensors if tensor is not None]

    def _add_ours(self, dataset: PipelineDataset) -> list[RowCheck]:
        self._settings.add_attributes(dataset, ("_bare", "transform", "target_transform", "_of_whole_sample"))
        add_to_snapshots((dataset.transform, dataset._of_whole_sample), self._settings, self._others)
        self._add_columns(dataset._bare.table.columns)
        labels = dataset._bare.table.columns.get(LABEL)
        if not isinstance(labels, InMemory):
            return []
        self._settings.add_attributes(labels, ("rows", "dtype"))
        return self._add_entries([entries for array in changeable_arrays(labels) for entries in entries_of(array)])

    def _add_torchvisions(self, dataset: Any) -> list[RowCheck]:
        self._others.add_objects(lambda: [torchvision_datasets.opened(dataset)])
        opened = torchvision_datasets.opened(dataset)
        if opened is None:
            return []
        self._settings.add_attributes(dataset, torchvision_datasets.ATTRIBUTES)
        add_to_snapshots(dataset.transform, self._settings, self._others)
        self._add_columns(opened.pipeline.table.columns)
        return [entries.have_changed_at for entries in opened.entries]

    def _add_subset(self, dataset: Subset[Any]) -> list[RowCheck]:
        self._settings.add_attributes(dataset, ("dataset", "indices"))
        checks = self._add_entries(entries_of(dataset.indices))
        inner_checks = self._add(dataset.dataset)
        if not inner_checks:
            return checks
        chosen = rows_of_subset(dataset)
        if chosen is not None:
            checks += [partial(_in_subset, check, chosen) for check in inner_checks]
        return checks

    def _add_array(self, values: Any) -> list[RowCheck]:
        if type(values) is torch.Tensor and values.layout == torch.strided:
            self._settings.add_value(values.data_ptr)
            self._others.add_value(partial(_layout_of, values))
            self._tensors.append(values)
        # A write through NumPy or ``.data`` leaves no trace. Labels are small enough to compare.
        if isinstance(values, torch.Tensor | np.ndarray) and values.ndim == 1:
            return self._add_entries(entries_of(values))
        return []
