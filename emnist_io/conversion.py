"""Write any dataset in another format."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from .base import resources
from .base.choices import WRITABLE
from .base.errors import DataError, check_choice, data_error
from .base.progress import progress_bar
from .base.threads import ordered_map
from .codecs.image import can_encode
from .datasets.foreign import Foreign, Widened
from .datasets.images import open_as_found
from .datasets.inspecting import opened_in, pipeline_of, schema_of
from .datasets.packing import finished
from .datasets.pipeline import Pipeline
from .datasets.rewriting import rewritten
from .formats import arrays, manifest
from .formats.content import Content, block_rows
from .formats.listing import field_name
from .formats.member_fields import spread
from .formats.registry import FORMATS, Format
from .schema.fields import own_name
from .schema.schema import Schema
from .storage.atomic import atomic_file, atomic_folder, refuse_existing, refuse_url
from .storage.paths import PathLike
from .table.column import objects
from .table.field import IMAGE, INDEX, LABEL, MASK, ROLES, numpy_dtype, torch_dtype
from .transforms.casting import Cast
from .transforms.images import Images


def _format_for(dest: str, name: str | None) -> tuple[str, Format]:
    by_suffix = next(
        (key for key, each in FORMATS.items() if each.suffixes and dest.lower().endswith(each.suffixes)), None
    )
    name = name or by_suffix or ("tar" if dest.lower().endswith(".tar") else None)
    if name is None:
        raise ValueError(
            f"{dest}: the name does not say which format to write. Pass format= (--format): {', '.join(WRITABLE)}."
        )
    check_choice("format", name, WRITABLE)
    return name, FORMATS[name]


def _variant(name: str, format: Format, compression: str | None, encoding: str | None) -> str | None:
    for what, value, choices in (
        ("compression", compression, format.compressions),
        ("encoding", encoding, format.encodings),
    ):
        if value is not None and not choices:
            hint = " To gzip CSV, end the name with .csv.gz." if name == "csv" else ""
            raise ValueError(f"The {name} format takes no {what}.{hint}")
        if value is not None:
            check_choice(what, value, choices)
    return compression or encoding or next(iter(format.encodings), None)


def _refuse_foreign_folder(dest: str) -> None:
    if os.path.exists(dest) and not (os.path.isdir(dest) and (not os.listdir(dest) or manifest.is_in(dest))):
        raise FileExistsError(
            f"{dest} is not a folder that emnist-io wrote, so it is not replaced. Remove it yourself."
        )


def write_content(content: Content, dest: str, format: Format, variant: str | None, overwrite: bool) -> None:
    assert format.write is not None
    with (atomic_file if format.suffixes else atomic_folder)(dest, overwrite) as partial:
        format.write(content, partial, dest, variant)


def _needs_opening(source: Any) -> bool:
    """Paths and arrays do. A list of anything but paths is a dataset itself."""
    if isinstance(source, list | tuple):
        return all(isinstance(each, str | os.PathLike) for each in source)
    return isinstance(source, str | os.PathLike | np.ndarray) or arrays.is_array(source)


def _as_stored(pipeline: Pipeline) -> Pipeline:
    return replace(pipeline, steps=tuple(step for step in pipeline.steps if not isinstance(step, Cast)))


def _of_any_size(pipeline: Pipeline) -> Pipeline:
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


def _our_content(pipeline: Pipeline, opened: list[Schema], copies_pictures: bool) -> Content:
    """The chosen fields as they are stored. Images that are copied come as ``Picture``s."""
    if copies_pictures and pipeline.table.pictures:
        pipeline = replace(pipeline, table=pipeline.table.with_column(IMAGE, pipeline.table.pictures.uncached))
    names = {name: field_name(own) if (own := own_name(name)) else name for name in pipeline.fields}
    frames, shape = opened[0].format == "frames", pipeline.fields[IMAGE].shape if IMAGE in names else ()
    if frames:  # These have no roles but the frame, which is an image if it has an image's axes.
        names |= {
            name: field_name(name) for name in ROLES if name in names and (name != IMAGE or len(shape) not in (2, 3))
        }
    for field in pipeline.fields.values():
        if field.dtype and field.dtype != torch_dtype(numpy_dtype(field.dtype)):
            raise ValueError(f"No format can hold {field.name!r}, which is {field}. Convert it to float32 first.")
    # The index of the new data is its own. The old one is kept only where a dict has given it another name.
    keys = {name: key for key, name in pipeline.packing.items()} if isinstance(pipeline.packing, dict) else {}
    if names.pop(INDEX, None) and (kept := str(keys.get(INDEX, INDEX))) not in (INDEX, *names.values()):
        names[INDEX] = field_name(kept)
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
    if LABEL in names and (fault := max(each.class_fault for each in opened)):
        raise DataError(fault)
    blocks = ordered_map(read, range(0, count, step), resources.cores())
    fullest = max(opened, key=lambda each: len(each.classes or ()))
    lists = [each.classes or [] for each in opened]
    agree = all(names and names == (fullest.classes or [])[: len(names)] for names in lists) or not any(lists)
    agree &= all(each.split == fullest.split for each in opened)
    return Content(count, fields, blocks, row_bytes, *((fullest.split, fullest.classes) if agree else ()))


def _encoding_to_copy(pipeline: Pipeline, format: str, encoding: str | None) -> str | None:
    """The commonest encoding of the source's pictures, if they are to be written as pictures."""
    pictures = pipeline.table.pictures
    if (
        pictures is None
        or format == "csv"
        or encoding in ("npy", "csv")
        or (pipeline.fields[IMAGE].stacks and not encoding)
    ):
        return None
    found = []
    for row in spread(pictures.count):
        with suppress(DataError):  # It is reported when it is copied.
            found.append(pictures.take(np.array([row]))[0].header.encoding)
    return encoding or max(found, key=found.count, default="png")


def _check_fits(content: Content, format: str, variant: str | None, where: str) -> None:
    others, images = [name for name in content.fields if name not in (IMAGE, LABEL)], content.fields.get(IMAGE)
    if not FORMATS[format].holds_fields and (others or images is None):
        what = f"cannot hold {', '.join(map(repr, others))}" if others else "needs images"
        remedy = 'Write "hdf5" or "tar", which hold any field, or choose only "image" and "label" with fields=.'
        raise ValueError(f"The {format} format {what}. {remedy}")
    if images and not images.stacks and "csv" in (format, variant):
        raise ValueError('CSV cannot hold images of several sizes. Write shards instead: format="tar".')
    if images and not can_encode(images.shape[0] or 1, content.dtype(), str(variant)):
        found = f"has {content.dtype()} images of shape {images.shape}"
        raise data_error(where, None, f'{found}, which {variant} cannot hold. Pass encoding="npy".')


def _counted(blocks: Iterator[dict[str, np.ndarray]], bar: Any) -> Iterator[dict[str, np.ndarray]]:
    for block in blocks:
        bar.update(len(next(iter(block.values()))))
        yield block


def convert(
    source: Any,
    dest: PathLike,
    *,
    format: str | None = None,
    compression: str | None = None,
    encoding: str | None = None,
    resize: int | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> Path:
    """Write a dataset in another format, and return the path ``dest``.

    It needs little memory whatever the size of the data. ``dest`` appears only once all of it has been written.

    Args:
        source: A path that ``open_dataset`` takes, or any map-style dataset. From one of our datasets, the chosen
            ``fields`` are written as they are stored, without its dtype and transforms. From any other dataset,
            each ``source[i]`` is written, so leave its random transforms off.
        dest: A file for the formats "csv" and "hdf5", and a folder for "files" and "tar".
        format: "hdf5", "tar", "files" or "csv". By default it follows from the suffix of ``dest``. Only "hdf5" and
            "tar" hold more than images and labels.
        compression: For HDF5: "lz4", "bitshuffle-lz4", "zstd" or "gzip". The default is none.
        encoding: For tar: "npy" (the default), "png" or the lossy "jpeg". For files: "png" (the default), "jpeg", "npy"
            or "csv". Pictures that already have this encoding are copied without being decoded. By default, pictures
            of several sizes are copied too, also into HDF5.
        resize: Shrink each image, and its mask, so that its shorter side has at most this many pixels.
        overwrite: Replace ``dest`` if it exists.
        progress: Show a progress bar. By default there is one only on a terminal.
    """
    if resize is not None and (not isinstance(resize, int | np.integer) or isinstance(resize, bool) or resize < 1):
        raise ValueError(f"resize must be the shorter side in pixels, a whole number, not {resize!r}.")
    refuse_url(dest)
    dest = os.path.expanduser(dest)
    name, writer = _format_for(dest, format)
    variant = _variant(name, writer, compression, encoding)
    refuse_existing(dest, overwrite)
    if not writer.suffixes:
        _refuse_foreign_folder(dest)
    dataset = source
    if _needs_opening(source):
        dataset = open_as_found(source, cache="none")
        schema_of(dataset).check(needs_labels=False)
    if isinstance(dataset, IterableDataset) or not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")):
        raise TypeError(f"convert takes a path, an array or a map-style dataset, not {type(source).__name__}.")
    if not len(dataset):
        raise ValueError("The source has no samples.")
    pipeline, opened = pipeline_of(dataset, ignore_transforms=True), opened_in(dataset, subclasses=False)
    if opened and pipeline is None:
        raise ValueError(
            "The parts of this ConcatDataset differ in their fields, dtypes or shapes, so none is written."
        )
    pipeline = pipeline and _as_stored(pipeline)
    foreign = None if pipeline and opened else Foreign(dataset)
    while True:
        copied = _encoding_to_copy(pipeline, name, encoding) if pipeline and opened else None
        source = foreign.content() if foreign else _our_content(pipeline, opened, copied is not None)  # type: ignore[arg-type]
        content = rewritten(source, resize, encoding) if copied or resize else source
        written_as = copied if copied and writer.encodings else variant
        _check_fits(
            content, name, None if copied and not encoding else written_as, opened[0].paths[0] if opened else dest
        )
        bar = progress_bar(content.count, "samples", progress, os.path.basename(dest))
        with closing(source.blocks), closing(content.blocks), bar as shown:  # type: ignore[type-var]
            try:
                write_content(
                    replace(content, blocks=_counted(content.blocks, shown)), dest, writer, written_as, overwrite
                )
            except Widened:
                if pipeline and opened:
                    pipeline = _of_any_size(pipeline)
                continue
        return Path(dest)
