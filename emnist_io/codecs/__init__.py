"""Bytes to arrays, on the host or on a GPU. No I/O."""


class CodecError(ValueError):
    """The bytes are not what they should be. The caller knows the file and the place, and adds them."""
