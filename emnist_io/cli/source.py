"""Open the dataset that a command's arguments name."""

import argparse
from typing import Any

from ..base.errors import DataError, NotImages
from ..datasets.adapters.queries import schema_of
from ..datasets.files.frames import FrameDataset
from ..datasets.files.images import ImageDataset
from ..datasets.files.open_dataset import open_as_found
from ..formats import tiff
from ..formats.registry import FORMATS, common_format
from ..storage.paths import expand, isfile
from ..storage.urls.names import shown
from ..table.column import Column
from ..table.field import IMAGE, LABEL, MASK
from ..table.layout import Arranged

_OPTIONS = ("split", "transpose", "shape", "pixels", "label", "images", "labels", "masks", "classes", "mode", "exif")


def options_of(args: argparse.Namespace) -> dict[str, Any]:
    """Return the options of ``open_dataset`` that the flags set."""
    options = {name: getattr(args, name) for name in _OPTIONS}
    options["encoding"] = args.text_encoding
    return {name: value for name, value in options.items() if value is not None}


def open_images(args: argparse.Namespace, **overrides: Any) -> ImageDataset:
    """Open the data as images, even with no labels. A command that writes or times the data also checks the schema."""
    options = options_of(args)
    format = common_format(expand(args.path))
    if "label" in options and "label" not in FORMATS[format].arguments and not args.labels:
        raise ValueError(f"--label does not apply to {shown(args.path)}, which is {format}.")
    fields = args.fields
    if not fields:
        fields = [IMAGE, LABEL, MASK] if args.masks else [IMAGE, LABEL]
    return open_as_found(args.path, **{"fields": fields, **options, **overrides})


def _is_one_stack(path: str) -> bool:
    return path.endswith(".npy") or (path.lower().endswith((".tif", ".tiff")) and tiff.is_stack(path))


def open_any(args: argparse.Namespace) -> ImageDataset | FrameDataset:
    """Open the data as labeled images if it has any, and otherwise as frames."""
    paths = expand(args.path)
    is_file = isfile(paths[0])
    is_bare_array = len(paths) == 1 and is_file and not options_of(args) and _is_one_stack(paths[0])
    asks_for_frames = args.key or args.frame_dims is not None or args.scan_shape
    if asks_for_frames or (is_file and (common_format(paths) == "saved" or is_bare_array)):
        fields = args.fields or IMAGE
        return FrameDataset(
            paths, args.key, fields=fields, cache="none", frame_dims=args.frame_dims, scan_shape=args.scan_shape
        )
    if options_of(args) or args.fields or not is_file or common_format(paths) != "hdf5":
        return open_images(args)
    return _open_hdf5(args, paths)


def _open_hdf5(args: argparse.Namespace, paths: list[str]) -> ImageDataset | FrameDataset:
    """Open HDF5 files that no flag describes: as images if something marks them so, and otherwise as frames."""
    images: ImageDataset | None = None
    try:
        images = open_images(args, cache="none")
        schema = schema_of(images)
        if schema.labeled or schema.split or MASK in images.fields or _is_flat(schema.images):
            return images
    except NotImages as error:
        failure = error
    try:
        return FrameDataset(paths, cache="none")
    except DataError:
        if images is None:
            raise failure from None
        return images


def open_with_masks(args: argparse.Namespace) -> ImageDataset | FrameDataset:
    """Open the data as ``open_any`` does, but with its masks, if it has any and no flag chooses the fields."""
    dataset = open_any(args)
    if args.fields or args.masks or isinstance(dataset, FrameDataset) or MASK not in dataset.fields:
        return dataset
    return open_images(args, fields=(IMAGE, LABEL, MASK))


def _is_flat(images: Column) -> bool:
    """Return whether the images are stored as flat rows or in color, and so are better not shown as frames."""
    return isinstance(images, Arranged) and len(images.inner.shape) != 2
