"""Lets the stock DataLoader take a whole batch from one read.

torch hands the result of ``__getitems__`` to ``default_collate``, which would take a stacked batch apart
and stack it again. It picks its method by the type of the first sample, so ours have a type of their own.
"""

from collections import UserList
from collections.abc import Iterable
from typing import Any

from torch.utils.data._utils.collate import collate, default_collate_fn_map

from ..plans.plan import Packing, pack
from ..table.field import LABEL


def unstack(batch: dict[str, Any]) -> dict[str, list[Any]]:
    """Each field's values, one for each sample. Labels become Python numbers."""
    return {name: values.tolist() if name == LABEL else list(values.unbind()) for name, values in batch.items()}


class Sample(tuple[Any, ...]):
    __slots__ = ()


class Stacked(UserList[Any]):
    """A list of samples that is still one batch. It is unstacked only if a ``collate_fn`` looks past the first."""

    def __init__(
        self, samples: Iterable[Any] | None = None, batch: dict[str, Any] | None = None, packing: Packing = ()
    ) -> None:
        self.batch, self.packing, self._samples = batch, packing, list(samples or ())

    @property
    def data(self) -> list[Any]:
        if self.batch is not None:
            self.data = pack(self.packing, unstack(self.batch), tuple)
        return self._samples

    @data.setter
    def data(self, samples: list[Any]) -> None:
        self._samples, self.batch = samples, None

    def __len__(self) -> int:
        return len(self._samples if self.batch is None else next(iter(self.batch.values())))

    def __getitem__(self, index: Any) -> Any:
        if self.batch is not None and index == 0:
            return pack(self.packing, unstack({name: each[:1] for name, each in self.batch.items()}), Sample)[0]
        return self.data[index]


def _collate(samples: Any, *, collate_fn_map: Any = None) -> Any:
    if isinstance(samples, Stacked) and samples.batch is not None:
        return pack(samples.packing, {name: [each] for name, each in samples.batch.items()}, list)[0]
    return collate([tuple(sample) for sample in samples], collate_fn_map=collate_fn_map)


default_collate_fn_map[Sample] = _collate
