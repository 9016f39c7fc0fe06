"""``errors="skip"``: a task that meets a corrupt picture is run again without it."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...base.errors import DataError, TooLarge, Undecodable
from ...datasets.adapters.queries import pipeline_of
from ...datasets.indices import is_one_index
from .memory_budget import ALONE, MemoryBudget
from .runners import Runner
from .tasks import Task

_MOST_TRIES = 1000  # for a sound sample to fill a batch with


class WithoutSkipped(NamedTuple):
    """A batch from which samples were left out."""

    batch: Any
    size: int  # 0 if there is no batch
    faults: list[str]


@dataclass(frozen=True)
class Skips:
    """What a loader knows about corrupt samples."""

    count: int | None  # of the dataset, if a batch must never be empty. It then repeats the next sound sample.
    known: dict[int, str]  # the corrupt samples that have been met, which spares meeting them in the next pass


class _Started(NamedTuple):
    task: Task
    faults: list[str | None]  # for each of its samples
    sizes: list[int]  # of its batches without the corrupt samples
    inner: Any  # what the inner runner has started; None if no sample is left


def _samples_of(task: Task) -> list[Any]:
    if isinstance(task.samples, np.ndarray):
        return list(task.samples.tolist())
    return [int(key) if is_one_index(key) else key for key in task.samples]


class Skipping(Runner):
    """Each batch keeps its step, and each sample its draws, so that positions and saved states do not change."""

    def __init__(self, inner: Runner, dataset: Any, skips: Skips) -> None:
        vars(self).update(vars(inner))
        self._inner, self._skips = inner, skips
        bare = pipeline_of(dataset, ignore_transforms=True)
        bare = bare and replace(bare, table=bare.table.uncached())
        self._decode = (lambda key: bare.compute(np.ravel(key))) if bare else dataset.__getitem__

    def _known_fault(self, sample: Any) -> str | None:
        return self._skips.known.get(sample) if isinstance(sample, int) else None

    def _fault(self, sample: Any) -> str | None:
        if (known := self._known_fault(sample)) is not None:
            return known
        try:
            self._decode(sample)
        except Undecodable as error:
            if isinstance(sample, int):
                self._skips.known[sample] = str(error)
            return str(error)
        return None

    def _stand_in(self, sample: Any, fault: str | None, count: int) -> int:
        if isinstance(sample, int):
            for step in range(1, min(count, _MOST_TRIES)):
                if self._fault((sample + step) % count) is None:
                    return (sample + step) % count
        raise DataError(f"{fault} No sound sample was found to keep this rank's batch from being empty.")

    def _start_without(self, task: Task, faults: list[str | None], flight: MemoryBudget) -> _Started:
        if not any(faults):
            return _Started(task, faults, task.sizes, self._inner.start(task, flight))
        samples, kept = _samples_of(task), []
        for start, end in itertools.pairwise([0, *itertools.accumulate(task.sizes)]):
            kept.append([position for position in range(start, end) if faults[position] is None])
            if not kept[-1] and self._skips.count is not None:
                samples[start] = self._stand_in(samples[start], faults[start], self._skips.count)
                kept[-1] = [start]
        positions = list(itertools.chain(*kept))
        batches = [number for number, of_batch in enumerate(kept) if of_batch]
        sound = [samples[position] for position in positions]
        thinner = replace(
            task,
            samples=np.array(sound, np.int64) if isinstance(task.samples, np.ndarray) else sound,
            sizes=[len(kept[number]) for number in batches],
            positions=[task.positions[number] for number in batches],
            starts=[task.starts[number] for number in batches],
            places=task.places_in_order()[positions],
        )
        return _Started(task, faults, list(map(len, kept)), self._inner.start(thinner, flight) if sound else None)

    def _start_again(self, task: Task, error: Undecodable, flight: MemoryBudget) -> _Started:
        """Leave out the sample that ``error`` is about, and any other that cannot be decoded."""
        if isinstance(error, TooLarge):
            if error.sample in self._skips.known:
                raise error
            self._skips.known[error.sample] = str(error)
        try:
            return self._start_without(task, [self._fault(sample) for sample in _samples_of(task)], flight)
        except TooLarge as further:
            return self._start_again(task, further, flight)

    def start(self, task: Task, flight: MemoryBudget = ALONE) -> _Started:
        faults = [self._known_fault(sample) for sample in _samples_of(task)] if self._skips.known else []
        try:
            return self._start_without(task, faults, flight)
        except Undecodable as error:
            return self._start_again(task, error, flight)

    def pieces(self, started: _Started, threads: int) -> Iterable[Any]:
        return [(started, threads)]

    def finish(self, piece: tuple[_Started, int]) -> Iterable[Any]:
        started, threads = piece
        try:
            batches = self._finish_inner(started, threads)
        except Undecodable as error:  # The pictures that the user's code is given are decoded on the caller's thread.
            again = self._start_again(started.task, error, ALONE)
            if sum(map(bool, again.faults)) == sum(map(bool, started.faults)):
                raise
            return self.finish((again, threads))
        return _thinned(started, batches) if any(started.faults) else batches

    def _finish_inner(self, started: _Started, threads: int) -> Iterator[Any]:
        pieces = () if started.inner is None else self._inner.pieces(started.inner, threads)
        return itertools.chain(*[self._inner.finish(piece) for piece in pieces])


def _thinned(started: _Started, batches: Iterator[Any]) -> Iterator[WithoutSkipped]:
    bounds = itertools.pairwise([0, *itertools.accumulate(started.task.sizes)])
    for size, (start, end) in zip(started.sizes, bounds, strict=True):
        yield WithoutSkipped(next(batches) if size else None, size, list(filter(None, started.faults[start:end])))
