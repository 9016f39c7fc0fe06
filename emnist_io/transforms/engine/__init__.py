"""Plans a dataset's ``transform`` as steps, and runs them on batches."""
