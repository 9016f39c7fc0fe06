"""Labelled images in HDF5: reading ours and others', and writing ours."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...base import limits
from ...base.errors import data_error
from ...emnist import splits
from ...table.column import Column
from ..csv.columns import label_end
from ..parts import Content, Convention, Description, Options, Part, check_version, image_size, layout_of, square_side
from . import foreign
from .arrays import open_array
from .library import opened
from .output import SAMPLES, new_file, written_as

VERSION = 1
COMPRESSIONS = ("lz4", "bitshuffle-lz4", "zstd", "gzip")
_CHUNK_BYTES = 1 << 18
_LABELS_PER_CHUNK = 1 << 13


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _description(file: h5py.File) -> Description | None:
    if written_as(file) != SAMPLES:
        return None
    version = file.attrs.get("format_version")
    check_version(file.filename, int(version) if isinstance(version, np.integer) else version, VERSION)
    split = _text(file.attrs["split"]) if "split" in file.attrs else None
    if split is not None and split not in splits.SPLITS:
        raise data_error(file.filename, "attribute 'split'", f"is {split!r}, which is no split of EMNIST.")
    classes = [_text(name) for name in file["classes"][()]] if "classes" in list(file) else None
    shape = file["images"].shape[1:]
    return Description(split, classes, (1, *shape) if len(shape) == 2 else shape)


def _with_label_column(path: str, raw: Column, options: Options, convention: Convention) -> Part:
    """A CSV table saved as one array, as a popular notebook recipe does."""
    corners = (raw.take(rows)[:, [0, 1, -2, -1]].astype(np.float64) for rows in raw.slabs())
    end = options.label or label_end(corners) or ("first" if convention.split else None)
    if end not in ("first", "last"):
        raise data_error(path, None, 'the label may be the first column or the last. Pass label="first" or "last".')
    first = end == "first"
    values = np.concatenate([raw.take(rows)[:, 0 if first else -1].copy() for rows in raw.slabs()])
    layout = layout_of(path, (raw.shape[0] - 1,), options, convention, skip=int(first))
    labels = convention.labels(values, lambda row: (path, f"row {row}"))
    return Part(path, raw, layout, labels, convention, notes=[f"label in the {end} column"])


def open_file(path: str, options: Options) -> Part:
    with opened(path) as file:
        described = _description(file)
        convention = Convention.of(path, options, described)
        size = image_size(options, convention)
        if options.label == "none" and options.labels is None:
            options = replace(options, labels="none")
        if described:
            default = "labels" if "labels" in list(file) else "none"
            options = replace(options, images=options.images or "images", labels=options.labels or default)
        images_key, labels_key = foreign.find(file, options.images, options.labels, size)
        raw = open_array(file[images_key], complete=described is not None)
        if not raw.count:
            raise data_error(path, images_key, "has no rows.")
        limits.require(path, images_key, "the number of samples", raw.count, limits.SAMPLES)
        notes = [f"images in {images_key!r}: {file[images_key].dtype} of shape {file[images_key].shape}"]
        width = raw.shape[0] if len(raw.shape) == 1 else 0
        if labels_key is None and width > 2 and (width - 1 == size if size else square_side(width - 1)):
            part = _with_label_column(path, raw, options, convention)
            return replace(part, notes=notes + part.notes)
        layout = layout_of(path, raw.shape, options, convention, channels_last=False if described else None)
        labels, classes = None, described.classes if described else foreign.class_names(file)
        if labels_key is not None:
            values, one_hot = foreign.read_labels(file[labels_key], raw.count, complete=described is not None)
            from_zero = (
                one_hot
                and convention.split
                and file[labels_key].shape[1] == len(splits.SPLITS[convention.split].classes)
            )
            counting = replace(convention, first_label=0) if from_zero else convention
            labels = counting.labels(values, lambda row: (path, f"{labels_key}, row {row}"))
        notes.append(f"labels in {labels_key!r}" if labels_key else "no array of labels")
        return Part(path, raw, layout, labels, convention, classes, notes=notes)


def _filter(compression: str | None) -> dict[str, Any]:
    if compression in (None, "gzip"):
        return {"compression": compression}
    import hdf5plugin

    plugins = {"lz4": hdf5plugin.LZ4, "bitshuffle-lz4": hdf5plugin.Bitshuffle, "zstd": hdf5plugin.Zstd}
    return dict(plugins[str(compression)]())


def write(content: Content, partial: Path, compression: str | None) -> None:
    described = content.description
    shape = described.shape[1:] if described.shape[0] == 1 else described.shape
    rows = min(content.count, max(1, _CHUNK_BYTES // (math.prod(shape) * content.dtype.itemsize)))
    with new_file(partial, SAMPLES, VERSION) as (file, check):
        if described.split:
            file.attrs["split"] = np.bytes_(described.split)
        if described.classes:
            names = np.array([name.encode() for name in described.classes])
            file.create_dataset(
                "classes", data=names.astype(h5py.string_dtype("utf-8", names.itemsize)), fletcher32=True
            )
        images = file.create_dataset(
            "images",
            (content.count, *shape),
            content.dtype,
            chunks=(rows, *shape),
            fletcher32=True,
            **_filter(compression),
        )
        labels = np.empty(content.count, np.int64)
        done = 0
        for block, block_labels in content.blocks:
            images[done : done + len(block)] = block.reshape(-1, *shape)
            labels[done : done + len(block)] = block_labels
            done += len(block)
            check()
        if content.labelled:
            file.create_dataset("labels", data=labels, chunks=(min(done, _LABELS_PER_CHUNK),), fletcher32=True)
