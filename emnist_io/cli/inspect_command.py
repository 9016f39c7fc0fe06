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

_SURVEYED = 500  # pictures whose headers `inspect` reads


def class_name(schema: Schema, label: int) -> str:
    return schema.classes[label] if schema.classes and label >= 0 else str(label)


def _advice(schema: Schema) -> list[str]:
    rows, advice = schema.table.lead, []
    starts = rows.chunk_starts()
    if starts is not None and rows.count >= 4 * len(starts):
        advice.append(
            f'About {rows.count // len(starts):,} samples share a chunk. Past the cache, use shuffle="blocks".'
        )
    if schema.table.encoded_images is not None and not schema.table.fields[IMAGE].stacks:
        advice.append("Batches need a transform that ends in one size. To shrink the images once: convert --resize N")
    elif schema.format != "frames" and IMAGE in schema.table.fields and (rows.costly or schema.format == "csv"):
        advice.append("Uncompressed HDF5 opens faster and needs no cache: emnist-io convert PATH data.h5")
    if schema.format != "frames" and LABEL in schema.table.fields:
        if len(np.unique(schema.labels)) > 1 and (np.diff(schema.labels) >= 0).all():
            advice.append("The samples are sorted by label, so train with shuffle=True.")
        if schema.labelled and (absent := set(range(len(schema.classes or ()))) - set(schema.labels.tolist())):
            advice.append(f"{len(absent)} of the {len(schema.classes or ())} classes have no samples.")
        if not schema.split and "emnist" in schema.paths[0].lower().rpartition("/")[2]:
            advice.append("If this is EMNIST and `emnist-io show` draws it sideways, pass --split and --transpose.")
    return advice


def _survey(pictures: Column) -> dict[str, Any]:
    """The sizes, modes and oddities in the headers of some pictures, which are spread evenly over the dataset."""
    rows = np.unique(np.linspace(0, pictures.count - 1, min(_SURVEYED, pictures.count)).astype(np.int64))
    headers, turned, unfitting = [], 0, 0
    for row in rows:
        with suppress(DataError, CodecError):
            (picture,) = pictures.take(np.array([row]))
            turned += orientation(picture.data.data) != 1
            unfitting += picture.source.decoder.refuses(picture.header.channels, picture.header.dtype)
            headers.append(picture.header)
    sizes = sorted({(header.height, header.width) for header in headers}, key=math.prod)
    return {
        "sampled": len(rows),
        "sizes": len(sizes),
        "smallest": sizes[0] if sizes else None,
        "largest": sizes[-1] if sizes else None,
        "modes": dict(Counter(f"{header.mode} {header.encoding}" for header in headers).most_common()),
        "exif_rotated": turned,
        "need_a_mode": unfitting,
        "damaged_headers": len(rows) - len(headers),
    }


def _survey_lines(survey: dict[str, Any], count: int) -> list[str]:
    ends = dict.fromkeys(" x ".join(map(str, survey[end] or ())) for end in ("smallest", "largest"))
    sizes = f"{survey['sizes']} size{'s' * (survey['sizes'] != 1)}, {' to '.join(ends)}"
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
    return lines + [f"{survey['damaged_headers']} with a corrupt header"] * bool(survey["damaged_headers"])


def _findings(dataset: PipelineDataset) -> dict[str, Any]:
    schema = schema_of(dataset)
    first, *others = schema.paths
    findings: dict[str, Any] = {
        "path": f"{first} and {len(others)} more" if others else first,
        "format": schema.format,
        "samples": len(dataset),
    }
    if images := schema.table.fields.get(IMAGE):
        findings |= {
            "shape": list(images.shape),
            "dtype": _dtype(replace(images, dtype=schema.stored or images.dtype)),
        }
        if schema.format != "frames":
            findings["scale"] = "pixels, divided by 255" if images.dtype == torch.uint8 else "kept as stored"
        elif isinstance(dataset, FrameDataset) and len(dataset.scan_shape) > 1:
            findings["scan_shape"] = list(dataset.scan_shape)
        findings["read"] = schema.images.method
    if schema.table.encoded_images is not None:
        findings["pictures"] = _survey(schema.table.encoded_images)
    if schema.format != "frames":
        counts = zip(*np.unique(schema.labels, return_counts=True), strict=True) if schema.labelled else ()
        findings |= {"split": schema.split, "transposed": schema.transposed, "detected": list(schema.notes)}
        findings["class_counts"] = {class_name(schema, int(label)): int(count) for label, count in counts}
    fields = {name: {"dtype": _dtype(x), "shape": list(x.shape), "kind": x.kind} for name, x in dataset.fields.items()}
    questions = [
        f"To train on it, open_dataset needs more: {str(each).partition(': ')[2]}" for each in open_questions(dataset)
    ]
    advice = [*filter(None, [scan_hint(dataset)]), *questions, *_advice(schema)]
    return findings | {"fields": fields, "unused_fields": unused_fields(dataset), "advice": advice}


def _dtype(field: Field) -> str | None:
    return None if field.dtype is None else str(field.dtype).removeprefix("torch.")


def _field_lines(dataset: PipelineDataset, unused: list[str]) -> list[str]:
    sources = {field_name(own): f"read as {role}" for role, own in schema_of(dataset).bound.items()}
    remarks = sources | dict.fromkeys([*unused, *{*ROLES} - schema_of(dataset).table.fields.keys()], "unused")
    if LABEL in schema_of(dataset).table.fields and not schema_of(dataset).labelled:
        remarks[LABEL] = "none found"
    return [
        f"{name}: {field}" + (f" ({remarks[name]})" if name in remarks else "")
        for name, field in dataset.fields.items()
    ]


def _fields_without_roles(path: str) -> list[str]:
    """A line for each of the data's own fields, for data that does not open as images and labels."""
    try:
        paths = expand(path)
        (part, *_) = read_parts(paths, common_format(paths), Options(fields=()))
        return [f"{name}: {field}" for name, field in part.fields.on_offer(None).items()]
    except DataError:
        return []


def inspect(args: argparse.Namespace) -> None:
    try:
        dataset = open_any(args)
    except DataError:
        if not args.json and (lines := _fields_without_roles(args.path)):
            say("It does not open as asked. For --fields it has:", *(f"  {line}" for line in lines))
        raise
    findings = _findings(dataset)
    if args.json:
        print(json.dumps(findings, indent=2))
        return
    if "pictures" in findings:
        findings["pictures"] = _survey_lines(findings["pictures"], len(dataset))
    findings |= {"samples": f"{findings['samples']:,}", "fields": _field_lines(dataset, findings.pop("unused_fields"))}
    if "shape" in findings:
        findings["shape"] = in_words(findings["shape"]) or "scalar"
    if "scan_shape" in findings:
        findings["scan_shape"] = in_words(findings["scan_shape"])
    if "class_counts" in findings:
        counts = findings["class_counts"].items()
        findings["class_counts"] = "  ".join(f"{shortened(name, 60)}:{count}" for name, count in counts) or None
    for name, value in findings.items():
        items = value if isinstance(value, list) else [] if value is None else [str(value)]
        lines = [
            line
            for item in items
            for line in textwrap.wrap(printable(item), 104, break_long_words=False, break_on_hyphens=False)
        ]
        for number, line in enumerate(lines):
            say(f"{'' if number else name.replace('_', ' '):<14}{line}")
