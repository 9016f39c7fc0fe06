"""The arguments that name a dataset and say how to read it."""

import argparse
import json
from contextlib import suppress
from typing import Any

from ..base.errors import DataError, NotImages
from ..codecs.pictures import MODES
from ..datasets.frames import FrameDataset
from ..datasets.images import ImageDataset, open_dataset
from ..datasets.planning import contents_of
from ..emnist import splits
from ..formats.registry import FORMATS, common_format
from ..formats.saved import frames as saved
from ..storage.paths import expand, isfile
from ..storage.remote.names import shown
from ..table.column import Column
from ..table.field import IMAGE, LABEL, MASK
from ..table.layout import Arranged

_OPTIONS = ("split", "transpose", "shape", "pixels", "label", "images", "labels", "masks", "classes", "mode", "exif")


def _json_object(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(found := json.loads(text), dict):
            return found
    raise argparse.ArgumentTypeError("it must be a JSON object, such as '{\"anon\": true}'")


def add_source(parser: argparse.ArgumentParser, frames: bool = True) -> None:
    parser.add_argument("path", help="a file, a folder, a URL, or a quoted glob or brace pattern")
    parser.add_argument(
        "--storage-options", type=_json_object, metavar="JSON", help="for URLs, as in fsspec: '{\"anon\": true}'"
    )
    group = parser.add_argument_group("how to read it, where that cannot be detected")
    group.add_argument("--split", choices=splits.SPLITS, help="treat it as this EMNIST split, whatever its name")
    group.add_argument("--transpose", action=argparse.BooleanOptionalAction, help="swap rows and columns")
    group.add_argument("--shape", type=int, nargs="+", metavar="N", help="H W, C H W or H W C of one stored image")
    group.add_argument("--pixels", action=argparse.BooleanOptionalAction, help="the values are whole numbers in 0..255")
    group.add_argument("--mode", choices=MODES, help="convert every picture, as Pillow does")
    group.add_argument("--exif", action="store_const", const=True, help="turn pictures as their EXIF orientation says")
    group.add_argument("--label", help="the column with the labels; for CSV also first, last or none")
    group.add_argument(
        "--images", metavar="NAME", help="the images: an array or column, a member's suffix, a subfolder"
    )
    group.add_argument(
        "--labels", metavar="NAME", help="the labels: a name in the data, another file or table, parent, or none"
    )
    group.add_argument("--classes", nargs="+", metavar="NAME", help="the classes, in the order of their labels")
    group.add_argument("--masks", metavar="NAME", help="the masks: a name in the data, another file or a folder")
    group.add_argument(
        "--fields",
        metavar="A,B",
        type=lambda text: [name.strip() for name in text.split(",")],
        help="what a sample holds, such as image,mask,meta/age (default: image,label, and mask with --masks)",
    )
    if frames:
        group.add_argument("--key", help="HDF5 or saved tensors: read this array as frames")
        group.add_argument("--frame-dims", type=int, metavar="N", help="read as a scan, whose frames have N axes")
        group.add_argument(
            "--scan-shape", type=int, nargs="+", metavar="N", help="the scan that a stack of frames forms"
        )


def options_of(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in _OPTIONS if getattr(args, name) is not None}


def open_images(args: argparse.Namespace, **more: Any) -> ImageDataset:
    options, name = options_of(args), common_format(expand(args.path))
    if "label" in options and "label" not in FORMATS[name].options and not args.labels:
        raise ValueError(f"--label does not apply to {shown(args.path)}, which is {name}.")
    fields = args.fields or [IMAGE, LABEL, *[MASK] * bool(args.masks)]
    return open_dataset(args.path, **{"fields": fields, **options, **more})


def open_any(args: argparse.Namespace) -> ImageDataset | FrameDataset:
    """Labelled images where there are any, else frames."""
    paths = expand(args.path)
    is_file = isfile(paths[0])
    is_bare_array = len(paths) == 1 and paths[0].endswith(".npy") and not options_of(args)
    scan = {"frame_dims": args.frame_dims, "scan_shape": args.scan_shape}
    if (
        args.key
        or args.frame_dims is not None
        or args.scan_shape
        or (is_file and (saved.recognises(paths[0]) or is_bare_array))
    ):
        return FrameDataset(paths, args.key, fields=args.fields or IMAGE, cache="none", **scan)
    if options_of(args) or args.fields or not is_file or common_format(paths) != "hdf5":
        return open_images(args)
    images: ImageDataset | None = None
    try:
        images = open_images(args, cache="none")
        contents = contents_of(images)
        if contents.labelled or contents.split or MASK in images.fields or _is_flat(contents.images):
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
    """``open_any``, and unless the flags choose the fields, with the masks if there are any."""
    dataset = open_any(args)
    if args.fields or args.masks or isinstance(dataset, FrameDataset) or MASK not in dataset.fields:
        return dataset
    return open_images(args, fields=(IMAGE, LABEL, MASK))


def _is_flat(images: Column) -> bool:
    """Stored as flat rows or in colour, and so better shown as images than as frames."""
    return isinstance(images, Arranged) and len(images.inner.shape) != 2
