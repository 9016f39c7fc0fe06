"""What can take over a pipeline's decoding: DALI, and our own kernel for the GPU."""
