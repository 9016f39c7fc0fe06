"""Chooses how a dataset's encoded images are decoded, from the headers of a few of them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..base.errors import DataError
from ..codecs import CodecError, image_decoder
from ..codecs.image_decoder import Header, ImageDecoder, PillowDecoder
from ..codecs.orientation import Orientation
from ..storage.small_files import Files
from .column import spread
from .encoded_images import EncodedImages
from .field import IMAGE, Field, torch_dtype
from .layout import Layout, arranged
from .members import DecodedMembers, ListedMembers, fault
from .table import FieldColumn, Table, typed


class Example(NamedTuple):
    """One of the few images that are sampled to learn what all are like."""

    header: Header
    start: np.ndarray  # its first bytes


def examples_of(column: EncodedImages, exif: bool, decoder: ImageDecoder | None = None) -> list[Example]:
    """Return the example images whose headers can be read. With ``exif``, the headers have the upright size.

    A corrupt example is left for its read to report, unless all examples are corrupt.
    """
    examples = []
    errors = []
    for row in column.examples.tolist():
        try:
            data = column.members.fetch(np.array([row]))[0]
            header = (decoder or image_decoder).header(data.data)
            if exif and Orientation.of(image_decoder.orientation(data.data)).swaps:
                header = header._replace(height=header.width, width=header.height)
            examples.append(Example(header, data[:32].copy()))
        except CodecError as error:
            errors.append(fault(column.members, row, error))
        except DataError as error:
            errors.append(error)
    if not examples:
        raise errors[0]
    return examples


@dataclass(frozen=True)
class Decoding:
    """The decoder and the expected image size that all image columns of one dataset share."""

    decoder: ImageDecoder
    examples: list[Example]
    sizes_may_agree: bool = True  # False if something other than the examples says that they do not

    @property
    def has_one_size(self) -> bool:
        sizes = {(header.height, header.width) for header, _ in self.examples}
        return self.sizes_may_agree and len(sizes) == 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the first example: (H, W) or (H, W, C)."""
        first = self.examples[0].header
        if self.decoder.channels == 1:
            return first.height, first.width
        return first.height, first.width, self.decoder.channels

    def columns(self, stored: EncodedImages, transposed: bool) -> tuple[FieldColumn, EncodedImages]:
        """Return two columns of the same images: one that decodes them, and one that leaves that to a transform."""
        decoder = self.decoder
        first, start = self.examples[0]
        mean_pixels = int(np.mean([header.height * header.width for header, _ in self.examples]))
        encoded = EncodedImages(stored.members, stored.examples, decoder, transposed)
        encoded.object_bytes = mean_pixels * decoder.channels * decoder.dtype.itemsize
        if self.has_one_size:
            as_stored = not decoder.exif and first.mode != "P"
            stacked = DecodedMembers(
                stored.members, decoder, start, self.shape, decoder.dtype, as_stored, first.encoding
            )
            return typed(stacked, "picture"), encoded
        encodings = " and ".join(sorted({header.encoding for header, _ in self.examples}))
        listed = ListedMembers(stored.members, decoder, encoded.object_bytes, "the image")
        listed.method = f"{encodings} of several sizes, decoded one by one"
        encoded.method = listed.method
        field = Field("", torch_dtype(decoder.dtype), (None, None, decoder.channels), "picture")
        return (field, listed), encoded


def as_pillow_reads(files: Files, fills_truncated_files: bool) -> Table:
    """Return a table of the files' images in RGB, as Pillow reads them. File names and nearby files are ignored."""
    decoder = PillowDecoder(3, np.dtype(np.uint8), True, False, fills_truncated_files)
    stored = EncodedImages(files, spread(len(files)))
    decoding = Decoding(decoder, examples_of(stored, False, decoder))
    decoded, encoded = decoding.columns(stored, transposed=False)
    layout = Layout.of(decoding.shape, channels_last=True, transposed=False)
    images = arranged(files.folder, decoded, layout, decoder.dtype)
    return replace(Table.of({IMAGE: images}), encoded_images=encoded)
