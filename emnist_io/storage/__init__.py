"""Reading byte ranges of local and remote files, with caches, checksums and atomic writes. It knows no format."""
