"""A user's own sampler: its epoch, and the tasks in its order."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch.utils.data import RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from .tasks import Task


class UsersSamplers:
    """The sampler, the batch sampler and the sampler inside that, of a loader that the user has given any."""

    def __init__(self, samplers: Iterable[Any]) -> None:
        self._samplers = list({id(each): each for each in samplers}.values())
        self._with_epochs = [each for each in self._samplers if hasattr(each, "set_epoch")]

    def set_epoch(self, epoch: int) -> None:
        for sampler in self._with_epochs:
            sampler.set_epoch(epoch)

    @property
    def epoch(self) -> int | None:
        """The epoch of a sampler that keeps one, as torch's ``DistributedSampler`` does."""
        found = (getattr(each, "epoch", None) for each in self._with_epochs)
        return next((epoch for epoch in found if type(epoch) is int), None)

    @property
    def draw_anew(self) -> bool:
        """Whether a sampler is known to give another order on each pass, so that a resume cannot be exact."""
        kinds = RandomSampler | SubsetRandomSampler | WeightedRandomSampler
        return any(isinstance(each, kinds) for each in self._samplers)


def sampled_tasks(
    drawn: Iterable[list[Any]], skip: int, rows: int, seed: tuple[int, ...], checked: Callable[[list[Any]], Any]
) -> Iterator[Task]:
    """Tasks of about ``rows`` samples. A sampler cannot jump, so a resume draws the first ``skip`` again, unread."""
    seen, batches, ends = 0, list[list[Any]](), list[int]()
    for batch in itertools.chain(drawn, [None]):
        if batch is not None:
            seen += len(batch)
            if seen > skip or not skip:
                batches.append(batch[max(0, len(batch) - seen + skip) :])
                ends.append(seen)
        if batches and (batch is None or rows == 1 or seen - ends[0] + len(batches[0]) >= rows):
            sizes = [len(each) for each in batches]
            starts = [end - size for end, size in zip(ends, sizes, strict=True)]
            # Each rank has an order of its own here, so the rank is part of what its draws depend on.
            yield Task(checked([key for each in batches for key in each]), sizes, seed, ends, starts, seed)
            batches, ends = [], []
