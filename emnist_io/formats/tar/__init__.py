"""WebDataset shards, with random access through an index."""

from .headers import recognises
from .published import write_index
from .shards import Shards, foreign_shards, is_shard_name, open_shards
from .writer import write

__all__ = ["Shards", "foreign_shards", "is_shard_name", "open_shards", "recognises", "write", "write_index"]
