"""Saved tensors: the safetensors layout, with our structure, version and checksums in its metadata."""
