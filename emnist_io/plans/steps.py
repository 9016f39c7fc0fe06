"""What is done to a column's values after they are read. Most steps run on whichever device the values are."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..codecs.pixels import scale
from ..storage.buffers import Buffers
from ..table.field import Field

Values = np.ndarray | torch.Tensor  # On the host they stay arrays for as long as they can, as those slice faster.


class Step(ABC):
    """Takes one field of many samples, and gives it changed. A step is thread-safe and picklable."""

    on_host = False  # It must run before the upload.
    takes_objects = False  # It takes rows of objects or a list, and may give a list.
    random = False  # It draws from the samples' seeds.
    runs_python = False  # It calls the user's code for each sample.

    def output(self, field: Field) -> Field:
        """What the step makes of this field. The dtype is None if the user's code decides that."""
        return field

    def largest(self, field: Field) -> int | None:
        """The most bytes that one sample has within the step. None if that is unknown, and so could be very many."""
        return 0

    @abstractmethod
    def describe(self) -> list[tuple[str, str]]:
        """For ``explain()``: a pair for each thing that the step does.

        The pair has its name, and the reason that it runs a sample at a time, or "" if it runs on whole batches.
        """

    @abstractmethod
    def __call__(self, values: Values, memory: Buffers, seeds: np.ndarray | None = None) -> Values:
        """A result on the host may be allocated from ``memory``. The step may write to ``values``."""


@dataclass(frozen=True)
class Cast(Step):
    """Converts to ``dtype``, with the same result on every device. With ``scales``, pixels are divided by 255."""

    dtype: torch.dtype
    scales: bool = False
    WHITE = 255

    def output(self, field: Field) -> Field:
        return replace(field, dtype=self.dtype)

    def describe(self) -> list[tuple[str, str]]:
        return [(f"convert to {self.dtype}{', and divide by 255' * self.scales}", "")]

    def __call__(self, values: Values, memory: Buffers, seeds: np.ndarray | None = None) -> Values:
        if not self.scales:
            return torch.as_tensor(values).to(self.dtype)
        if isinstance(values, np.ndarray) and self.dtype == torch.float32:
            out = memory.empty(values.shape, np.dtype(np.float32))
            scale(values.reshape(-1), np.float32(self.WHITE), out.reshape(-1))
            return out
        wide = torch.as_tensor(values).to(torch.promote_types(self.dtype, torch.float32))
        # Given a Python number, CUDA would multiply by its reciprocal and differ in the last bit.
        return wide.div_(wide.new_full((), self.WHITE)).to(self.dtype)
