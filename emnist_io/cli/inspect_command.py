"""``inspect``: what a dataset holds, how it was recognized, and advice on loading it."""

import argparse
import json
import math
import textwrap
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..base.errors import DataError, printable
from ..charts import shortened
from ..codecs import CodecError
from ..codecs.image_decoder import orientation
from ..datasets.adapters.queries import schema_of
from ..datasets.base import PipelineDataset
from ..datasets.files.frames import FrameDataset, scan_hint
from ..datasets.files.open_dataset import open_questions
from ..datasets.files.unused_fields import unused_fields
from ..formats.registry import common_format
from ..schema.options import Options
from ..schema.schema import Schema
from ..schema.sources import read_parts
from ..storage.paths import expand
from ..table.column import Column
from ..table.field import IMAGE, LABEL, ROLES, Field, field_name, in_words
from .console import say
from .source import open_any

_SURVEYED = 500  # encoded images whose headers `inspect` reads


def class_name(schema: Schema, label: int) -> str:
    """Return the name of a label's class, or the label as text if it has none."""
    if schema.classes and label >= 0:
        return schema.classes[label]
    return str(label)


def _storage_advice(schema: Schema) -> list[str]:
    advice = []
    column = schema.table.lead
    chunk_starts = column.chunk_starts()
    if chunk_starts is not None and column.count >= 4 * len(chunk_starts):
        per_chunk = column.count // len(chunk_starts)
        advice.append(f'About {per_chunk:,} samples share a chunk. Past the cache, use shuffle="blocks".')
    if schema.table.encoded_images is not None and not schema.table.fields[IMAGE].stacks:
        advice.append("Batches need a transform that ends in one size. To shrink the images once: convert --resize N")
    elif schema.format != "frames" and IMAGE in schema.table.fields and (column.costly or schema.format == "csv"):
        advice.append("Uncompressed HDF5 opens faster and needs no cache: emnist-io convert PATH data.h5")
    return advice


def _label_advice(schema: Schema) -> list[str]:
    if schema.format == "frames" or LABEL not in schema.table.fields:
        return []
    advice = []
    if len(np.unique(schema.labels)) > 1 and (np.diff(schema.labels) >= 0).all():
        advice.append("The samples are sorted by label, so train with shuffle=True.")
    if schema.labeled:
        class_count = len(schema.classes or ())
        absent = set(range(class_count)) - set(schema.labels.tolist())
        if absent:
            advice.append(f"{len(absent)} of the {class_count} classes have no samples.")
    file_name = schema.paths[0].rpartition("/")[2]
    if not schema.split and "emnist" in file_name.lower():
        advice.append("If this is EMNIST and `emnist-io show` draws it sideways, pass --split and --transpose.")
    return advice


def _advice(dataset: PipelineDataset) -> list[str]:
    advice = []
    if hint := scan_hint(dataset):
        advice.append(hint)
    for question in open_questions(dataset):
        without_path = str(question).partition(": ")[2]
        advice.append(f"To train on it, open_dataset needs more: {without_path}")
    schema = schema_of(dataset)
    return advice + _storage_advice(schema) + _label_advice(schema)


def _survey(images: Column) -> dict[str, Any]:
    """Return the sizes, modes and oddities in the headers of some encoded images, spread evenly over the dataset."""
    rows = np.unique(np.linspace(0, images.count - 1, min(_SURVEYED, images.count)).astype(np.int64))
    headers = []
    rotated = 0
    need_a_mode = 0
    for row in rows:
        with suppress(DataError, CodecError):
            (image,) = images.take(np.array([row]))
            if orientation(image.data.data) != 1:
                rotated += 1
            if image.source.decoder.refuses(image.header.channels, image.header.dtype):
                need_a_mode += 1
            headers.append(image.header)
    sizes = sorted({(header.height, header.width) for header in headers}, key=math.prod)
    return {
        "sampled": len(rows),
        "sizes": len(sizes),
        "smallest": sizes[0] if sizes else None,
        "largest": sizes[-1] if sizes else None,
        "modes": dict(Counter(f"{header.mode} {header.encoding}" for header in headers).most_common()),
        "exif_rotated": rotated,
        "need_a_mode": need_a_mode,
        "damaged_headers": len(rows) - len(headers),
    }


def _survey_lines(survey: dict[str, Any], count: int) -> list[str]:
    smallest = " x ".join(map(str, survey["smallest"] or ()))
    largest = " x ".join(map(str, survey["largest"] or ()))
    noun = "size" if survey["sizes"] == 1 else "sizes"
    sizes = f"{survey['sizes']} {noun}, {smallest}"
    if largest != smallest:
        sizes += f" to {largest}"
    lines = [
        f"sampled {survey['sampled']:,} of {count:,}: {sizes}",
        ", ".join(f"{number} {mode}" for mode, number in survey["modes"].items()),
    ]
    if survey["sizes"] > 1:
        lines.append("batches of these need a transform that ends in one size")
    if survey["need_a_mode"]:
        lines.append(f"{survey['need_a_mode']} with other colors or depth, which only mode= (--mode) converts")
    if survey["exif_rotated"]:
        lines.append(f"{survey['exif_rotated']} with an EXIF orientation, which only exif=True (--exif) applies")
    if survey["damaged_headers"]:
        lines.append(f"{survey['damaged_headers']} with a corrupt header")
    return lines


def _image_findings(dataset: PipelineDataset, images: Field) -> dict[str, Any]:
    schema = schema_of(dataset)
    as_stored = replace(images, dtype=schema.stored or images.dtype)
    findings: dict[str, Any] = {"shape": list(images.shape), "dtype": _dtype(as_stored)}
    if schema.format != "frames":
        findings["scale"] = "pixels, divided by 255" if images.dtype == torch.uint8 else "kept as stored"
    elif isinstance(dataset, FrameDataset) and len(dataset.scan_shape) > 1:
        findings["scan_shape"] = list(dataset.scan_shape)
    findings["read"] = schema.images.method
    return findings


def _class_counts(schema: Schema) -> dict[str, int]:
    if not schema.labeled:
        return {}
    labels, counts = np.unique(schema.labels, return_counts=True)
    return {class_name(schema, int(label)): int(count) for label, count in zip(labels, counts, strict=True)}


def _findings(dataset: PipelineDataset) -> dict[str, Any]:
    """Return the report that ``--json`` prints."""
    schema = schema_of(dataset)
    path, *other_paths = schema.paths
    if other_paths:
        path += f" and {len(other_paths)} more"
    findings: dict[str, Any] = {"path": path, "format": schema.format, "samples": len(dataset)}
    if images := schema.table.fields.get(IMAGE):
        findings |= _image_findings(dataset, images)
    if schema.table.encoded_images is not None:
        findings["pictures"] = _survey(schema.table.encoded_images)
    if schema.format != "frames":
        findings["split"] = schema.split
        findings["transposed"] = schema.transposed
        findings["detected"] = list(schema.notes)
        findings["class_counts"] = _class_counts(schema)
    findings["fields"] = {
        name: {"dtype": _dtype(field), "shape": list(field.shape), "kind": field.kind}
        for name, field in dataset.fields.items()
    }
    findings["unused_fields"] = unused_fields(dataset)
    findings["advice"] = _advice(dataset)
    return findings


def _dtype(field: Field) -> str | None:
    if field.dtype is None:
        return None
    return str(field.dtype).removeprefix("torch.")


def _field_lines(dataset: PipelineDataset, unused: list[str]) -> list[str]:
    schema = schema_of(dataset)
    remarks = {field_name(stored_name): f"read as {role}" for role, stored_name in schema.bound.items()}
    unread_roles = set(ROLES) - schema.table.fields.keys()
    for name in (*unused, *unread_roles):
        remarks[name] = "unused"
    if LABEL in schema.table.fields and not schema.labeled:
        remarks[LABEL] = "none found"
    lines = []
    for name, field in dataset.fields.items():
        line = f"{name}: {field}"
        if name in remarks:
            line += f" ({remarks[name]})"
        lines.append(line)
    return lines


def _fields_without_roles(path: str) -> list[str]:
    """Return a line for each of the data's own fields, for data that does not open as images and labels."""
    try:
        paths = expand(path)
        (part, *_) = read_parts(paths, common_format(paths), Options(fields=()))
        return [f"{name}: {field}" for name, field in part.fields.on_offer(None).items()]
    except DataError:
        return []


def _as_text(findings: dict[str, Any], dataset: PipelineDataset) -> dict[str, Any]:
    """Return the findings with each value in words, or as a list of lines."""
    text = dict(findings)
    text["samples"] = f"{findings['samples']:,}"
    text["fields"] = _field_lines(dataset, text.pop("unused_fields"))
    if "pictures" in findings:
        text["pictures"] = _survey_lines(findings["pictures"], len(dataset))
    if "shape" in findings:
        text["shape"] = in_words(findings["shape"]) or "scalar"
    if "scan_shape" in findings:
        text["scan_shape"] = in_words(findings["scan_shape"])
    if "class_counts" in findings:
        counts = findings["class_counts"].items()
        text["class_counts"] = "  ".join(f"{shortened(name, 60)}:{count}" for name, count in counts) or None
    return text


def _print_finding(name: str, value: Any) -> None:
    if value is None:
        return
    items = value if isinstance(value, list) else [str(value)]
    heading = name.replace("_", " ")
    for item in items:
        for line in textwrap.wrap(printable(item), 104, break_long_words=False, break_on_hyphens=False):
            say(f"{heading:<14}{line}")
            heading = ""


def inspect(args: argparse.Namespace) -> None:
    """Print what the dataset holds, as text or as JSON."""
    try:
        dataset = open_any(args)
    except DataError:
        if not args.json:
            lines = _fields_without_roles(args.path)
            if lines:
                say("It does not open as asked. For --fields it has:", *(f"  {line}" for line in lines))
        raise
    findings = _findings(dataset)
    if args.json:
        print(json.dumps(findings, indent=2))
        return
    for name, value in _as_text(findings, dataset).items():
        _print_finding(name, value)
