"""Batches a custom dataset's decoding and transforms. Its ``__getitem__`` only returns the image or its path."""
