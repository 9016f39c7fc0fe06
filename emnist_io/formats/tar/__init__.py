"""WebDataset shards, with random access through an index."""

from .headers import recognises
from .shards import is_shard_name, open_shards
from .writer import write

__all__ = ["is_shard_name", "open_shards", "recognises", "write"]
