"""Files of named arrays or columns: HDF5, NumPy, Parquet, IDX, saved tensors, and arrays in memory."""
