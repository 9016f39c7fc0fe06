"""``errors="skip"``: a task that meets a corrupt image is run again without it."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...base.errors import DataError, TooLarge, Undecodable
from ...datasets.adapters.queries import pipeline_of
from ...datasets.indices import is_one_index
from .memory_budget import ALONE, MemoryBudget
from .runners import Runner
from .tasks import Task

_MAX_TRIES = 1000  # to find a valid sample to fill a batch with


class WithoutSkipped(NamedTuple):
    """A batch from which samples were left out."""

    batch: Any
    size: int  # 0 if there is no batch
    faults: list[str]  # the error message of each sample that was left out


@dataclass(frozen=True)
class SkipState:
    """What a loader knows about corrupt samples."""

    count: int | None  # of the dataset, if a batch must never be empty. It then repeats the next valid sample.
    known: dict[int, str]  # the corrupt samples that have been met, which spares meeting them in the next pass


class _Started(NamedTuple):
    """A task that ``SkippingRunner`` has started."""

    task: Task
    faults: list[str | None]  # for each of its samples, the error message if it is corrupt
    sizes: list[int]  # of its batches without the corrupt samples
    inner: Any  # what the inner runner has started; None if no sample is left


def _samples_of(task: Task) -> list[Any]:
    if isinstance(task.samples, np.ndarray):
        return list(task.samples.tolist())
    return [int(key) if is_one_index(key) else key for key in task.samples]


def _batch_bounds(task: Task) -> Iterator[tuple[int, int]]:
    """Yield where each batch starts and ends in the task's samples."""
    return itertools.pairwise([0, *itertools.accumulate(task.sizes)])


def _reduced_task(task: Task, samples: list[Any], kept_by_batch: list[list[int]]) -> Task:
    """Return ``task`` with only the ``samples`` at the kept positions, and without the batches that become empty."""
    kept = list(itertools.chain(*kept_by_batch))
    batches = [number for number, positions in enumerate(kept_by_batch) if positions]
    valid_samples: Any = [samples[position] for position in kept]
    if isinstance(task.samples, np.ndarray):
        valid_samples = np.array(valid_samples, np.int64)
    return replace(
        task,
        samples=valid_samples,
        sizes=[len(kept_by_batch[number]) for number in batches],
        positions=[task.positions[number] for number in batches],
        starts=[task.starts[number] for number in batches],
        rng_positions=task.sample_positions()[kept],
    )


class SkippingRunner(Runner):
    """A runner that leaves out corrupt samples.

    Each batch keeps its step and each sample its random parameters, so that positions and saved states do not change.
    """

    def __init__(self, inner: Runner, dataset: Any, skips: SkipState) -> None:
        vars(self).update(vars(inner))
        self._inner = inner
        self._skips = skips
        self._decode: Callable[[Any], object]
        pipeline = pipeline_of(dataset, ignore_transforms=True)
        if pipeline:
            uncached = replace(pipeline, table=pipeline.table.uncached())
            self._decode = lambda key: uncached.compute(np.ravel(key))
        else:
            self._decode = dataset.__getitem__

    def _known_fault(self, sample: Any) -> str | None:
        return self._skips.known.get(sample) if isinstance(sample, int) else None

    def _fault(self, sample: Any) -> str | None:
        """Try to decode the sample. Return the error message if it is corrupt."""
        known = self._known_fault(sample)
        if known is not None:
            return known
        try:
            self._decode(sample)
        except Undecodable as error:
            if isinstance(sample, int):
                self._skips.known[sample] = str(error)
            return str(error)
        return None

    def _substitute(self, sample: Any, fault: str | None, count: int) -> int:
        """Return the next valid sample after a corrupt one."""
        if isinstance(sample, int):
            for offset in range(1, min(count, _MAX_TRIES)):
                candidate = (sample + offset) % count
                if self._fault(candidate) is None:
                    return candidate
        raise DataError(f"{fault} No valid sample was found to keep this rank's batch from being empty.")

    def _start_without(self, task: Task, faults: list[str | None], budget: MemoryBudget) -> _Started:
        """Start the task without the samples that have a fault."""
        if not any(faults):
            return _Started(task, faults, task.sizes, self._inner.start(task, budget))
        samples = _samples_of(task)
        kept_by_batch = []
        for start, end in _batch_bounds(task):
            kept = [position for position in range(start, end) if faults[position] is None]
            if not kept and self._skips.count is not None:
                samples[start] = self._substitute(samples[start], faults[start], self._skips.count)
                kept = [start]
            kept_by_batch.append(kept)
        reduced = _reduced_task(task, samples, kept_by_batch)
        inner = None
        if reduced.sizes:
            inner = self._inner.start(reduced, budget)
        return _Started(task, faults, list(map(len, kept_by_batch)), inner)

    def _start_again(self, task: Task, error: Undecodable, budget: MemoryBudget) -> _Started:
        """Leave out the sample that ``error`` is about, and any other that cannot be decoded."""
        if isinstance(error, TooLarge):
            if error.sample in self._skips.known:
                raise error
            self._skips.known[error.sample] = str(error)
        try:
            return self._start_without(task, [self._fault(sample) for sample in _samples_of(task)], budget)
        except TooLarge as next_error:
            return self._start_again(task, next_error, budget)

    def start(self, task: Task, budget: MemoryBudget = ALONE) -> _Started:
        faults = []
        if self._skips.known:
            faults = [self._known_fault(sample) for sample in _samples_of(task)]
        try:
            return self._start_without(task, faults, budget)
        except Undecodable as error:
            return self._start_again(task, error, budget)

    def pieces(self, started: _Started, threads: int) -> Iterable[Any]:
        return [(started, threads)]

    def finish(self, piece: tuple[_Started, int]) -> Iterable[Any]:
        started, threads = piece
        try:
            batches = self._finish_inner(started, threads)
        except Undecodable as error:  # The images for custom code are decoded on the caller's thread.
            again = self._start_again(started.task, error, ALONE)
            if sum(map(bool, again.faults)) == sum(map(bool, started.faults)):
                raise
            return self.finish((again, threads))
        if any(started.faults):
            return _with_faults(started, batches)
        return batches

    def _finish_inner(self, started: _Started, threads: int) -> Iterator[Any]:
        pieces = () if started.inner is None else self._inner.pieces(started.inner, threads)
        return itertools.chain(*[self._inner.finish(piece) for piece in pieces])


def _with_faults(started: _Started, batches: Iterator[Any]) -> Iterator[WithoutSkipped]:
    """Yield an entry for each batch of the original task, even one that has no sample left."""
    for size, (start, end) in zip(started.sizes, _batch_bounds(started.task), strict=True):
        faults = [fault for fault in started.faults[start:end] if fault]
        yield WithoutSkipped(next(batches) if size else None, size, faults)
