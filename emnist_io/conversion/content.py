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

_IMAGES_PER_READ = 64


def as_stored(pipeline: Pipeline) -> Pipeline:
    """Return the pipeline without its casts, so that values keep their stored dtypes."""
    return replace(pipeline, steps=tuple(step for step in pipeline.steps if not isinstance(step, Cast)))


def of_any_size(pipeline: Pipeline) -> Pipeline:
    """Return the pipeline with no fixed height or width, for encoded images that only seemed to have one size."""
    fields = dict(pipeline.table.fields)
    for name, column in pipeline.table.columns.items():
        if not column.may_vary and name != MASK:
            continue
        shape = fields[name].shape
        if name in (IMAGE, MASK):
            shape = (*shape[:-2], None, None)
        else:  # Other fields have their channels last.
            shape = (None, None, *shape[2:])
        fields[name] = replace(fields[name], shape=shape)
    return replace(pipeline, table=replace(pipeline.table, fields=fields))


def _block(pipeline: Pipeline, indices: np.ndarray) -> dict[str, np.ndarray]:
    """Return each field's values, as objects unless it stacks. Raises ``Widened`` if an image does not fit."""
    block = {}
    for name, values in pipeline.compute(indices).values.items():
        field = pipeline.fields[name]
        if isinstance(values, Images):
            values = values.stacked()
        if isinstance(values, list):
            values = objects([np.asarray(value) for value in finished(values, field)])
        if field.stacks and values.dtype.hasobject and any(row.shape != field.shape for row in values):
            raise Widened
        if not field.stacks and not values.dtype.hasobject:
            values = objects(list(values))
        block[name] = values
    return block


def _check_dtypes(pipeline: Pipeline) -> None:
    for field in pipeline.fields.values():
        if field.dtype and field.dtype != torch_dtype(numpy_dtype(field.dtype)):
            raise ValueError(f"No format can hold {field.name!r}, which is {field}. Convert it to float32 first.")


def _index_key(pipeline: Pipeline) -> str:
    """Return the key under which a sample has its index."""
    if not isinstance(pipeline.packing, dict):
        return INDEX
    keys = {name: key for key, name in pipeline.packing.items()}
    return str(keys.get(INDEX, INDEX))


def _names_by_role(pipeline: Pipeline, schemas: list[Schema]) -> dict[str, str]:
    """Return a name for each field, which is that of a role only if the field has that role in the new data too."""
    names = {}
    for name in pipeline.fields:
        stored_name = own_name(name)
        names[name] = field_name(stored_name) if stored_name else name
    if schemas[0].format == "frames":
        # These have no roles but the frame, which is an image if it has an image's axes.
        for role in names.keys() & ROLES:
            if role != IMAGE or len(pipeline.fields[IMAGE].shape) not in (2, 3):
                names[role] = field_name(role)
    if LABEL in names and any(schema.has_targets for schema in schemas):
        names[LABEL] = field_name(LABEL)  # Only classes are written as labels.
    return names


def _written_names(pipeline: Pipeline, schemas: list[Schema]) -> dict[str, str]:
    """Return the new name of each field that is written."""
    names = _names_by_role(pipeline, schemas)
    # The index of the new data is its own. The old one is kept only where a dict has given it another name.
    if names.pop(INDEX, None):
        index_key = _index_key(pipeline)
        if index_key != INDEX and index_key not in names.values():
            names[INDEX] = field_name(index_key)
    names.pop(SIZE, None)
    if schemas[0].format != "frames" and not any(schema.labeled for schema in schemas):
        names.pop(LABEL, None)
    if not names:
        raise ValueError("None of the chosen fields has anything to write.")
    return names


def _common_classes(schemas: list[Schema]) -> tuple[str | None, list[str] | None]:
    """Return the EMNIST split and the classes of a dataset's parts, or two Nones if the parts disagree.

    A part may list only the first of the classes.
    """
    fullest = max(schemas, key=lambda schema: len(schema.classes or ()))
    for schema in schemas:
        if schema.split != fullest.split:
            return None, None
        if fullest.classes and (not schema.classes or schema.classes != fullest.classes[: len(schema.classes)]):
            return None, None
    return fullest.split, fullest.classes


def our_content(pipeline: Pipeline, schemas: list[Schema], copies_images: bool) -> Content:
    """Return the chosen fields as they are stored. Images that are copied come as ``EncodedImage``s."""
    if copies_images and pipeline.table.encoded_images:
        pipeline = replace(pipeline, table=pipeline.table.with_column(IMAGE, pipeline.table.encoded_images))
    _check_dtypes(pipeline)
    names = _written_names(pipeline, schemas)
    fields = {new: replace(pipeline.fields[old], name=new) for old, new in names.items()}
    adds_channel_axis = IMAGE in pipeline.fields and len(pipeline.fields[IMAGE].shape) == 2
    if adds_channel_axis:
        fields[IMAGE] = replace(fields[IMAGE], shape=(1, *pipeline.fields[IMAGE].shape))
    for schema in schemas:
        if LABEL in names and schema.corrupt_classes:
            raise schema.corrupt_classes

    count = pipeline.table.count
    row_bytes = max(1, pipeline.row_bytes)
    block_size = block_rows(row_bytes)

    def read(start: int) -> dict[str, np.ndarray]:
        values = _block(pipeline, np.arange(start, min(start + block_size, count)))
        if adds_channel_axis:
            values[IMAGE] = values[IMAGE][:, None]
        return {new: values[old] for old, new in names.items()}

    blocks = ordered_map(read, range(0, count, block_size), resources.cores())
    split, classes = _common_classes(schemas)
    return Content(count, fields, blocks, row_bytes, split, classes)


def is_any_rotated(images: Column) -> bool:
    """Return whether some encoded image has an EXIF orientation that reading it does not apply."""
    reads = -(-images.count // _IMAGES_PER_READ)
    for rows in np.array_split(np.arange(images.count), reads):
        for image in images.take(rows):
            if not image.source.decoder.exif and orientation(image.data.data) != 1:
                return True
    return False


def encoding_to_copy(pipeline: Pipeline, format: str, encoding: str | None) -> str | None:
    """Return ``encoding``, or else the source's commonest, if its images are to stay encoded. Otherwise return None.

    Images of one size become arrays, which read faster, unless those would lose an orientation.
    """
    images = pipeline.table.encoded_images
    if images is None or format == "csv" or encoding in ("npy", "csv"):
        return None
    if pipeline.fields[IMAGE].stacks and not encoding and not is_any_rotated(images):
        return None
    encodings = []
    for row in spread(images.count):
        with suppress(DataError):  # It is reported when it is copied.
            encodings.append(images.take(np.array([row]))[0].header.encoding)
    copyable = [name for name in encodings if name in COPIED]
    return encoding or max(copyable, key=copyable.count, default="png")
