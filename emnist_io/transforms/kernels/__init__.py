"""The Numba kernels of the built-in transforms.

They are written here because, for small images, a library call for each image costs more than the work. As torchvision
does, they follow Pillow's arithmetic before ``ToTensor``, and torch's after it.

Indices are cast to unsigned (``u64``), because Numba tests each signed index for being negative. The caller allocates
any scratch arrays.
"""
