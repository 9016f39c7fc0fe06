"""Backends that take over a pipeline's decoding: NVIDIA DALI, and our own GPU kernel."""
