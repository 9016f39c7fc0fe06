"""The public dataset classes, and how their samples become batches."""
