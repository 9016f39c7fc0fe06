"""Which indices come when: the samplers, the position in an epoch, and saving and restoring it."""
