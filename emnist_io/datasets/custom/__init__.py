"""Custom datasets on the batched path. Their ``__getitem__`` gives the image or its path, and we do the rest."""
