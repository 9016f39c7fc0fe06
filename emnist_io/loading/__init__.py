"""``Loader`` and its parts: sampling, execution on threads or processes, transfer to the device, and backends.

Three terms recur. A *pass* is one ``iter(loader)``: usually a whole epoch, but it may be the rest of a resumed epoch,
or a peek at the first batch. A *task* is one or more consecutive batches that are read together. The *caller's thread*
is the one that calls ``next()``.
"""
