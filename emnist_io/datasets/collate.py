"""Lets the stock DataLoader take a whole batch from one read.

torch hands the result of ``__getitems__`` to ``default_collate``, which would take a stacked batch apart
and stack it again. It picks its method by the type of the first sample, so ours have a type of their own.
"""

from collections import UserList
from collections.abc import Iterable
from typing import Any, Protocol

from torch.utils.data._utils.collate import collate, default_collate_fn_map

from ..transforms.engine.step import Batch


class Packs(Protocol):
    def batches(self, batch: Batch) -> list[Any]: ...

    def samples(self, batch: Batch) -> list[Any]: ...


class Sample(tuple[Any, ...]):
    """A sample that is a tuple. In a batch, its values at the places ``listed`` are kept as a list."""

    listed: Iterable[Any] = ()


class NamedSample(dict[str, Any]):
    """A sample that is a dict. In a batch, its values under the keys ``listed`` are kept as a list."""

    listed: Iterable[Any] = ()


def with_listed(sample: Any, listed: Iterable[Any]) -> Any:
    marked = NamedSample(sample) if isinstance(sample, dict) else Sample(sample)
    marked.listed = listed
    return marked


class Stacked(UserList[Any]):
    """A list of samples that is still one batch. It is unstacked only if a ``collate_fn`` looks past the first."""

    def __init__(self, samples: Iterable[Any] | None = None, source: tuple[Packs, Batch] | None = None) -> None:
        self.source, self._samples = source, list(samples or ())

    @property
    def data(self) -> list[Any]:
        if self.source is not None:
            packer, batch = self.source
            self.data = packer.samples(batch)
        return self._samples

    @data.setter
    def data(self, samples: list[Any]) -> None:
        self._samples, self.source = samples, None

    def __len__(self) -> int:
        return len(self._samples if self.source is None else self.source[1])

    def __getitem__(self, index: Any) -> Any:
        if self.source is None or index != 0 or not len(self):
            return self.data[index]
        packer, batch = self.source
        (first,) = packer.samples(batch.select(slice(1), batch.values))
        return with_listed(first, getattr(first, "listed", ()))


def _collate(samples: Any, *, collate_fn_map: Any = None) -> Any:
    if isinstance(samples, Stacked) and samples.source is not None:
        packer, whole = samples.source
        return packer.batches(whole)[0]
    first, batch = samples[0], {}
    for place in first if isinstance(first, dict) else range(len(first)):
        values = [sample[place] for sample in samples]
        batch[place] = values if place in first.listed else collate(values, collate_fn_map=collate_fn_map)
    return batch if isinstance(first, dict) else list(batch.values())


default_collate_fn_map[Sample] = default_collate_fn_map[NamedSample] = _collate
