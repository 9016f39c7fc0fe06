"""Write any dataset in another format."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from .base import resources
from .base.errors import check_choice, data_error
from .base.progress import progress_bar
from .base.threads import ordered_map
from .codecs.image import can_encode
from .datasets.images import open_dataset
from .datasets.planning import contents_under, plan_for
from .formats import manifest
from .formats.parts import Content, Description
from .formats.registry import FORMATS, Format
from .storage.atomic import atomic_file, atomic_folder, refuse_existing
from .storage.files import PathLike
from .table.field import IMAGE, LABEL

WRITABLE = tuple(sorted(name for name, each in FORMATS.items() if each.write))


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


def convert(
    source: Any,
    dest: PathLike,
    *,
    format: str | None = None,
    compression: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> Path:
    """Write ``source`` to ``dest``, atomically and in bounded memory. Returns ``dest``.

    Args:
        source: What ``open_dataset`` takes, or a dataset (or a ``Subset`` of one) opened with your own options.
            Samples are written as stored: the dataset's dtype and transforms play no part.
        dest: A file for "csv" and "hdf5", a folder for "files" and "tar".
        format: By default it follows from the suffix of ``dest``.
        compression: For HDF5: "lz4", "bitshuffle-lz4", "zstd" or "gzip".
        encoding: For tar: "npy" (default), "png" or "jpeg" (lossy). For files: "png" (default), "npy" or "csv".
        overwrite: Replace ``dest`` if it exists.
        progress: Show a bar. By default, only on a terminal.
    """
    dest = os.path.expanduser(dest)
    name, writer = _format_for(dest, format)
    variant = _variant(name, writer, compression, encoding)
    refuse_existing(dest, overwrite)
    if not writer.suffixes:
        _refuse_foreign_folder(dest)
    is_path = isinstance(source, str | os.PathLike | list | tuple)
    dataset = open_dataset(source, cache="none") if is_path else source
    plan, contents = plan_for(dataset, ignore_transforms=True), contents_under(dataset)
    if plan is None or contents is None or contents.format == "frames":
        raise TypeError(
            f"convert takes a path, or one of our image datasets or a Subset of one, not {type(source).__name__}."
        )
    images, indices = contents.images, np.arange(plan.table.count)
    if not len(indices):
        raise ValueError("The source has no samples.")
    if not can_encode(images.shape, images.dtype, str(variant)):
        problem = (
            f'has {images.dtype} images of shape {images.shape}, which {variant} cannot hold. Pass encoding="npy".'
        )
        raise data_error(contents.paths[0], None, problem)
    step = max(1, min(4096, (4 << 20) // images.row_bytes))
    slabs = (indices[start : start + step] for start in range(0, len(indices), step))
    with (
        closing(ordered_map(plan.read, slabs, resources.cores())) as read,
        progress_bar(len(indices), "samples", progress, os.path.basename(dest)) as bar,
    ):

        def blocks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for block in read:
                bar.update(len(block[LABEL]))
                yield block[IMAGE], block[LABEL]

        description = Description(contents.split, contents.classes, images.shape)
        write_content(
            Content(len(indices), images.dtype, description, contents.labelled, blocks()),
            dest,
            writer,
            variant,
            overwrite,
        )
    return Path(dest)
