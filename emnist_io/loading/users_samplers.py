"""A user's own sampler: its epoch, and the tasks in its order."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch.utils.data import RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from ..datasets.indices import is_one_index
from .cursor import Position
from .tasks import Task

_FIRST_KEYS = 8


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

    def cannot_resume_at(self, consumed: int, drop_last: bool, batch_size: int) -> bool:
        """Whether that is in mid-epoch, for a sampler that is known to give another order on each pass."""
        kinds = RandomSampler | SubsetRandomSampler | WeightedRandomSampler
        lengths = [len(sampler) for sampler in self._samplers if isinstance(sampler, kinds)]
        return any(0 < consumed < length - (length % batch_size if drop_last else 0) for length in lengths)


def drawn_anew() -> ValueError:
    return ValueError(
        "Cannot resume in mid-epoch: this sampler draws another order on each pass, so samples would be repeated and "
        'missed. Seed it in a set_epoch method, or start the epoch again with state | {"consumed": 0}.'
    )


def note_first_keys(position: Position, first_batch: list[Any]) -> None:
    """Notes how the sampler's order begins. A resumed epoch must begin as it did before."""
    keys = [int(key) for key in first_batch[:_FIRST_KEYS] if is_one_index(key)]
    if position.consumed and any(key != saved for key, saved in zip(keys, position.first_keys or (), strict=False)):
        raise drawn_anew()
    position.first_keys = keys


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
