"""Folders and lists of files that are each a sample."""
