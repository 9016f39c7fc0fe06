"""Byte ranges, atomic writes and checksums. Knows no format."""
