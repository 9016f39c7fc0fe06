"""The ``collate_fn`` attribute of a loader that has ``pad=`` or ``batch_transform=``.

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
    """A ``collate_fn`` that collates, pads and applies the batch transform, all on the CPU."""

    given: Callable[[Any], Any]  # the collate_fn that the loader had
    padding: Callable[[Any], Any]  # ``given``, or a collate_fn that pads
    batch_transform: BatchTransform | None

    def __call__(self, samples: Any) -> Any:
        batch = self.padding(samples)
        if self.batch_transform is None:
            return batch
        seed: tuple[int, ...] = ()
        if self.batch_transform.takes_seed:
            seed = (int(rng.new_seeds(1)[0]),)
        task = Task(samples=(), sizes=[0], seed=seed, positions=[0], starts=[0], rng_key=seed)
        return self.batch_transform(batch, task, 0)


def given_collate(collate_fn: Any) -> Any:
    """Return the ``collate_fn`` that the user passed, unwrapping a ``StockCollate``."""
    return collate_fn.given if isinstance(collate_fn, StockCollate) else collate_fn
