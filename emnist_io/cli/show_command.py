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
from ..storage.atomic import refuse_existing
from ..storage.urls.names import shown
from ..table.field import IMAGE, LABEL, MASK, storable
from .console import say
from .inspect_command import class_name
from .source import open_with_masks

_SIDE = 96  # pixels, at most, that a frame of counts is drawn with on the sheet


def _counts(frames: np.ndarray) -> np.ndarray:
    """The frames with 0 for the values that mark a detector's gaps.

    Those are NaN and infinities, and in integers of more than a byte, the dtype's maximum and all negative values.
    """
    if frames.dtype.kind == "f":
        return np.nan_to_num(frames, posinf=0, neginf=0)
    return frames * ((frames > 0) & (frames < np.iinfo(frames.dtype).max)) if frames.itemsize > 1 else frames


def _are_counts(frames: np.ndarray) -> bool:
    """Whether the frames look like a detector's counts of events, which need a logarithmic scale to be seen.

    Floats do if nearly all are 0, and bytes if all are small. Wider integers do unless many are negative.
    """
    if frames.dtype.kind == "f":
        return bool(np.mean(frames == 0) > 0.9 and not (frames < 0).any())
    if frames.dtype.kind == "i" and np.mean(frames < -2) > 0.01:
        return False
    return bool(frames.itemsize > 1 or frames.max() < 64)


def _visible(frames: np.ndarray, side: int) -> np.ndarray:
    """The counts in 0..1 on a logarithmic scale, shrunk to at most ``side`` pixels a side.

    A new pixel is the largest of the pixels that it covers, so that single events stay visible.
    """
    counts, step = _counts(frames).astype(np.float32), -(-max(frames.shape[1:]) // side)
    counts = torch.nn.functional.max_pool2d(torch.from_numpy(counts), (step, step), ceil_mode=True).numpy()
    if not len(lit := counts[counts > 0]):
        return counts
    least, most = np.percentile(lit, (0.1, 99.9), method="nearest")
    return np.clip(0.2 * (counts > 0) + 0.8 * np.log1p(counts / least) / np.log1p(most / least), 0, 1)


def _add_overview(figure: Any, dataset: FrameDataset) -> None:
    """Draws each frame's sum and the mean frame beside the contact sheet. This reads all frames once."""
    summing = per_stack(lambda stack: _counts(stack).sum((1, 2), np.float64), numpy=True)
    found = apply(dataset, {"sums": summing, "mean": per_stack(_counts, reduce="mean", numpy=True)})
    sums, mean = found["sums"].numpy(), found["mean"].numpy()
    width, height = figure.get_size_inches()
    figure.set_size_inches(width + 4.5, max(height, 6))
    figure.get_layout_engine().set(rect=(0, 0, left := width / (width + 4.5), 1))
    is_wide = mean.min() >= 0 and mean.max() > 30 * np.median(mean) and mean.any()
    panels = {
        "Sum of each frame, over the scan": (sums.reshape(-1, sums.shape[-1]), "linear"),
        "Mean frame": (np.maximum(mean, mean[mean > 0].min()), "log") if is_wide else (mean, "linear"),
    }
    for bottom, (title, (values, scale)) in zip((0.53, 0.05), panels.items(), strict=True):
        panel = figure.add_axes((left + 0.1 * (1 - left), bottom, 0.66 * (1 - left), 0.39), title=title)
        panel.locator_params(integer=True, nbins=6)
        figure.colorbar(panel.imshow(values, norm=scale), cax=panel.inset_axes((1.03, 0, 0.04, 1)))


def show(args: argparse.Namespace) -> None:
    refuse_existing(args.out, args.overwrite)
    dataset = open_with_masks(args)
    if scan_hint(dataset):
        say("The array has more than three axes, so it is drawn as a scan, as with --frame-dims 2.")
        dataset = open_with_masks(argparse.Namespace(**vars(args) | {"frame_dims": 2}))
    schema, pipeline = schema_of(dataset), pipeline_of(dataset)
    field = schema.table.fields.get(IMAGE)
    if (
        not (pipeline and field and field.dtype and len(dataset))
        or len(field.shape) not in (2, 3)
        or field.dtype.is_complex
    ):
        raise ValueError(
            f"{shown(args.path)} has {len(dataset)} rows of {field or 'other fields'}, which are no pictures."
        )
    count = min(args.count, len(dataset), max(1, (64 << 20) // schema.images.row_bytes))
    indices = np.linspace(0, len(dataset) - 1, count).round().astype(np.int64)
    values = pipeline.values(indices)
    captions = (
        [class_name(schema, x) for x in values[LABEL].tolist()] if schema.labelled else [f"#{x}" for x in indices]
    )
    images = [image.reshape(-1, *image.shape[-2:]) for image in values[IMAGE]]
    title = f"{os.path.basename(schema.paths[0])}: {count} of {len(dataset):,}" + ", with masks" * (MASK in values)
    frames = dataset if isinstance(dataset, FrameDataset) and len(field.shape) == 2 else None
    if frames is not None and _are_counts(stack := storable(as_tensor(values[IMAGE]))):
        images = list(torch.from_numpy(_visible(stack, _SIDE * max(1, 4 // count)))[:, None])
        title += ", counts on a log scale"
    scan = frames if frames is not None and len(frames.scan_shape) > 1 else None
    if scan is not None:
        captions = [", ".join(map(str, np.unravel_index(index, scan.scan_shape))) for index in indices]
    figure = contact_sheet(images, captions, title, masks=values.get(MASK, ()))
    if scan is not None:
        _add_overview(figure, scan)
    write_png(figure, args.out, args.overwrite)
    say(f"Wrote {args.out}")
