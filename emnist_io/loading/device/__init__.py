"""How batches get to the GPU: pinned memory, streams and events."""
