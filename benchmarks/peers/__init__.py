"""The other loaders, each set up as its own documentation advises."""
