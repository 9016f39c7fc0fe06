"""The indices of torch's own samplers as one array. Python would take longer to iterate them than we take to read.

Each function draws from torch's generators just as the sampler's ``__iter__`` does.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DistributedSampler, RandomSampler

from ...base.openmp import without_openmp
from ...base.snapshot import Entries, entries_of


class Indices(NamedTuple):
    """The indices of one epoch of a sampler."""

    values: np.ndarray
    at_end: Callable[[], object] | None = None  # what the sampler does when it is asked past its end
    lookup: "Lookup | None" = None  # If set, ``values`` are positions in this, looked up batch by batch.


class Lookup(NamedTuple):
    """The ``indices`` of a ``SubsetRandomSampler``, which the user may change in mid-epoch."""

    sampler: Any
    indices: Any
    entries: list[Entries]
    rows: np.ndarray

    @classmethod
    def of(cls, sampler: Any) -> "Lookup":
        indices = sampler.indices
        return cls(sampler, indices, entries_of(indices), np.array(_on_host(indices)))

    def has_changed(self, positions: np.ndarray) -> bool:
        if self.sampler.indices is not self.indices:
            return True
        return any(entries.have_changed_at(positions) for entries in self.entries)


def _on_host(values: Any) -> Any:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else values


def draw_seed(generator: torch.Generator | None) -> int:
    """Draw a seed in the way that torch draws a base seed or a sampler's seed."""
    device = "cpu" if generator is None else generator.device
    return int(torch.empty((), dtype=torch.int64, device=device).random_(generator=generator))


def _permutation(count: int, generator: torch.Generator | None) -> np.ndarray:
    device = "cpu" if generator is None else generator.device
    return torch.randperm(count, generator=generator, device=device).numpy(force=True)


def _sequential(sampler: Any) -> Indices:
    return Indices(np.arange(len(sampler.data_source)))


def _random(sampler: RandomSampler) -> Indices | None:
    count = len(sampler.data_source)
    wanted = sampler.num_samples
    if not count or (sampler.generator is not None and (sampler.replacement or wanted > count)):
        return None  # It goes on drawing during the epoch, from a generator that others can see.
    generator = sampler.generator or torch.Generator().manual_seed(draw_seed(None))
    if sampler.replacement:
        return Indices(torch.randint(count, (wanted,), generator=generator, device="cpu").numpy())
    rounds = [_permutation(count, generator) for _ in range(0, wanted, count)]
    values = rounds[0] if len(rounds) == 1 else np.concatenate(rounds)
    at_end = None
    if sampler.generator is not None and wanted == count:
        # After a whole permutation the sampler generates another, and takes nothing from it.
        at_end = partial(_permutation, count, generator)
    return Indices(values[:wanted], at_end)


def _subset(sampler: Any) -> Indices | None:
    if not isinstance(sampler.indices, list | tuple | range | np.ndarray | torch.Tensor):
        return None
    lookup = Lookup.of(sampler)
    if lookup.rows.ndim != 1 or lookup.rows.dtype.kind not in "iu":
        return None
    return Indices(_permutation(len(lookup.rows), sampler.generator), lookup=lookup)


def _weighted(sampler: Any) -> Indices:
    drawn = torch.multinomial(sampler.weights, sampler.num_samples, sampler.replacement, generator=sampler.generator)
    return Indices(drawn.numpy(force=True))


def _distributed(sampler: DistributedSampler[Any]) -> Indices | None:
    count = len(sampler.dataset)  # type: ignore[arg-type]
    is_short = sampler.drop_last and count < sampler.total_size
    is_long = not sampler.drop_last and count > sampler.total_size
    if not count or is_short or is_long or sampler.total_size != sampler.num_samples * sampler.num_replicas:
        return None  # The dataset has changed its length, and torch has an error for that.
    if sampler.shuffle:
        order = _permutation(count, torch.Generator().manual_seed(sampler.seed + sampler.epoch))
    else:
        order = np.arange(count)
    return Indices(np.resize(order, sampler.total_size)[sampler.rank :: sampler.num_replicas].copy())


_SHORTCUTS: dict[str | None, Callable[[Any], Indices | None]] = {
    "SequentialSampler": _sequential,
    "RandomSampler": _random,
    "SubsetRandomSampler": _subset,
    "WeightedRandomSampler": _weighted,
    "DistributedSampler": _distributed,
}


def torch_class_of(sampler: Any) -> str | None:
    """Return the name of torch's class whose ``__iter__`` the sampler runs, or None for a custom or patched one."""
    method = getattr(type(sampler), "__iter__", None)
    module = getattr(method, "__globals__", {}).get("__name__", "")
    if not method or not module.startswith("torch.utils.data."):
        return None
    class_name: str = method.__code__.co_qualname.partition(".")[0]
    return class_name


def indices_of(sampler: Any) -> Indices | None:
    """Return the sampler's indices for one epoch. If it must be iterated, return None and leave the RNGs untouched."""
    if type(sampler) is range:
        return Indices(np.arange(sampler.start, sampler.stop, sampler.step))
    shortcut = _SHORTCUTS.get(torch_class_of(sampler))
    if shortcut is None:
        return None
    with without_openmp():
        return shortcut(sampler)
