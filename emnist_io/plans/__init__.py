"""From a table to tensors: the steps that follow a read, and how samples are packed."""
