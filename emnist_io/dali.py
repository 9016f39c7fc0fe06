"""The loader that runs through NVIDIA DALI."""

from .loading.backends.dali_loader import DaliLoader

__all__ = ["DaliLoader"]
