"""Which channels, dtype and size the encoded images of all parts get."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..base.choices import MODES
from ..base.errors import data_error
from ..codecs import image_decoder
from ..codecs.image_decoder import Header, ImageDecoder
from ..table.column import Column, InRuns
from ..table.decoders import Decoding, examples_of
from ..table.encoded_images import EncodedImages
from ..table.joined import joined
from .axes import layout_of
from .options import Options
from .part import Images, Part

_MOST_PARTS = 16  # whose images are looked at. Thousands of files may each have one.


class _Encoded(NamedTuple):
    """A part whose images are encoded."""

    place: int  # among all parts
    part: Part
    images: Images
    column: EncodedImages

    def in_its_runs(self, column: Column) -> Column:
        """Return another column of these images so that it is read in the same runs."""
        if isinstance(self.images.column, InRuns):
            return self.images.column.around(column)
        return column


def _encoded_parts(parts: list[Part]) -> list[_Encoded]:
    encoded = []
    for place, part in enumerate(parts):
        if part.images:
            column = part.images.column
            if isinstance(column, InRuns):
                column = column.inner
            if isinstance(column, EncodedImages):
                encoded.append(_Encoded(place, part, part.images, column))
    return encoded


def _may_be_rotated(column: EncodedImages) -> bool:
    data, bounds = column.members.fetch(column.examples)
    files = [file.tobytes() for file in np.split(data, bounds[1:-1])]
    return any(not file.startswith(b"\x89PNG") or b"eXIf" in file for file in files)


def _written_shape(part: Part) -> tuple[int | None, ...]:
    return part.described.shape if part.described else ()


def _decoder_for(part: Part, headers: list[Header], options: Options, exif: bool) -> ImageDecoder:
    if options.mode:
        return ImageDecoder(MODES[options.mode], np.dtype(np.uint8), True, exif)
    dtypes = {header.dtype for header in headers}
    if len(dtypes) > 1:
        problem = f"has images of {' and of '.join(sorted(map(str, dtypes)))}, which are on different scales."
        raise data_error(part.path, None, f"{problem} Save them with one depth, or open each kind by itself.")
    dtype = dtypes.pop()
    written_channels = next(iter(_written_shape(part)), None)
    if written_channels and dtype == np.uint8:  # We copied them from a dataset that had these channels.
        return ImageDecoder(written_channels, dtype, True, exif)
    return ImageDecoder(image_decoder.common_channels(headers), dtype, False, exif)


def _sizes_may_agree(parts: list[Part], options: Options) -> bool:
    if options.exif and options.has_masks:  # A mask is turned by its image's tag, which a column of one shape cannot.
        return False
    return not any(None in _written_shape(part) for part in parts)


def with_decoders(parts: list[Part], options: Options) -> tuple[list[Part], Column | None]:
    """Return the parts with columns that decode their images, and all images undecoded unless some are arrays."""
    encoded = _encoded_parts(parts)
    if not encoded:
        if options.mode or options.exif:
            argument = "mode" if options.mode else "exif"
            raise ValueError(f"{argument}= is for image files, but {parts[0].path} holds arrays.")
        return parts, None

    stride = math.ceil(len(encoded) / _MOST_PARTS)
    probed = encoded[::stride]
    exif = options.exif
    if exif is None:  # Looking for the tag costs a small PNG its speed, and few have one.
        exif = any(source.images.follows_exif and _may_be_rotated(source.column) for source in probed)
    examples = [example for source in probed for example in examples_of(source.column, exif)]
    decoder = _decoder_for(encoded[0].part, [example.header for example in examples], options, exif)
    decoding = Decoding(decoder, examples, _sizes_may_agree(parts, options))
    given_shape = options.shape if decoding.has_one_size else None

    parts = list(parts)
    undecoded = []
    for source in encoded:
        part = source.part
        (field, decoded), column = decoding.columns(source.column, part.convention.transposed)
        layout = layout_of(part.path, decoding.shape, given_shape, part.convention, channels_last=True)
        images = replace(source.images, field=field, column=source.in_its_runs(decoded), layout=layout)
        parts[source.place] = replace(part, images=images)
        undecoded.append(source.in_its_runs(column))
    if len(encoded) < len(parts):
        return parts, None
    return parts, joined(undecoded)
