"""``errors="skip"``: a task that meets a damaged picture is run again without it."""

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..base.errors import DataError, Undecodable
from .executor import Runner, Task
from .transfer import Deliver

_MOST_TRIES = 1000  # for a sound sample to fill a batch with


class Thinned(NamedTuple):
    """A batch from which samples were left out."""

    batch: Any
    size: int  # 0 if there is no batch
    faults: list[str]


class Skipping(Runner):
    """Each batch keeps its step, and each sample its draws, so that positions and saved states do not change.

    ``count`` is given if a batch must never be empty, as on several ranks. Such a batch then repeats the next sound
    sample of the dataset, which has that many.
    """

    def __init__(self, inner: Runner, count: int | None, known: dict[int, str]) -> None:
        """``known`` collects the damaged samples that have been met, which spares meeting them in the next pass."""
        self.inner, self._count, self._known = inner, count, known
        self.transfer, self.plan, self.row_bytes = inner.transfer, inner.plan, inner.row_bytes

    def _fault(self, task: Task, sample: Any) -> str | None:
        if (known := self._known.get(sample) if isinstance(sample, int) else None) is not None:
            return known
        alone = np.array([sample]) if isinstance(task.samples, np.ndarray) else [sample]
        try:
            self.inner.start(
                replace(task, samples=alone, sizes=[1], positions=task.positions[:1], starts=task.starts[:1]), 0
            )
        except Undecodable as error:
            if isinstance(sample, int):
                self._known[sample] = str(error)
            return str(error)
        return None

    def _stand_in(self, task: Task, sample: Any, fault: str) -> int:
        assert self._count is not None
        for step in range(1, min(self._count, _MOST_TRIES)) if isinstance(sample, int) else ():
            if self._fault(task, other := (sample + step) % self._count) is None:
                return int(other)
        raise DataError(f"{fault} No sound sample was found to keep this rank's batch from being empty.")

    def _without(self, task: Task, samples: list[Any], faults: list[str | None], threads: int) -> Deliver:
        places, ends = task.places_in_order(), list(itertools.accumulate(task.sizes))
        kept, samples = [], list(samples)
        for start, end in zip([0, *ends], ends, strict=False):
            kept.append([at for at in range(start, end) if faults[at] is None])
            if not kept[-1] and self._count is not None:
                samples[start], kept[-1] = self._stand_in(task, samples[start], str(faults[start])), [start]
        chosen, left = [at for each in kept for at in each], [n for n, each in enumerate(kept) if each]
        some = [samples[at] for at in chosen]
        thinner = replace(
            task,
            samples=np.array(some, np.int64) if isinstance(task.samples, np.ndarray) else some,
            sizes=[len(kept[n]) for n in left],
            positions=[task.positions[n] for n in left],
            starts=[task.starts[n] for n in left],
            places=places[chosen],
        )
        deliver = self.inner.start(thinner, threads) if chosen else list

        def thinned() -> Any:
            batches = iter(deliver())
            for each, size, end in zip(kept, task.sizes, ends, strict=True):
                yield Thinned(next(batches) if each else None, len(each), list(filter(None, faults[end - size : end])))

        return thinned

    def start(self, task: Task, threads: int) -> Deliver:
        samples = task.samples.tolist() if isinstance(task.samples, np.ndarray) else task.samples
        known = [self._known.get(x) if isinstance(x, int) else None for x in samples] if self._known else []
        try:
            return self._without(task, samples, known, threads) if any(known) else self.inner.start(task, threads)
        except Undecodable:
            return self._without(task, samples, [self._fault(task, sample) for sample in samples], threads)
