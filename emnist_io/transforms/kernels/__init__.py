"""The compiled loops of the steps. Their indices are unsigned, as Numba tests signed ones for being negative."""
