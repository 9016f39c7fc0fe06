"""Foundations that every other package uses: errors, limits, cores and memory, threads, timing and compiling."""
