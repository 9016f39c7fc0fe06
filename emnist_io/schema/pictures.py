"""From the encoded pictures that the formats found to one column of images, by the headers of a few of them."""

from dataclasses import replace

import numpy as np

from ..base.choices import MODES
from ..base.errors import DataError, data_error
from ..codecs import CodecError, pictures
from ..codecs.pictures import AsPillow, Header, Look
from ..codecs.turning import Turn
from ..formats.member_fields import spread
from ..storage.small_files import Files
from ..table.column import Column, InRuns
from ..table.field import IMAGE, Field, torch_dtype
from ..table.joined import joined
from ..table.members import DecodedMembers, ListedMembers, fault
from ..table.pictures import EncodedPictures
from ..table.table import Table, typed
from .axes import layout_of
from .convention import AS_STORED
from .images import upright_images
from .options import Options
from .part import Part

_MOST_PARTS = 16  # whose pictures are looked at. Thousands of files may each have one.

Example = tuple[int, Header, np.ndarray]  # a row, its header, and its first bytes


def _encoded(part: Part) -> EncodedPictures | None:
    column = part.images and part.images[1]
    column = column.inner if isinstance(column, InRuns) else column
    return column if isinstance(column, EncodedPictures) else None


def _may_be_turned(column: EncodedPictures) -> bool:
    data, bounds = column.members.fetch(column.examples)
    return any(each[:4].tobytes() != b"\x89PNG" or b"eXIf" in each.tobytes() for each in np.split(data, bounds[1:-1]))


def _examples(column: EncodedPictures, exif: bool, look: Look | None) -> list[Example]:
    """The example pictures whose headers can be read. With ``exif``, the headers have the upright size.

    A damaged example is left for its read to report, unless all examples are damaged.
    """
    found, errors = [], []
    for row in column.examples.tolist():
        try:
            data = column.members.fetch(np.array([row]))[0]
            header = (look or pictures).header(data.data)
            if exif and Turn.of(pictures.orientation(data.data)).swaps:
                header = Header(header.encoding, header.width, header.height, *header[3:])
            found.append((row, header, data[:32].copy()))
        except CodecError as error:
            errors.append(fault(column.members, row, error))
        except DataError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return found


def _look(part: Part, headers: list[Header], options: Options, exif: bool) -> Look:
    if options.mode:
        return Look(MODES[options.mode], np.dtype(np.uint8), True, exif)
    if len(dtypes := {header.dtype for header in headers}) > 1:
        problem = f"has pictures of {' and of '.join(sorted(map(str, dtypes)))}, which are on different scales."
        raise data_error(part.path, None, f"{problem} Save them with one depth, or open each kind by itself.")
    if part.shape[:1] not in ((), (None,)) and headers[0].dtype == np.uint8:
        # We copied them from a dataset that had these channels.
        return Look(part.shape[0] or 3, headers[0].dtype, True, exif)
    return Look(pictures.common_channels(headers), headers[0].dtype, False, exif)


def settle(parts: list[Part], options: Options, look: Look | None = None) -> Column | None:
    """Give each part that has pictures a column that decodes them, and its layout.

    Returns all parts' pictures as one column of ``Picture``s, unless some part has other images.
    """
    found = [(part, column) for part in parts if (column := _encoded(part))]
    if not found:
        if options.mode or options.exif:
            raise ValueError(
                f"{'mode' if options.mode else 'exif'}= is for pictures, but {parts[0].path} holds arrays."
            )
        return None
    looked_at = found[:: -(-len(found) // _MOST_PARTS)]
    exif = options.exif
    if exif is None:  # Looking for the tag costs a small PNG its speed, and few have one.
        exif = any(part.follows_exif and _may_be_turned(column) for part, column in looked_at)
    examples = [example for _, column in looked_at for example in _examples(column, exif, look)]
    headers = [header for _, header, _ in examples]
    first, look = headers[0], look or _look(found[0][0], headers, options, exif)
    # A mask is turned by its picture's tag, which a column of one shape cannot do.
    turns_masks = options.exif and options.has_masks
    is_alike = (
        len({header[1:3] for header in headers}) == 1
        and not turns_masks
        and not any(None in part.shape for part in parts)
    )
    shape = (first.height, first.width, look.channels)[: 2 + (look.channels > 1)]
    row_bytes = int(np.mean([header.height * header.width for header in headers])) * look.channels * look.dtype.itemsize
    encodings, settled = " and ".join(sorted({header.encoding for header in headers})), []
    for part, column in found:
        assert part.images is not None
        runs = part.images[1].around if isinstance(part.images[1], InRuns) else lambda inner: inner
        encoded = EncodedPictures(column.members, column.examples, look, part.convention.transposed)
        if is_alike:
            as_stored = not look.exif and first.mode != "P"
            decoded = DecodedMembers(column.members, look, examples[0][2], shape, look.dtype, as_stored, first.encoding)
            part.images = typed(runs(decoded), "picture")
            part.layout = layout_of(part.path, shape, options, part.convention, channels_last=True)
        else:
            listed = ListedMembers(column.members, look, row_bytes, "the image")
            listed.method = encoded.method = f"{encodings} of several sizes, decoded one by one"
            part.images = Field("", torch_dtype(look.dtype), (None, None, look.channels), "picture"), runs(listed)
            part.layout = layout_of(part.path, shape, replace(options, shape=None), part.convention, channels_last=True)
        encoded.object_bytes = row_bytes
        settled.append(runs(encoded))
    return joined(settled) if len(found) == len(parts) else None


def as_pillow_reads(files: Files, fills_cut_files: bool) -> Table:
    """A table of the files' pictures in RGB. Nothing is made of their names or of the files beside them."""
    options, look = Options(), AsPillow(3, np.dtype(np.uint8), True, False, fills_cut_files)
    encoded = Field("", None, kind="picture"), EncodedPictures(files, spread(len(files)))
    part = Part(files.folder, AS_STORED, images=encoded)
    settled = settle([part], options, look)
    return replace(Table.of({IMAGE: upright_images([part], options)[0]}), pictures=settled)
