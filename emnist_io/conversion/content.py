"""What a writer is given for one of our own datasets."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..base import resources
from ..base.errors import DataError
from ..base.threads import ordered_map
from ..codecs.image_decoder import orientation
from ..datasets.packing import finished
from ..datasets.pipeline import Pipeline
from ..formats.content import Content, block_rows
from ..formats.encoding import COPIED
from ..schema.schema import Schema
from ..table.column import Column, objects, spread
from ..table.field import IMAGE, INDEX, LABEL, MASK, ROLES, SIZE, field_name, numpy_dtype, own_name, torch_dtype
from ..transforms.engine.casting import Cast
from ..transforms.ops.images import Images
from .any_dataset import Widened

_PICTURES_AT_ONCE = 64


def as_stored(pipeline: Pipeline) -> Pipeline:
    return replace(pipeline, steps=tuple(step for step in pipeline.steps if not isinstance(step, Cast)))


def of_any_size(pipeline: Pipeline) -> Pipeline:
    """For pictures that seemed to have one size, of which one has turned out to differ."""
    fields = dict(pipeline.table.fields)
    for name, column in pipeline.table.columns.items():
        if column.may_vary or name == MASK:
            has_channels_last = name not in (IMAGE, MASK)
            shape = fields[name].shape
            sides = (None, None, *shape[2:]) if has_channels_last else (*shape[:-2], None, None)
            fields[name] = replace(fields[name], shape=sides)
    return replace(pipeline, table=replace(pipeline.table, fields=fields))


def _block(pipeline: Pipeline, indices: np.ndarray) -> dict[str, np.ndarray]:
    """Each field's values, as objects unless it stacks. Raises ``Widened`` if a picture does not fit its field."""
    block = {}
    for name, values in pipeline.compute(indices).values.items():
        values, field = values.stacked() if isinstance(values, Images) else values, pipeline.fields[name]
        if isinstance(values, list):
            values = objects([np.asarray(value) for value in finished(values, field)])
        if field.stacks and values.dtype.hasobject and any(row.shape != field.shape for row in values):
            raise Widened
        block[name] = values if field.stacks or values.dtype.hasobject else objects(list(values))
    return block


def our_content(pipeline: Pipeline, opened: list[Schema], copies_pictures: bool) -> Content:
    """The chosen fields as they are stored. Images that are copied come as ``EncodedImage``s."""
    if copies_pictures and pipeline.table.encoded_images:
        pipeline = replace(pipeline, table=pipeline.table.with_column(IMAGE, pipeline.table.encoded_images))
    names = {name: field_name(own) if (own := own_name(name)) else name for name in pipeline.fields}
    frames, shape = opened[0].format == "frames", pipeline.fields[IMAGE].shape if IMAGE in names else ()
    if frames:  # These have no roles but the frame, which is an image if it has an image's axes.
        names |= {
            name: field_name(name) for name in ROLES if name in names and (name != IMAGE or len(shape) not in (2, 3))
        }
    if LABEL in names and any(each.has_targets for each in opened):
        names[LABEL] = field_name(LABEL)  # Only classes are written as labels.
    for field in pipeline.fields.values():
        if field.dtype and field.dtype != torch_dtype(numpy_dtype(field.dtype)):
            raise ValueError(f"No format can hold {field.name!r}, which is {field}. Convert it to float32 first.")
    # The index of the new data is its own. The old one is kept only where a dict has given it another name.
    keys = {name: key for key, name in pipeline.packing.items()} if isinstance(pipeline.packing, dict) else {}
    if names.pop(INDEX, None) and (kept := str(keys.get(INDEX, INDEX))) not in (INDEX, *names.values()):
        names[INDEX] = field_name(kept)
    names.pop(SIZE, None)
    if not frames and not any(each.labelled for each in opened):
        names.pop(LABEL, None)
    if not names:
        raise ValueError("None of the chosen fields has anything to write.")
    count, row_bytes = pipeline.table.count, max(1, pipeline.row_bytes)
    step = block_rows(row_bytes)

    def read(start: int) -> dict[str, np.ndarray]:
        values = _block(pipeline, np.arange(start, min(start + step, count)))
        values |= {IMAGE: values[IMAGE][:, None]} if len(shape) == 2 else {}
        return {new: values[old] for old, new in names.items()}

    fields = {new: replace(pipeline.fields[old], name=new) for old, new in names.items()}
    fields |= {IMAGE: replace(fields[IMAGE], shape=(1, *shape))} if len(shape) == 2 else {}
    for schema in opened:
        if LABEL in names and schema.corrupt_classes:
            raise schema.corrupt_classes
    blocks = ordered_map(read, range(0, count, step), resources.cores())
    fullest = max(opened, key=lambda each: len(each.classes or ()))
    lists = [each.classes or [] for each in opened]
    agree = all(names and names == (fullest.classes or [])[: len(names)] for names in lists) or not any(lists)
    agree &= all(each.split == fullest.split for each in opened)
    return Content(count, fields, blocks, row_bytes, *((fullest.split, fullest.classes) if agree else ()))


def is_any_rotated(pictures: Column) -> bool:
    """Whether some picture has an EXIF orientation that reading it does not apply."""

    def among(rows: np.ndarray) -> bool:
        return any(not x.source.decoder.exif and orientation(x.data.data) != 1 for x in pictures.take(rows))

    return any(map(among, np.array_split(np.arange(pictures.count), -(-pictures.count // _PICTURES_AT_ONCE))))


def encoding_to_copy(pipeline: Pipeline, format: str, encoding: str | None) -> str | None:
    """The commonest encoding of the source's pictures, if they are to be written as pictures.

    Pictures of one size become arrays, which read faster, unless those would lose an orientation.
    """
    pictures = pipeline.table.encoded_images
    if pictures is None or format == "csv" or encoding in ("npy", "csv"):
        return None
    if pipeline.fields[IMAGE].stacks and not encoding and not is_any_rotated(pictures):
        return None
    found = []
    for row in spread(pictures.count):
        with suppress(DataError):  # It is reported when it is copied.
            found.append(pictures.take(np.array([row]))[0].header.encoding)
    found = [name for name in found if name in COPIED]
    return encoding or max(found, key=found.count, default="png")
