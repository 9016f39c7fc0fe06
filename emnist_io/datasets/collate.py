"""Lets the stock DataLoader take a whole batch from one read.

torch hands the result of ``__getitems__`` to ``default_collate``, which would take a stacked batch apart
and stack it again. It picks its method by the type of the first sample, so ours have a type of their own.
They are registered in ``default_collate_fn_map``, which is private to torch. There is no fallback, so tests pin it.
"""

from collections import UserList
from collections.abc import Iterable
from typing import Any, Protocol

from torch.utils.data._utils.collate import collate, default_collate_fn_map

from ..transforms.engine.step import Batch


class Packs(Protocol):
    """The part of ``Packer`` that collation needs."""

    def batches(self, batch: Batch) -> list[Any]: ...

    def samples(self, batch: Batch) -> list[Any]: ...


class Sample(tuple[Any, ...]):
    """A sample that is a tuple. In a batch, its values at the places ``listed`` are kept as a list."""

    listed: Iterable[Any] = ()


class NamedSample(dict[str, Any]):
    """A sample that is a dict. In a batch, its values under the keys ``listed`` are kept as a list."""

    listed: Iterable[Any] = ()


def with_listed(sample: Any, listed: Iterable[Any]) -> Any:
    """Mark a sample so that ``default_collate`` leaves its values at the ``listed`` positions or keys as lists."""
    marked = NamedSample(sample) if isinstance(sample, dict) else Sample(sample)
    marked.listed = listed
    return marked


class Stacked(UserList[Any]):
    """A list of samples that is still one batch. It is unstacked only if a ``collate_fn`` looks past the first."""

    def __init__(self, samples: Iterable[Any] | None = None, source: tuple[Packs, Batch] | None = None) -> None:
        self.source = source
        self._samples = list(samples or ())

    @property
    def data(self) -> list[Any]:
        if self.source is not None:
            packer, batch = self.source
            self.data = packer.samples(batch)
        return self._samples

    @data.setter
    def data(self, samples: list[Any]) -> None:
        self._samples = samples
        self.source = None

    def __len__(self) -> int:
        if self.source is None:
            return len(self._samples)
        _, batch = self.source
        return len(batch)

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
    first = samples[0]
    is_dict = isinstance(first, dict)
    places = first if is_dict else range(len(first))
    batch: dict[Any, Any] = {}
    for place in places:
        values = [sample[place] for sample in samples]
        if place in first.listed:
            batch[place] = values
        else:
            batch[place] = collate(values, collate_fn_map=collate_fn_map)
    return batch if is_dict else list(batch.values())


default_collate_fn_map[Sample] = _collate
default_collate_fn_map[NamedSample] = _collate
