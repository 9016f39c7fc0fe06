"""``convert``."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset

from ..base.choices import WRITABLE
from ..base.errors import DataError, check_choice, data_error
from ..base.keywords import explains_unknown_arguments, given_keywords
from ..base.progress import progress_bar
from ..codecs.image import can_encode
from ..datasets.adapters.queries import opened_in, pipeline_of, schema_of
from ..datasets.base import Fields
from ..datasets.files.images import ImageDataset, Location
from ..datasets.files.open_dataset import open_as_found, raise_questions
from ..datasets.files.unused_fields import with_every_field
from ..formats import arrays
from ..formats.content import Content
from ..formats.overwriting import note_as_ours, refuse_foreign
from ..formats.registry import FORMATS, Format
from ..schema.choices import NoLabels, UnnamedLabels
from ..storage.atomic import atomic_file, atomic_folder, refuse_existing, refuse_url
from ..storage.paths import PathLike
from ..table.field import IMAGE, KEY, LABEL
from .any_dataset import SampleReader, Widened
from .content import as_stored, encoding_to_copy, of_any_size, our_content
from .losses import WITHOUT, Whole, check_in_place, check_resize, check_whole
from .rewriting import rewritten

_OF_WRITING = ("fields", "format", "compression", "encoding", "resize", "overwrite", "progress")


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


def write_content(content: Content, dest: str, format: Format, variant: str | None, overwrite: bool) -> None:
    assert format.write is not None
    with (atomic_file if format.suffixes else atomic_folder)(dest, overwrite) as partial:
        format.write(content, partial, dest, variant)


def _needs_opening(source: Any) -> bool:
    """Paths and arrays do. A list of anything but paths is a dataset itself."""
    if isinstance(source, list | tuple):
        return all(isinstance(each, str | os.PathLike) for each in source)
    return isinstance(source, str | os.PathLike | np.ndarray) or arrays.is_array(source)


def _check_fits(content: Content, format: str, variant: str | None, where: str) -> None:
    others, images = [name for name in content.fields if name not in (IMAGE, LABEL)], content.fields.get(IMAGE)
    if not FORMATS[format].holds_fields and (others or images is None):
        named = ("the files' names" if name == KEY else repr(name) for name in others)
        what = f"cannot hold {', '.join(named)}" if others else "needs images"
        remedy = f'Write "hdf5" or "tar", which hold any field, or {WITHOUT}.'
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


def _opened(source: Any, fields: Fields | None, options: dict[str, Any]) -> Any:
    """A dataset, or the ``Whole`` of one."""
    if not _needs_opening(source):
        if options or fields is not None:
            name = next(iter(options), "fields")
            raise TypeError(f"{name}= is for a path. A dataset is written as it was opened.")
        return source
    options["encoding"] = options.pop("text_encoding", None)
    dataset = open_as_found(source, **{"cache": "none", "fields": fields or (IMAGE, LABEL), **options})
    return checked_source(dataset, is_chosen=bool(fields))


def checked_source(dataset: ImageDataset, is_chosen: bool) -> Any:
    """For ``convert``. A whole dataset with named samples loses nothing that could be the labels, as all is written."""
    keeps_all = schema_of(dataset).has_names and not is_chosen

    def matters(question: DataError) -> bool:
        if isinstance(question, UnnamedLabels):
            return not keeps_all
        return not isinstance(question, NoLabels)

    raise_questions(dataset, matters)
    return dataset if is_chosen else Whole(dataset)


@explains_unknown_arguments
def convert(
    source: Any,
    dest: PathLike,
    *,
    fields: Fields | None = None,
    format: str | None = None,
    compression: str | None = None,
    encoding: str | None = None,
    resize: int | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    images: Location = None,
    labels: Location = None,
    label: str | Sequence[str] | None = None,
    masks: Location = None,
    classes: Sequence[str] | None = None,
    split: str | None = None,
    transpose: bool | None = None,
    shape: Sequence[int] | None = None,
    mode: str | None = None,
    exif: bool | None = None,
    dtype: torch.dtype | None = None,
    cache: str | None = None,
    pixels: bool | None = None,
    text_encoding: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Path:
    """Write a dataset in another format, and return the path ``dest``.

    It needs little memory whatever the size of the data. ``dest`` appears only once all of it has been written.
    The arguments from ``images`` on say how to read a path, as in ``open_dataset``.

    Args:
        source: A path that ``open_dataset`` takes, or any map-style dataset. A path is written with all its fields,
            its classes' and its files' names and its pictures' orientation, or else refused. From one of our datasets,
            the chosen fields are written as they are stored, without its dtype and transforms. From any other dataset,
            each ``source[i]`` is written, so leave its random transforms off.
        dest: A file for the formats "csv" and "hdf5", and a folder for "files" and "tar".
        fields: For a path: write only these, as ``open_dataset`` names them.
        format: "hdf5", "tar", "files" or "csv". By default it follows from the suffix of ``dest``. Only "hdf5" and
            "tar" hold more than images and labels.
        compression: For HDF5: "lz4", "bitshuffle-lz4", "zstd" or "gzip". The default is none.
        encoding: For tar: "npy" (the default), "png" or the lossy "jpeg". For files: "png" (the default), "jpeg", "npy"
            or "csv". Pictures that already have this encoding are copied without being decoded. By default, pictures
            of several sizes are copied too, also into HDF5.
        resize: Shrink each image, and its mask, so that its shorter side has at most this many pixels. A field that
            lies on the image, such as boxes, is then an error.
        overwrite: Replace ``dest``, if we wrote all of it. If it is the source too, nothing of it may be lost.
        progress: Show a progress bar. By default there is one only on a terminal.
        text_encoding: For a path: what ``open_dataset`` calls ``encoding``.
    """
    given = given_keywords(convert, locals())
    options = {name: value for name, value in given.items() if name not in _OF_WRITING}
    if resize is not None and (not isinstance(resize, int | np.integer) or isinstance(resize, bool) or resize < 1):
        raise ValueError(f"resize must be the shorter side in pixels, a whole number, not {resize!r}.")
    refuse_url(dest)
    dest = os.path.expanduser(dest)
    name, writer = _format_for(dest, format)
    variant = _variant(name, writer, compression, encoding)
    refuse_existing(dest, overwrite)
    refuse_foreign(dest)
    chosen = _opened(source, fields, options)
    dataset = with_every_field(chosen.dataset) if isinstance(chosen, Whole) else chosen
    if isinstance(dataset, IterableDataset) or not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")):
        raise TypeError(f"convert takes a path, an array or a map-style dataset, not {type(source).__name__}.")
    if not len(dataset):
        raise ValueError("The source has no samples.")
    pipeline, opened = pipeline_of(dataset, ignore_transforms=True), opened_in(dataset, subclasses=False)
    if opened and pipeline is None:
        raise ValueError(
            "The parts of this ConcatDataset differ in their fields, dtypes or shapes, so none is written."
        )
    pipeline = pipeline and as_stored(pipeline)
    drops_tags = encoding in ("npy", "csv") and bool(pipeline and pipeline.table.encoded_images)
    check_in_place(dataset, dest, changes_pictures=bool(resize) or encoding == "jpeg" or drops_tags)
    if resize and pipeline and opened and IMAGE in pipeline.fields:
        check_resize(pipeline)
    foreign = None if pipeline and opened else SampleReader(dataset)
    while True:
        copied = encoding_to_copy(pipeline, name, encoding) if pipeline and opened else None
        # HDF5 keeps encoded pictures as it keeps any of several sizes.
        if copied and pipeline and not writer.encodings:
            pipeline = of_any_size(pipeline)
        source = foreign.content() if foreign else our_content(pipeline, opened, copied is not None)  # type: ignore[arg-type]
        content = rewritten(source, resize, encoding) if copied or resize else source
        written_as = copied if copied and writer.encodings else variant
        _check_fits(
            content, name, None if copied and not encoding else written_as, opened[0].paths[0] if opened else dest
        )
        if isinstance(chosen, Whole) and pipeline:
            check_whole(content, pipeline, name, may_be_turned=not copied and (name == "csv" or bool(encoding)))
        bar = progress_bar(content.count, "samples", progress, os.path.basename(dest))
        with closing(source.blocks), closing(content.blocks), bar as shown:  # type: ignore[type-var]
            try:
                write_content(
                    replace(content, blocks=_counted(content.blocks, shown)), dest, writer, written_as, overwrite
                )
            except Widened:
                if pipeline and opened:
                    pipeline = of_any_size(pipeline)
                continue
        if name == "csv":
            note_as_ours(dest)
        return Path(dest)
