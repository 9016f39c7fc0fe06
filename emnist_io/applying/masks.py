"""Mask products: each frame's weighted sums, taken from the stored values with no float copy of the frames."""

from typing import Any

import numpy as np
import torch

from ..base.compiling import kernel, summing_kernel
from ..base.tensors import as_array, as_tensor
from .functions import Function, Reduce

_RUN_LENGTH = 2048  # values that are summed in float32, and that stay in the core's cache for all masks
_MAX_KERNEL_MASKS = 16  # With more, a matrix product makes up for the conversion.


@summing_kernel
def _dot(values: np.ndarray, weights: np.ndarray) -> np.float32:
    total = np.float32(0)
    for index in range(len(values)):
        total += np.float32(values[index]) * weights[index]
    return total


@kernel
def _add_products(planes: np.ndarray, masks: np.ndarray, out: np.ndarray) -> None:
    for plane in range(len(planes)):
        for start in range(0, planes.shape[1], _RUN_LENGTH):
            values = planes[plane, start : start + _RUN_LENGTH]
            for mask in range(len(masks)):
                out[plane, mask] += _dot(values, masks[mask, start : start + _RUN_LENGTH])


class _Products:
    """The function of a stack that ``per_mask`` makes."""

    def __init__(self, masks: torch.Tensor) -> None:
        self._frame_shape = masks.shape[-2:]
        self._row_shape = masks.shape[:-2]
        self._masks = masks.reshape(-1, self._frame_shape.numel())
        self._on_devices: dict[torch.device, torch.Tensor] = {}

    def __call__(self, stack: torch.Tensor) -> np.ndarray | torch.Tensor:
        if stack.ndim < 3 or stack.shape[-2:] != self._frame_shape:
            raise ValueError(f"the masks are {tuple(self._frame_shape)}, but a frame is {tuple(stack.shape[1:])}")
        if stack.is_complex():
            raise ValueError(f"the frames are {stack.dtype}, but per_mask takes real numbers")
        values = as_array(stack)
        if values is None or values.dtype == np.float16 or len(self._masks) > _MAX_KERNEL_MASKS:
            return self._with_torch(stack)
        planes = np.ascontiguousarray(values).reshape(-1, self._masks.shape[1])
        sums = np.zeros((len(planes), len(self._masks)))
        _add_products(planes, self._masks.numpy(), sums)
        return np.asarray(sums.reshape(len(values), -1, *self._row_shape).sum(axis=1), np.float32)

    def _with_torch(self, stack: torch.Tensor) -> torch.Tensor:
        # Autocast and TF32 would round a product of float32. Apple's GPUs lack float64.
        dtype = torch.float32 if stack.is_mps else torch.float64
        if stack.device not in self._on_devices:
            self._on_devices[stack.device] = self._masks.to(stack.device, dtype)
        sums = stack.reshape(-1, self._masks.shape[1]).to(dtype) @ self._on_devices[stack.device].T
        return sums.reshape(len(stack), -1, *self._row_shape).sum(dim=1).float()


def per_mask(masks: Any, *, reduce: Reduce = None) -> Function:
    """Tell ``apply`` to compute ``sum(frame * mask)`` for each frame and each mask, as a virtual detector does.

    On the CPU it works on the stored values, on the threads that decode them. The result is float32.

    Args:
        masks: An array or a tensor of booleans or real numbers. One mask of the shape ``(H, W)`` gives a number for
            each frame, and ``(K, H, W)`` gives K numbers. If a frame has more axes before its last two, the sum
            includes those.
        reduce: Folds all rows into one, as in ``per_frame``.

    Returns:
        An object to put into the ``functions`` of ``apply``.
    """
    if not isinstance(masks, torch.Tensor):
        array = np.asarray(masks)
        masks = as_tensor(array.astype(array.dtype.newbyteorder("="), order="C"))
    weights = masks.detach()
    if weights.ndim not in (2, 3) or not weights.numel() or weights.is_complex():
        actual = f"{weights.dtype} of shape {tuple(weights.shape)}"
        raise ValueError(f"masks must be real numbers of the shape (H, W) or (K, H, W), not {actual}.")
    weights = weights.to("cpu", torch.float32, copy=True).contiguous()
    return Function(_Products(weights), "stack", reduce, numpy=False, thread_safe=True, makes_floats=False)
