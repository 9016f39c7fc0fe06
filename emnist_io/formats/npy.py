"""A .npy file as a stack of frames."""

from ..base import limits
from ..base.errors import data_error
from ..codecs import CodecError, image
from ..storage.files import File, head
from ..table.column import Column
from ..table.file_rows import column_major, contiguous


def open_frames(path: str) -> Column:
    file = File.at(path)
    try:
        header = image.npy_header(head(path, limits.HEADER_BYTES))
    except CodecError as error:
        raise data_error(path, "header", f"the file {error}.") from None
    if not header.shape:
        raise data_error(path, None, "holds a single number, which has no rows.")
    if header.fortran_order:
        return column_major(contiguous(file, header.size, header.shape[::-1], header.dtype))
    return contiguous(file, header.size, header.shape, header.dtype)
