"""Lets the stock DataLoader take a whole batch from one read.

torch hands the result of ``__getitems__`` to ``default_collate``, which would take a stacked batch apart
and stack it again. It picks its method by the type of the first sample, so ours have a type of their own.
"""

from collections import UserList
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils.data._utils.collate import collate, default_collate_fn_map


class Sample(tuple[Any, ...]):
    __slots__ = ()


class Stacked(UserList[Any]):
    """A list of (image, label), made only if a ``collate_fn`` looks past the first or changes it."""

    def __init__(
        self, samples: Iterable[Any] | None = None, batch: tuple[torch.Tensor, torch.Tensor] | None = None
    ) -> None:
        self.batch = batch
        self._samples = list(samples or ())

    @property
    def data(self) -> list[Any]:
        if self.batch is not None:
            self._samples, self.batch = list(zip(self.batch[0].unbind(), self.batch[1].tolist(), strict=True)), None
        return self._samples

    @data.setter
    def data(self, samples: list[Any]) -> None:
        self._samples, self.batch = samples, None

    def __len__(self) -> int:
        return len(self._samples if self.batch is None else self.batch[1])

    def __getitem__(self, index: Any) -> Any:
        if self.batch is not None and index == 0:
            return Sample((self.batch[0][0], int(self.batch[1][0])))
        return self.data[index]


def _collate(samples: Any, *, collate_fn_map: Any = None) -> Any:
    if isinstance(samples, Stacked) and samples.batch is not None:
        return list(samples.batch)
    return collate([tuple(sample) for sample in samples], collate_fn_map=collate_fn_map)


default_collate_fn_map[Sample] = _collate
