"""Columns, whose rows are read many at a time, and tables of them. Formats are built from these."""
