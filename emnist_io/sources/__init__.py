"""Numbered rows of one shape and dtype, read many at a time. Formats build on these."""
