"""The loader that runs through NVIDIA DALI."""

from .loading.dali import DaliLoader

__all__ = ["DaliLoader"]
