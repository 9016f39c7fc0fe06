"""Keep tensors anywhere, and bring them back onto any device."""

from .api import describe, load, save
from .kinds import register_kind
from .packed import Symmetric, Triangular

__all__ = ["Symmetric", "Triangular", "describe", "load", "register_kind", "save"]
