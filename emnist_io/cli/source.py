"""Opens the dataset that a command's arguments name."""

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
    options = {name: getattr(args, name) for name in _OPTIONS}
    options["encoding"] = args.text_encoding
    return {name: value for name, value in options.items() if value is not None}


def open_images(args: argparse.Namespace, **more: Any) -> ImageDataset:
    """It does without labels where there are none. A command that writes or times the data also checks the schema."""
    options, name = options_of(args), common_format(expand(args.path))
    if "label" in options and "label" not in FORMATS[name].arguments and not args.labels:
        raise ValueError(f"--label does not apply to {shown(args.path)}, which is {name}.")
    fields = args.fields or [IMAGE, LABEL, *[MASK] * bool(args.masks)]
    return open_as_found(args.path, **{"fields": fields, **options, **more})


def _is_one_stack(path: str) -> bool:
    return path.endswith(".npy") or (path.lower().endswith((".tif", ".tiff")) and tiff.is_stack(path))


def open_any(args: argparse.Namespace) -> ImageDataset | FrameDataset:
    """Opens the data as labelled images if it has any, and otherwise as frames."""
    paths = expand(args.path)
    is_file = isfile(paths[0])
    is_bare_array = len(paths) == 1 and is_file and not options_of(args) and _is_one_stack(paths[0])
    scan = {"frame_dims": args.frame_dims, "scan_shape": args.scan_shape}
    if (
        args.key
        or args.frame_dims is not None
        or args.scan_shape
        or (is_file and (common_format(paths) == "saved" or is_bare_array))
    ):
        return FrameDataset(paths, args.key, fields=args.fields or IMAGE, cache="none", **scan)
    if options_of(args) or args.fields or not is_file or common_format(paths) != "hdf5":
        return open_images(args)
    images: ImageDataset | None = None
    try:
        images = open_images(args, cache="none")
        schema = schema_of(images)
        if schema.labelled or schema.split or MASK in images.fields or _is_flat(schema.images):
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
    """As ``open_any``, but also with the masks, if the data has any and no flag chooses the fields."""
    dataset = open_any(args)
    if args.fields or args.masks or isinstance(dataset, FrameDataset) or MASK not in dataset.fields:
        return dataset
    return open_images(args, fields=(IMAGE, LABEL, MASK))


def _is_flat(images: Column) -> bool:
    """Whether the images are stored as flat rows or in color, and so are better shown as images than as frames."""
    return isinstance(images, Arranged) and len(images.inner.shape) != 2
