"""What the contenders' processes have imported when they start, so that each need not take seconds for it."""

from contextlib import suppress

from . import reference, tables

with suppress(ImportError):
    reference.torchvision()

__all__ = ["tables"]
