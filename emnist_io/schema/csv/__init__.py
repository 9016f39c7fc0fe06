"""CSV with an image in each row."""
