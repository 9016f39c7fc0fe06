"""A data module and a profiler for Lightning."""

from .datamodule import EmnistDataModule
from .profiler import ThroughputProfiler

__all__ = ["EmnistDataModule", "ThroughputProfiler"]
