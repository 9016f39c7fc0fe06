"""The loader: its order, its position, its threads and the way to the device."""
