"""Two toy jobs that force the data to be read, with results that do not depend on order or batching."""

import numpy as np
import torch

from ..base import resources
from ..base.compiling import kernel
from ..base.threads import ordered_map

CHECKSUM_MODULUS = 1 << 53  # so that JSON readers keep every digit


@kernel
def _weighted_sum(rows: np.ndarray, labels: np.ndarray) -> int:
    total = 0
    for index in range(len(rows)):
        row = rows[index]
        weighted = np.uint32(1)
        for column in range(len(row)):
            weighted = np.uint32(weighted + np.uint32(row[column]) * np.uint32(column + 1))
        total += np.int64(weighted) * (labels[index] + 2)
    return total


def checksum(images: torch.Tensor, labels: torch.Tensor) -> int:
    """Return a batch's checksum, to add up modulo ``CHECKSUM_MODULUS``. A moved pixel or a swapped label changes it."""
    rows = images.cpu().reshape(len(images), -1).contiguous().view(torch.uint8).numpy()
    return int(_weighted_sum(rows, labels.cpu().long().reshape(-1).numpy()))


def eigen_magnitudes(images: torch.Tensor) -> torch.Tensor:
    """Return for each image the sum of its eigenvalues' magnitudes."""
    if images.shape[-1] != images.shape[-2]:
        raise ValueError(f"Eigenvalues need square images, not {images.shape[-2]} x {images.shape[-1]}.")

    def magnitudes(part: torch.Tensor) -> torch.Tensor:
        eigenvalues = np.linalg.eigvals(part.numpy().astype(np.float64))
        return torch.from_numpy(np.abs(eigenvalues).sum(axis=(1, 2)))

    # LAPACK takes one matrix at a time, so threads share the stack.
    threads = min(resources.cores(), len(images) // 16)
    parts = images.cpu().chunk(max(1, threads))
    return torch.cat(list(ordered_map(magnitudes, parts, threads if threads > 1 else 0)))
