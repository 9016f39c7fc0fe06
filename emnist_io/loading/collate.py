"""The ``collate_fn`` that a loader with ``pad=`` or ``batch_transform`` shows to others.

Accelerate, Opacus and Ray Train copy it into a stock ``DataLoader``, which then gives the same data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..base import rng
from .batch_transforms import BatchTransform
from .execution.tasks import Task


@dataclass(frozen=True, eq=False)
class StockCollate:
    given: Callable[[Any], Any]  # the loader's own collate_fn
    padding: Callable[[Any], Any]  # that one, or one that pads
    batch_transform: BatchTransform | None

    def __call__(self, samples: Any) -> Any:
        batch = self.padding(samples)
        if self.batch_transform is None:
            return batch
        seed = (int(rng.new_seeds(1)[0]),) if self.batch_transform.takes_seed else ()
        return self.batch_transform(batch, Task((), [0], seed, [0], [0], seed), 0)


def given_collate(collate_fn: Any) -> Any:
    """What the user has passed."""
    return collate_fn.given if isinstance(collate_fn, StockCollate) else collate_fn
