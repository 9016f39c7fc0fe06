"""Index, reader and writer of each format."""
