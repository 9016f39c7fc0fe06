"""``convert``."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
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
from ..datasets.files.arguments import Location
from ..datasets.files.images import ImageDataset
from ..datasets.files.open_dataset import open_as_found, raise_questions
from ..datasets.files.unused_fields import with_every_field
from ..datasets.pipeline import Pipeline
from ..formats import arrays
from ..formats.content import Content
from ..formats.overwriting import note_as_ours, refuse_foreign
from ..formats.registry import FORMATS, Format
from ..schema.choices import NoLabels, UnnamedLabels
from ..schema.schema import Schema
from ..storage.atomic import atomic_file, atomic_folder, refuse_existing, refuse_url
from ..storage.paths import PathLike
from ..table.field import IMAGE, KEY, LABEL
from .any_dataset import SampleReader, Widened
from .content import as_stored, encoding_to_copy, of_any_size, our_content
from .losses import FIELDS_HINT, Whole, check_in_place, check_resize, check_whole
from .rewriting import rewritten

_WRITING_OPTIONS = ("fields", "format", "compression", "encoding", "resize", "overwrite", "progress")


def _format_by_suffix(dest: str) -> str | None:
    for name, format in FORMATS.items():
        if format.suffixes and dest.lower().endswith(format.suffixes):
            return name
    return "tar" if dest.lower().endswith(".tar") else None


def _format_name(dest: str, requested: str | None) -> str:
    name = requested or _format_by_suffix(dest)
    if name is None:
        raise ValueError(
            f"{dest}: the name does not say which format to write. Pass format= (--format): {', '.join(WRITABLE)}."
        )
    check_choice("format", name, WRITABLE)
    return name


def _variant(name: str, compression: str | None, encoding: str | None) -> str | None:
    """Return the compression or encoding for the writer of the format ``name``, which takes at most one of the two."""
    format = FORMATS[name]
    for option, value, choices in (
        ("compression", compression, format.compressions),
        ("encoding", encoding, format.encodings),
    ):
        if value is None:
            continue
        if not choices:
            hint = " To gzip CSV, end the name with .csv.gz." if name == "csv" else ""
            raise ValueError(f"The {name} format takes no {option}.{hint}")
        check_choice(option, value, choices)
    return compression or encoding or next(iter(format.encodings), None)


def write_content(content: Content, dest: str, format: Format, variant: str | None, overwrite: bool) -> None:
    """Write ``content`` to ``dest``, a file or a folder that appears only when it is complete."""
    assert format.write is not None
    atomic_output = atomic_file if format.suffixes else atomic_folder
    with atomic_output(dest, overwrite) as partial:
        format.write(content, partial, dest, variant)


def _needs_opening(source: Any) -> bool:
    """Return whether ``source`` is a path, several paths or an array. Any other list is a dataset itself."""
    if isinstance(source, list | tuple):
        return all(isinstance(item, str | os.PathLike) for item in source)
    return isinstance(source, str | os.PathLike | np.ndarray) or arrays.is_array(source)


def _check_fits(content: Content, format: str, variant: str | None, where: str) -> None:
    """Refuse content that the format, or its encoding ``variant``, cannot hold."""
    extra_fields = [name for name in content.fields if name not in (IMAGE, LABEL)]
    images = content.fields.get(IMAGE)
    if not FORMATS[format].holds_fields and (extra_fields or images is None):
        problem = "needs images"
        if extra_fields:
            names = ["the files' names" if name == KEY else repr(name) for name in extra_fields]
            problem = f"cannot hold {', '.join(names)}"
        remedy = f'Write "hdf5" or "tar", which hold any field, or {FIELDS_HINT}.'
        raise ValueError(f"The {format} format {problem}. {remedy}")
    if not images:
        return
    if not images.stacks and "csv" in (format, variant):
        raise ValueError('CSV cannot hold images of several sizes. Write shards instead: format="tar".')
    if not can_encode(images.shape[0] or 1, content.dtype(), str(variant)):
        problem = f"has {content.dtype()} images of shape {images.shape}"
        raise data_error(where, None, f'{problem}, which {variant} cannot hold. Pass encoding="npy".')


def _with_progress(blocks: Iterator[dict[str, np.ndarray]], bar: Any) -> Iterator[dict[str, np.ndarray]]:
    for block in blocks:
        bar.update(len(next(iter(block.values()))))
        yield block


def _opened(source: Any, fields: Fields | None, options: dict[str, Any]) -> Any:
    """Return the source as a dataset, which is wrapped in ``Whole`` if all its fields are to be written."""
    if not _needs_opening(source):
        if options or fields is not None:
            name = next(iter(options), "fields")
            raise TypeError(f"{name}= is for a path. A dataset is written as it was opened.")
        return source
    options["encoding"] = options.pop("text_encoding", None)
    dataset = open_as_found(source, **{"cache": "none", "fields": fields or (IMAGE, LABEL), **options})
    return checked_source(dataset, is_chosen=bool(fields))


def checked_source(dataset: ImageDataset, is_chosen: bool) -> Any:
    """Return an opened dataset as a source for ``convert``, or raise the open questions that matter for writing it.

    ``is_chosen`` says that the user chose the fields. Otherwise all are written, so a dataset with named samples loses
    nothing that could be the labels.
    """
    keeps_all = schema_of(dataset).has_names and not is_chosen

    def matters(question: DataError) -> bool:
        if isinstance(question, UnnamedLabels):
            return not keeps_all
        return not isinstance(question, NoLabels)

    raise_questions(dataset, matters)
    return dataset if is_chosen else Whole(dataset)


def _check_map_style(dataset: Any, source: Any) -> None:
    if isinstance(dataset, IterableDataset) or not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")):
        raise TypeError(f"convert takes a path, an array or a map-style dataset, not {type(source).__name__}.")
    if not len(dataset):
        raise ValueError("The source has no samples.")


@dataclass(frozen=True)
class _Output:
    """Where and how ``convert`` writes. The attributes are its checked arguments."""

    dest: str
    format: str
    variant: str | None  # the compression or the encoding, with the format's default filled in
    encoding: str | None  # only if the user chose it
    resize: int | None
    overwrite: bool
    progress: bool | None


def _write(source: Content, content: Content, variant: str | None, output: _Output) -> None:
    """Write ``content``, which is ``source`` or is made from it, and stop the threads of both."""
    bar = progress_bar(content.count, "samples", output.progress, os.path.basename(output.dest))
    with closing(source.blocks), closing(content.blocks), bar as shown:  # type: ignore[type-var]
        counted = replace(content, blocks=_with_progress(content.blocks, shown))
        write_content(counted, output.dest, FORMATS[output.format], variant, output.overwrite)


def _write_samples(reader: SampleReader, output: _Output) -> None:
    """Write a dataset that is read per sample. Raises ``Widened`` if a sample does not fit the fields."""
    source = reader.content()
    content = source
    if output.resize:
        content = rewritten(source, output.resize, output.encoding)
    _check_fits(content, output.format, output.variant, output.dest)
    _write(source, content, output.variant, output)


def _write_pipeline(pipeline: Pipeline, schemas: list[Schema], is_whole: bool, output: _Output) -> None:
    """Write one of our datasets. Raises ``Widened`` if an image does not have the size of its field."""
    variant = output.variant
    copied_encoding = encoding_to_copy(pipeline, output.format, output.encoding)
    copies = copied_encoding is not None
    if copies and FORMATS[output.format].encodings:
        variant = copied_encoding
    elif copies:
        pipeline = of_any_size(pipeline)  # HDF5 keeps encoded images as it keeps any of several sizes.

    source = our_content(pipeline, schemas, copies)
    content = source
    if copies or output.resize:
        content = rewritten(source, output.resize, output.encoding)

    keeps_encodings = copies and not output.encoding
    _check_fits(content, output.format, None if keeps_encodings else variant, schemas[0].paths[0])
    if is_whole:
        may_be_rotated = not copies and (output.format == "csv" or bool(output.encoding))
        check_whole(content, pipeline, output.format, may_be_rotated)
    _write(source, content, variant, output)


def _write_dataset(dataset: Any, is_whole: bool, output: _Output) -> None:
    """Write any map-style dataset. Writing starts again whenever a sample shows that the fields must be wider."""
    pipeline = pipeline_of(dataset, ignore_transforms=True)
    schemas = opened_in(dataset, subclasses=False)
    if schemas and pipeline is None:
        raise ValueError(
            "The parts of this ConcatDataset differ in their fields, dtypes or shapes, so none is written."
        )
    drops_exif = output.encoding in ("npy", "csv") and bool(pipeline and pipeline.table.encoded_images)
    check_in_place(dataset, output.dest, changes_images=bool(output.resize) or output.encoding == "jpeg" or drops_exif)

    if pipeline is None or not schemas:
        reader = SampleReader(dataset)
        while True:
            with suppress(Widened):  # The reader has widened its fields.
                return _write_samples(reader, output)

    pipeline = as_stored(pipeline)
    if output.resize and IMAGE in pipeline.fields:
        check_resize(pipeline)
    while True:
        try:
            return _write_pipeline(pipeline, schemas, is_whole, output)
        except Widened:
            pipeline = of_any_size(pipeline)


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
            its classes' and its files' names and its images' orientation, or else refused. From one of our datasets,
            the chosen fields are written as they are stored, without its dtype and transforms. From any other dataset,
            each ``source[i]`` is written, so leave its random transforms off.
        dest: A file for the formats "csv" and "hdf5", and a folder for "files" and "tar".
        fields: For a path: write only these, as ``open_dataset`` names them.
        format: "hdf5", "tar", "files" or "csv". By default it follows from the suffix of ``dest``. Only "hdf5" and
            "tar" hold more than images and labels.
        compression: For HDF5: "lz4", "bitshuffle-lz4", "zstd" or "gzip". The default is none.
        encoding: For tar: "npy" (the default), "png" or the lossy "jpeg". For files: "png" (the default), "jpeg", "npy"
            or "csv". Images that already have this encoding are copied without being decoded. By default, encoded
            images of several sizes are copied too, also into HDF5.
        resize: Shrink each image, and its mask, so that its shorter side has at most this many pixels. A field that
            lies on the image, such as boxes, is then an error.
        overwrite: Replace ``dest``, if we wrote all of it. If it is the source too, nothing of it may be lost.
        progress: Show a progress bar. By default there is one only on a terminal.
        text_encoding: For a path: what ``open_dataset`` calls ``encoding``.
    """
    given = given_keywords(convert, locals())
    reading_options = {name: value for name, value in given.items() if name not in _WRITING_OPTIONS}
    if resize is not None and (not isinstance(resize, int | np.integer) or isinstance(resize, bool) or resize < 1):
        raise ValueError(f"resize must be the shorter side in pixels, a whole number, not {resize!r}.")
    refuse_url(dest)
    dest = os.path.expanduser(dest)
    format = _format_name(dest, format)
    variant = _variant(format, compression, encoding)
    refuse_existing(dest, overwrite)
    refuse_foreign(dest)

    dataset = _opened(source, fields, reading_options)
    is_whole = isinstance(dataset, Whole)
    if is_whole:
        dataset = with_every_field(dataset.dataset)
    _check_map_style(dataset, source)

    _write_dataset(dataset, is_whole, _Output(dest, format, variant, encoding, resize, overwrite, progress))
    if format == "csv":
        note_as_ours(dest)
    return Path(dest)
