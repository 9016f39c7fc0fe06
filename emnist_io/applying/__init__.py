"""Run users' functions over frames, stacks, tiles or partitions, with one read."""

from .functions import per_frame, per_partition, per_stack, per_tile
from .masks import per_mask
from .run import apply

__all__ = ["apply", "per_frame", "per_mask", "per_partition", "per_stack", "per_tile"]
