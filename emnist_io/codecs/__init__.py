"""The codecs, which turn bytes into arrays on the host or on a GPU. They do no I/O."""


class CodecError(ValueError):
    """An error for bytes that cannot be decoded. The caller knows the file and the position, and adds them."""
