"""``inspect`` and ``show``."""

import argparse
import json
import os
import textwrap
from typing import Any

import numpy as np

from ..datasets.frames import FrameDataset
from ..datasets.images import ImageDataset
from ..storage.atomic import refuse_existing
from .charts import contact_sheet, write_png
from .source import open_any


def _name(dataset: ImageDataset, label: int) -> str:
    names = dataset._samples.classes
    return names[label] if names and label >= 0 else str(label)


def _advice(dataset: ImageDataset | FrameDataset) -> list[str]:
    stored, advice = dataset._reader.stored, []
    starts = stored.chunk_starts()
    if starts is not None and stored.count >= 4 * len(starts):
        advice.append(
            f'About {stored.count // len(starts):,} samples share a chunk. Past the cache, use shuffle="blocks".'
        )
    if isinstance(dataset, ImageDataset):
        samples = dataset._samples
        if stored.costly or dataset._format == "csv":
            advice.append("Uncompressed HDF5 opens faster and needs no cache: emnist-io convert PATH data.h5")
        if len(np.unique(samples.labels)) > 1 and (np.diff(samples.labels) >= 0).all():
            advice.append("The samples are sorted by label, so train with shuffle=True.")
        if samples.labelled and (absent := set(range(len(samples.classes or ()))) - set(samples.labels.tolist())):
            advice.append(f"{len(absent)} of the {len(samples.classes or ())} classes have no samples.")
        if not samples.split and "emnist" in dataset._paths[0].lower().rpartition("/")[2]:
            advice.append("If this is EMNIST and `emnist-io show` draws it sideways, pass --split and --transpose.")
    return advice


def _facts(dataset: ImageDataset | FrameDataset) -> dict[str, Any]:
    stored = dataset._reader.stored
    facts = {
        "path": dataset._where().replace("'", ""),
        "format": dataset._format if isinstance(dataset, ImageDataset) else "frames",
        "samples": len(dataset),
        "shape": list(stored.shape),
        "dtype": str(dataset._reader.stored_dtype).removeprefix("torch."),
        "read": stored.method,
    }
    if isinstance(dataset, ImageDataset):
        samples = dataset._samples
        counts = zip(*np.unique(samples.labels, return_counts=True), strict=True) if samples.labelled else ()
        facts |= {"split": samples.split, "transposed": samples.transposed, "detected": samples.notes}
        facts["class_counts"] = {_name(dataset, int(label)): int(count) for label, count in counts}
    return facts | {"advice": _advice(dataset)}


def inspect(args: argparse.Namespace) -> None:
    facts = _facts(open_any(args))
    if args.json:
        print(json.dumps(facts, indent=2))
        return
    facts |= {"shape": " x ".join(map(str, facts["shape"])) or "scalar", "samples": f"{facts['samples']:,}"}
    if "class_counts" in facts:
        facts["class_counts"] = "  ".join(f"{name}:{count}" for name, count in facts["class_counts"].items()) or None
    for name, value in facts.items():
        items = value if isinstance(value, list) else [] if value is None else [str(value)]
        lines = [
            line for item in items for line in textwrap.wrap(item, 104, break_long_words=False, break_on_hyphens=False)
        ]
        for number, line in enumerate(lines):
            print(f"{'' if number else name.replace('_', ' '):<14}{line}")


def show(args: argparse.Namespace) -> None:
    refuse_existing(args.out, args.overwrite)
    dataset = open_any(args)
    stored = dataset._reader.stored
    if len(stored.shape) not in (2, 3) or not len(dataset) or stored.dtype.kind == "c":
        raise ValueError(
            f"{args.path} has {len(dataset)} rows of {stored.dtype} {stored.shape}, which are no pictures."
        )
    count = min(args.count, len(dataset), max(1, (64 << 20) // stored.row_bytes))
    indices = np.linspace(0, len(dataset) - 1, count).round().astype(np.int64)
    captions = [f"#{index}" for index in indices]
    if isinstance(dataset, ImageDataset):
        images, labels = dataset[indices]
        captions = [_name(dataset, label) for label in labels.tolist()] if dataset._samples.labelled else captions
    else:
        images = dataset[indices].reshape(count, -1, *stored.shape[-2:])
    title = f"{os.path.basename(dataset._paths[0])}: {count} of {len(dataset):,}"
    write_png(contact_sheet(images, captions, title), args.out, args.overwrite)
    print(f"Wrote {args.out}")
