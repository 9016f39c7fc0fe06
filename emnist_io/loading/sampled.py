"""Tasks in the order of a user's own sampler."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .executor import Task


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
