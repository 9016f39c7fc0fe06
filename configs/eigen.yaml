# The eigenvalues of every image, read straight from HDF5.
task: eigen
format: hdf5
cache: none
batch_size: 256
