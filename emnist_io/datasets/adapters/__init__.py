"""Finds the pipeline behind any dataset, with one adapter for each kind."""
