"""``show``: a contact sheet of samples or frames, and for a scan also its sum image and its mean frame."""

import argparse
import os
from typing import Any

import numpy as np
import torch

from ..applying import apply, per_stack
from ..base.tensors import as_tensor
from ..charts import contact_sheet, write_png
from ..datasets.adapters.queries import pipeline_of, schema_of
from ..datasets.files.frames import FrameDataset, scan_hint
from ..datasets.pipeline import Pipeline
from ..storage.atomic import refuse_existing
from ..storage.urls.names import shown
from ..table.field import IMAGE, LABEL, MASK, Field, storable
from .console import say
from .inspect_command import class_name
from .source import open_with_masks

_SIDE = 96  # pixels, at most, that a frame of counts is drawn with on the sheet
_MAX_BYTES = 64 << 20  # of the samples on one sheet


def _counts(frames: np.ndarray) -> np.ndarray:
    """Return the frames with 0 for the values that mark a detector's gaps.

    Those are NaN and infinities, and in integers of more than a byte, the dtype's maximum and all negative values.
    """
    if frames.dtype.kind == "f":
        return np.nan_to_num(frames, posinf=0, neginf=0)
    if frames.itemsize <= 1:
        return frames
    is_valid = (frames > 0) & (frames < np.iinfo(frames.dtype).max)
    return frames * is_valid


def _are_counts(frames: np.ndarray) -> bool:
    """Return whether the frames look like a detector's counts of events, which need a logarithmic scale to be seen.

    Floats do if nearly all are 0, and bytes if all are small. Wider integers do unless many are negative.
    """
    if frames.dtype.kind == "f":
        return bool(np.mean(frames == 0) > 0.9 and not (frames < 0).any())
    if frames.dtype.kind == "i" and np.mean(frames < -2) > 0.01:
        return False
    return bool(frames.itemsize > 1 or frames.max() < 64)


def _visible(frames: np.ndarray, side: int) -> np.ndarray:
    """Return the counts in 0..1 on a logarithmic scale, shrunk to at most ``side`` pixels a side.

    A new pixel is the largest of the pixels that it covers, so that single events stay visible.
    """
    counts = _counts(frames).astype(np.float32)
    factor = -(-max(frames.shape[1:]) // side)
    counts = torch.nn.functional.max_pool2d(torch.from_numpy(counts), (factor, factor), ceil_mode=True).numpy()
    is_lit = counts > 0
    if not is_lit.any():
        return counts
    low, high = np.percentile(counts[is_lit], (0.1, 99.9), method="nearest")
    floor = np.where(is_lit, 0.2, 0.0)  # Even the smallest count stands out from black.
    return np.clip(floor + 0.8 * np.log1p(counts / low) / np.log1p(high / low), 0, 1)


def _add_panel(figure: Any, left: float, bottom: float, title: str, values: np.ndarray, scale: str) -> None:
    """Draw an image with a color bar, in the part of the figure that lies to the right of ``left``."""
    width = 1 - left
    panel = figure.add_axes((left + 0.1 * width, bottom, 0.66 * width, 0.39), title=title)
    panel.locator_params(integer=True, nbins=6)
    figure.colorbar(panel.imshow(values, norm=scale), cax=panel.inset_axes((1.03, 0, 0.04, 1)))


def _add_overview(figure: Any, dataset: FrameDataset) -> None:
    """Draw each frame's sum and the mean frame beside the contact sheet. This reads all frames once."""
    functions = {
        "sums": per_stack(lambda stack: _counts(stack).sum((1, 2), np.float64), numpy=True),
        "mean": per_stack(_counts, reduce="mean", numpy=True),
    }
    results = apply(dataset, functions)
    sums = results["sums"].numpy()
    mean = results["mean"].numpy()

    width, height = figure.get_size_inches()
    figure.set_size_inches(width + 4.5, max(height, 6))
    left = width / (width + 4.5)
    figure.get_layout_engine().set(rect=(0, 0, left, 1))
    _add_panel(figure, left, 0.53, "Sum of each frame, over the scan", sums.reshape(-1, sums.shape[-1]), "linear")

    scale = "linear"
    if mean.min() >= 0 and mean.max() > 30 * np.median(mean) and mean.any():
        scale = "log"
        mean = np.maximum(mean, mean[mean > 0].min())
    _add_panel(figure, left, 0.05, "Mean frame", mean, scale)


def _is_drawable(field: Field | None) -> bool:
    if field is None or field.dtype is None:
        return False
    return len(field.shape) in (2, 3) and not field.dtype.is_complex


def _draw(dataset: Any, pipeline: Pipeline, max_count: int) -> Any:
    """Return a figure of at most ``max_count`` samples, spread evenly over the dataset."""
    schema = schema_of(dataset)
    count = min(max_count, len(dataset), max(1, _MAX_BYTES // schema.images.row_bytes))
    indices = np.linspace(0, len(dataset) - 1, count).round().astype(np.int64)
    values = pipeline.values(indices)
    images = [image.reshape(-1, *image.shape[-2:]) for image in values[IMAGE]]
    title = f"{os.path.basename(schema.paths[0])}: {count} of {len(dataset):,}"
    if MASK in values:
        title += ", with masks"

    is_scan = False
    if isinstance(dataset, FrameDataset) and len(schema.table.fields[IMAGE].shape) == 2:
        is_scan = len(dataset.scan_shape) > 1
        stack = storable(as_tensor(values[IMAGE]))
        if _are_counts(stack):
            side = _SIDE * max(1, 4 // count)
            images = list(torch.from_numpy(_visible(stack, side))[:, None])
            title += ", counts on a log scale"

    if is_scan:
        captions = [", ".join(map(str, np.unravel_index(index, dataset.scan_shape))) for index in indices]
    elif schema.labeled:
        captions = [class_name(schema, label) for label in values[LABEL].tolist()]
    else:
        captions = [f"#{index}" for index in indices]
    figure = contact_sheet(images, captions, title, masks=values.get(MASK, ()))
    if is_scan:
        _add_overview(figure, dataset)
    return figure


def show(args: argparse.Namespace) -> None:
    """Write a contact sheet of the dataset to ``args.out``."""
    refuse_existing(args.out, args.overwrite)
    dataset = open_with_masks(args)
    if scan_hint(dataset):
        say("The array has more than three axes, so it is drawn as a scan, as with --frame-dims 2.")
        dataset = open_with_masks(argparse.Namespace(**vars(args) | {"frame_dims": 2}))
    field = schema_of(dataset).table.fields.get(IMAGE)
    pipeline = pipeline_of(dataset)
    if pipeline is None or not len(dataset) or not _is_drawable(field):
        raise ValueError(
            f"{shown(args.path)} has {len(dataset)} rows of {field or 'other fields'}, which are not images."
        )
    write_png(_draw(dataset, pipeline, args.count), args.out, args.overwrite)
    say(f"Wrote {args.out}")
