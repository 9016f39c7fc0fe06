"""Triangular and symmetric matrices in half the bytes."""

import math
from dataclasses import dataclass

import torch

from .kinds import register_kind


def _side(packed: torch.Tensor) -> int:
    """Return the side of the matrix whose triangle is ``packed``. Raises if it is no triangle."""
    side = (math.isqrt(8 * packed.numel() + 1) - 1) // 2
    if packed.ndim != 1 or side * (side + 1) // 2 != len(packed):
        raise ValueError(
            f"A packed matrix is n(n+1)/2 values in a row, not shape {tuple(packed.shape)}. See from_dense."
        )
    return side


def _pack_lower(matrix: torch.Tensor) -> torch.Tensor:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"A square matrix is needed, not shape {tuple(matrix.shape)}.")
    return torch.cat([matrix.new_empty(0), *(row[: number + 1] for number, row in enumerate(matrix))])


def _unpack(packed: torch.Tensor, mirror: bool) -> torch.Tensor:
    side = _side(packed)
    matrix = packed.new_zeros(side, side)
    for number, row in enumerate(packed.split(list(range(1, side + 1)))):
        matrix[number, : number + 1] = row
        if mirror:
            matrix[: number + 1, number] = row
    return matrix


@dataclass(frozen=True, eq=False)
class Triangular:
    """A triangular matrix that holds only its triangle, and so takes about half the bytes in memory and in a file.

    Make one with ``Triangular.from_dense(matrix)``. ``save`` and ``load`` know this class.

    Attributes:
        packed: The ``n * (n + 1) / 2`` values of an ``n`` x ``n`` matrix, in a tensor of one axis. A lower triangle is
            stored row by row, and an upper triangle column by column.
        upper: Whether the values lie on and above the diagonal. Otherwise they lie on and below it.
    """

    packed: torch.Tensor
    upper: bool = False

    def __post_init__(self) -> None:
        _side(self.packed)

    @classmethod
    def from_dense(cls, matrix: torch.Tensor, upper: bool = False) -> "Triangular":
        """Pack a square ``matrix`` that is lower triangular, or upper triangular if ``upper`` is true.

        A value other than 0 outside the triangle raises ``ValueError``, because it would be lost.
        """
        lower = matrix.t() if upper else matrix
        packed = _pack_lower(lower)
        if any(row[number + 1 :].any() for number, row in enumerate(lower)):
            triangle = "upper" if upper else "lower"
            raise ValueError(f"The matrix is not {triangle} triangular, so values would be lost.")
        return cls(packed, upper)

    def dense(self) -> torch.Tensor:
        """Return the whole matrix as a new tensor, with zeros outside the triangle."""
        matrix = _unpack(self.packed, mirror=False)
        return matrix.T if self.upper else matrix


@dataclass(frozen=True, eq=False)
class Symmetric:
    """A symmetric matrix that holds only one triangle, and so takes about half the bytes in memory and in a file.

    Make one with ``Symmetric.from_dense(matrix)``. ``save`` and ``load`` know this class.

    Attributes:
        packed: The ``n * (n + 1) / 2`` values of the lower triangle of an ``n`` x ``n`` matrix, row by row, in a tensor
            of one axis.
    """

    packed: torch.Tensor

    def __post_init__(self) -> None:
        _side(self.packed)

    @classmethod
    def from_dense(cls, matrix: torch.Tensor) -> "Symmetric":
        """Pack a square ``matrix``. Raises ``ValueError`` unless the matrix is exactly equal to its transpose."""
        packed = _pack_lower(matrix)
        if not torch.allclose(packed, _pack_lower(matrix.T), rtol=0, atol=0, equal_nan=True):
            raise ValueError("The matrix is not exactly symmetric, so values would be lost. Try (m + m.T) / 2.")
        return cls(packed)

    def dense(self) -> torch.Tensor:
        """Return the whole matrix as a new tensor."""
        return _unpack(self.packed, mirror=True)


register_kind("emnist_io.Triangular", Triangular, vars, lambda parts: Triangular(**parts))
register_kind("emnist_io.Symmetric", Symmetric, vars, lambda parts: Symmetric(**parts))
