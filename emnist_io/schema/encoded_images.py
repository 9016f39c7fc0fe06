"""How a dataset's encoded images are decoded: their channels, dtype and size, by the headers of a few of them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..base.choices import MODES
from ..base.errors import DataError, data_error
from ..codecs import CodecError, pictures
from ..codecs.pictures import Header, Look
from ..codecs.turning import Turn
from ..table.column import Column, InRuns
from ..table.field import Field, torch_dtype
from ..table.joined import joined
from ..table.members import DecodedMembers, ListedMembers, fault
from ..table.pictures import EncodedPictures
from ..table.table import typed
from .axes import layout_of
from .options import Options
from .part import Images, Part

_MOST_PARTS = 16  # whose images are looked at. Thousands of files may each have one.


class _Encoded(NamedTuple):
    """A part whose images are encoded."""

    place: int  # among all parts
    part: Part
    images: Images
    column: EncodedPictures

    def in_its_runs(self, column: Column) -> Column:
        """Another column of these images, which is read in the same runs."""
        return self.images.column.around(column) if isinstance(self.images.column, InRuns) else column


class _Example(NamedTuple):
    header: Header
    start: np.ndarray  # its first bytes


def _encoded_parts(parts: list[Part]) -> list[_Encoded]:
    encoded = []
    for place, part in enumerate(parts):
        if part.images:
            column = part.images.column
            if isinstance(column, InRuns):
                column = column.inner
            if isinstance(column, EncodedPictures):
                encoded.append(_Encoded(place, part, part.images, column))
    return encoded


def _may_be_rotated(column: EncodedPictures) -> bool:
    data, bounds = column.members.fetch(column.examples)
    files = [file.tobytes() for file in np.split(data, bounds[1:-1])]
    return any(not file.startswith(b"\x89PNG") or b"eXIf" in file for file in files)


def _examples(column: EncodedPictures, exif: bool, look: Look | None) -> list[_Example]:
    """The example images whose headers can be read. With ``exif``, the headers have the upright size.

    A corrupt example is left for its read to report, unless all examples are corrupt.
    """
    examples = []
    errors = []
    for row in column.examples.tolist():
        try:
            data = column.members.fetch(np.array([row]))[0]
            header = (look or pictures).header(data.data)
            if exif and Turn.of(pictures.orientation(data.data)).swaps:
                header = header._replace(height=header.width, width=header.height)
            examples.append(_Example(header, data[:32].copy()))
        except CodecError as error:
            errors.append(fault(column.members, row, error))
        except DataError as error:
            errors.append(error)
    if not examples:
        raise errors[0]
    return examples


def _written_shape(part: Part) -> tuple[int | None, ...]:
    return part.described.shape if part.described else ()


def _look(part: Part, headers: list[Header], options: Options, exif: bool) -> Look:
    if options.mode:
        return Look(MODES[options.mode], np.dtype(np.uint8), True, exif)
    dtypes = {header.dtype for header in headers}
    if len(dtypes) > 1:
        problem = f"has pictures of {' and of '.join(sorted(map(str, dtypes)))}, which are on different scales."
        raise data_error(part.path, None, f"{problem} Save them with one depth, or open each kind by itself.")
    dtype = dtypes.pop()
    written_channels = next(iter(_written_shape(part)), None)
    if written_channels and dtype == np.uint8:  # We copied them from a dataset that had these channels.
        return Look(written_channels, dtype, True, exif)
    return Look(pictures.common_channels(headers), dtype, False, exif)


def _have_one_size(parts: list[Part], headers: list[Header], options: Options) -> bool:
    if options.exif and options.has_masks:  # A mask is turned by its image's tag, which a column of one shape cannot.
        return False
    if any(None in _written_shape(part) for part in parts):
        return False
    return len({(header.height, header.width) for header in headers}) == 1


def with_decoders(parts: list[Part], options: Options, look: Look | None = None) -> tuple[list[Part], Column | None]:
    """The parts with columns that decode their images, and all images undecoded unless some are arrays."""
    encoded = _encoded_parts(parts)
    if not encoded:
        if options.mode or options.exif:
            argument = "mode" if options.mode else "exif"
            raise ValueError(f"{argument}= is for pictures, but {parts[0].path} holds arrays.")
        return parts, None

    looked_at = encoded[:: -(-len(encoded) // _MOST_PARTS)]
    exif = options.exif
    if exif is None:  # Looking for the tag costs a small PNG its speed, and few have one.
        exif = any(each.images.follows_exif and _may_be_rotated(each.column) for each in looked_at)
    examples = [example for each in looked_at for example in _examples(each.column, exif, look)]
    headers = [example.header for example in examples]
    first = headers[0]
    look = look or _look(encoded[0].part, headers, options, exif)
    has_one_size = _have_one_size(parts, headers, options)
    shape = (first.height, first.width) if look.channels == 1 else (first.height, first.width, look.channels)
    mean_pixels = int(np.mean([header.height * header.width for header in headers]))
    row_bytes = mean_pixels * look.channels * look.dtype.itemsize
    encodings = " and ".join(sorted({header.encoding for header in headers}))

    parts = list(parts)
    undecoded = []
    for each in encoded:
        members = each.column.members
        column = EncodedPictures(members, each.column.examples, look, each.part.convention.transposed)
        column.object_bytes = row_bytes
        if has_one_size:
            as_stored = not look.exif and first.mode != "P"
            stacked = DecodedMembers(members, look, examples[0].start, shape, look.dtype, as_stored, first.encoding)
            field, decoded = typed(each.in_its_runs(stacked), "picture")
        else:
            listed = ListedMembers(members, look, row_bytes, "the image")
            listed.method = f"{encodings} of several sizes, decoded one by one"
            column.method = listed.method
            field = Field("", torch_dtype(look.dtype), (None, None, look.channels), "picture")
            decoded = each.in_its_runs(listed)
        given_shape = options.shape if has_one_size else None
        layout = layout_of(each.part.path, shape, given_shape, each.part.convention, channels_last=True)
        parts[each.place] = replace(each.part, images=replace(each.images, field=field, column=decoded, layout=layout))
        undecoded.append(each.in_its_runs(column))
    return parts, joined(undecoded) if len(encoded) == len(parts) else None
