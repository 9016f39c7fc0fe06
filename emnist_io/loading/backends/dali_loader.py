"""``DaliLoader``: ``Loader``'s sampling and reading, with DALI decoding, augmenting and normalizing."""

import functools
import logging
import warnings
from collections.abc import Callable
from typing import Any

import torch

from ...base.errors import DataWarning
from ...datasets.pipeline import Pipeline
from ..device import cuda as cudas
from ..device.transfer import CudaTransfer, Transfer
from ..execution.runners import Backend
from ..loader import Loader, T_co
from ..sampling.block_sizes import WINDOW_MB
from .dali_graph import dali
from .dali_planning import with_dali


@functools.cache
def _say_once(message: str) -> None:
    level = logging.INFO if torch.cuda.is_available() else logging.WARNING
    logging.getLogger("emnist_io.dali").log(level, message)


class DaliLoader(Loader[T_co]):
    """A ``Loader`` that decodes and augments images with NVIDIA DALI.

    DALI decodes the images, and runs the crops, resizes, flips, warps and ``Normalize`` in the dataset's ``transform``,
    with the random parameters that ``Loader`` would use. The order, the last batch, sharding over ranks and resuming
    are also the same as ``Loader``'s. ``explain()`` shows where each transform runs, and ``backend`` summarizes that.

    It accepts ``Loader``'s arguments, except ``collate_fn`` and ``processes=True``.
    """

    _can_fork = False

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | str = False,
        *,
        seed: int | None = None,
        prefetch: int = 2,
        device: cudas.Device = None,
        decode: str = "auto",
        batch_transform: Callable[..., Any] | None = None,
        distributed: bool | None = None,
        errors: str = "raise",
        pad: float | None = None,
        window_mb: float = WINDOW_MB,
        **options: Any,
    ) -> None:
        dali()  # Raises now if DALI is not installed.
        if options.keys() & {"rotate", "shift"}:
            raise TypeError("DaliLoader takes no rotate or shift. Give the dataset a RandomAffine as its transform.")
        if decode in ("device", "opencl"):
            raise ValueError(f"decode={decode!r} runs our own kernel. Use Loader for that.")
        if device is not None and torch.device(device).type == "cuda" and not torch.cuda.is_available():
            warnings.warn("There is no CUDA GPU, so DALI runs on its CPU backend.", DataWarning, stacklevel=2)
            device = None
        if options.get("processes"):
            raise ValueError("DALI cannot run in worker processes. Use Loader for processes=True.")
        # Lightning rebuilds a loader from its signature, and takes **options to be those of DataLoader.
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            batch_transform=batch_transform,
            **options,
            seed=seed,
            prefetch=prefetch,
            device=device,
            decode=decode,
            distributed=distributed,
            errors=errors,
            pad=pad,
            window_mb=window_mb,
        )
        _say_once(self.backend)

    @property
    def backend(self) -> str:
        """A summary of what DALI does, and whether it does so on the CPU or the GPU."""
        backend = self._prepared().backend
        assert backend is not None
        return backend.summary

    @staticmethod
    def _backend(pipeline: Pipeline | None, transfer: Transfer, decode: str, threads: int) -> Backend:
        if pipeline is None:
            raise ValueError(
                "DaliLoader needs a dataset that Loader reads at full speed, with no collate_fn or __getitem__ of its "
                "own. Use Loader."
            )
        cuda = transfer.cuda if isinstance(transfer, CudaTransfer) else None
        return with_dali(pipeline, cuda, threads)
