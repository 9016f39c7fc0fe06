"""WebDataset shards, with random access through an index."""

from .headers import recognizes
from .published import write_index
from .shards import Shards, ShardSet, foreign_shards, is_shard_name, open_shards
from .writer import write

__all__ = ["ShardSet", "Shards", "foreign_shards", "is_shard_name", "open_shards", "recognizes", "write", "write_index"]
