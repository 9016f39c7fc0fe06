"""``inspect`` and ``show``."""

import argparse
import json
import os
import textwrap
from typing import Any

import numpy as np

from ..datasets.planning import contents_of
from ..formats.assembly import Contents
from ..storage.atomic import refuse_existing
from ..table.field import IMAGE
from .charts import contact_sheet, write_png
from .source import open_any


def _name(contents: Contents, label: int) -> str:
    return contents.classes[label] if contents.classes and label >= 0 else str(label)


def _advice(contents: Contents) -> list[str]:
    rows, advice = contents.images, []
    starts = rows.chunk_starts()
    if starts is not None and rows.count >= 4 * len(starts):
        advice.append(
            f'About {rows.count // len(starts):,} samples share a chunk. Past the cache, use shuffle="blocks".'
        )
    if contents.format != "frames":
        if rows.costly or contents.format == "csv":
            advice.append("Uncompressed HDF5 opens faster and needs no cache: emnist-io convert PATH data.h5")
        if len(np.unique(contents.labels)) > 1 and (np.diff(contents.labels) >= 0).all():
            advice.append("The samples are sorted by label, so train with shuffle=True.")
        if contents.labelled and (absent := set(range(len(contents.classes or ()))) - set(contents.labels.tolist())):
            advice.append(f"{len(absent)} of the {len(contents.classes or ())} classes have no samples.")
        if not contents.split and "emnist" in contents.paths[0].lower().rpartition("/")[2]:
            advice.append("If this is EMNIST and `emnist-io show` draws it sideways, pass --split and --transpose.")
    return advice


def _findings(contents: Contents) -> dict[str, Any]:
    rows = contents.images
    findings = {
        "path": contents.where.replace("'", ""),
        "format": contents.format,
        "samples": contents.table.count,
        "shape": list(rows.shape),
        "dtype": str(contents.table.fields[IMAGE].dtype).removeprefix("torch."),
        "read": rows.method,
    }
    if contents.format != "frames":
        counts = zip(*np.unique(contents.labels, return_counts=True), strict=True) if contents.labelled else ()
        findings |= {"split": contents.split, "transposed": contents.transposed, "detected": list(contents.notes)}
        findings["class_counts"] = {_name(contents, int(label)): int(count) for label, count in counts}
    return findings | {"advice": _advice(contents)}


def inspect(args: argparse.Namespace) -> None:
    findings = _findings(contents_of(open_any(args)))
    if args.json:
        print(json.dumps(findings, indent=2))
        return
    findings |= {"shape": " x ".join(map(str, findings["shape"])) or "scalar", "samples": f"{findings['samples']:,}"}
    if "class_counts" in findings:
        findings["class_counts"] = (
            "  ".join(f"{name}:{count}" for name, count in findings["class_counts"].items()) or None
        )
    for name, value in findings.items():
        items = value if isinstance(value, list) else [] if value is None else [str(value)]
        lines = [
            line for item in items for line in textwrap.wrap(item, 104, break_long_words=False, break_on_hyphens=False)
        ]
        for number, line in enumerate(lines):
            print(f"{'' if number else name.replace('_', ' '):<14}{line}")


def show(args: argparse.Namespace) -> None:
    refuse_existing(args.out, args.overwrite)
    dataset = open_any(args)
    contents = contents_of(dataset)
    rows = contents.images
    if len(rows.shape) not in (2, 3) or not len(dataset) or rows.dtype.kind == "c":
        raise ValueError(f"{args.path} has {len(dataset)} rows of {rows.dtype} {rows.shape}, which are no pictures.")
    count = min(args.count, len(dataset), max(1, (64 << 20) // rows.row_bytes))
    indices = np.linspace(0, len(dataset) - 1, count).round().astype(np.int64)
    captions = [f"#{index}" for index in indices]
    if contents.format != "frames":
        images, labels = dataset[indices]
        captions = [_name(contents, label) for label in labels.tolist()] if contents.labelled else captions
    else:
        images = dataset[indices].reshape(count, -1, *rows.shape[-2:])
    title = f"{os.path.basename(contents.paths[0])}: {count} of {len(dataset):,}"
    write_png(contact_sheet(images, captions, title), args.out, args.overwrite)
    print(f"Wrote {args.out}")
