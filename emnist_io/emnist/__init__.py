"""What is particular to EMNIST: its splits, its download and a synthetic stand-in."""
