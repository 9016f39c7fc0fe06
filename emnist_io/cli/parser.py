"""The commands and their flags. Nothing heavy is imported here, so that --help answers at once."""

import argparse
import json
from contextlib import suppress
from typing import Any

from .. import __version__
from ..base.choices import BENCH_FORMATS, COMPRESSIONS, ENCODINGS, LOADERS, MODES, WRITABLE
from ..emnist import splits


def _json_object(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(found := json.loads(text), dict):
            return found
    raise argparse.ArgumentTypeError("it must be a JSON object, such as '{\"anon\": true}'")


def _add_source(parser: argparse.ArgumentParser, frames: bool = True) -> None:
    parser.add_argument("path", help="a file, a folder, a URL, or a quoted glob or brace pattern")
    parser.add_argument(
        "--storage-options", type=_json_object, metavar="JSON", help="for URLs, as in fsspec: '{\"anon\": true}'"
    )
    group = parser.add_argument_group("how to read it, where that cannot be detected")
    group.add_argument("--split", choices=splits.SPLITS, help="treat it as this EMNIST split, whatever its name")
    group.add_argument("--transpose", action=argparse.BooleanOptionalAction, help="swap rows and columns")
    group.add_argument("--shape", type=int, nargs="+", metavar="N", help="H W, C H W or H W C of one stored image")
    group.add_argument("--pixels", action=argparse.BooleanOptionalAction, help="the values are whole numbers in 0..255")
    group.add_argument("--mode", choices=MODES, help="convert every image, as Pillow does")
    group.add_argument("--exif", action="store_const", const=True, help="turn images as their EXIF orientation says")
    group.add_argument("--text-encoding", metavar="NAME", help="of a table that is not UTF-8, such as cp1252")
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


def _positive(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("emnist-io", description="Fetch, convert, look at, check and time image datasets.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, about: str) -> argparse.ArgumentParser:
        each = commands.add_parser(name, help=about, description=f"{about[0].upper()}{about[1:]}.")
        each.set_defaults(command=name)
        return each

    each = command("download", "fetch one split from Kaggle, and print where its files are")
    each.add_argument("split", choices=splits.SPLITS)

    each = command("convert", "write a dataset in another format")
    _add_source(each, frames=False)
    each.add_argument("dest", help="a .h5, .csv or .csv.gz file, or a folder with --format")
    each.add_argument("--format", choices=WRITABLE)
    each.add_argument("--resize", type=int, metavar="N", help="shrink images to a shorter side of at most N pixels")
    each.add_argument("--compression", choices=COMPRESSIONS, help="for hdf5")
    encodings = sorted({encoding for known in ENCODINGS.values() for encoding in known})
    each.add_argument("--encoding", choices=encodings, help="for tar (default npy) and files (png)")
    each.add_argument("--overwrite", action="store_true", help="replace dest if it exists")
    each.add_argument("--quiet", action="store_true", help="no progress bar")

    each = command("inspect", "say what was detected and why, with the fields, class counts and advice")
    _add_source(each)
    each.add_argument("--json", action="store_true")

    each = command("show", "draw a labelled contact sheet, with the masks over the images")
    _add_source(each)
    each.add_argument("-o", "--out", default="samples.png", help="default: %(default)s")
    each.add_argument("--count", type=_positive, default=48, help="samples, evenly spread (default: %(default)s)")
    each.add_argument("--overwrite", action="store_true", help="replace the image if it exists")

    _add_source(command("verify", "read everything and list each corrupt place; exit code 1 if any"))

    each = command("index", "write an index beside each of another program's shards, to upload with them")
    each.add_argument("path", help="a shard, a folder of shards, or a quoted glob or brace pattern")

    each = command("bench", "time formats, loaders and batch sizes on your own data and disk")
    _add_source(each, frames=False)
    each.add_argument(
        "--formats",
        nargs="+",
        choices=BENCH_FORMATS,
        default=list(BENCH_FORMATS),
        metavar="F",
        help=", ".join(BENCH_FORMATS),
    )
    each.add_argument(
        "--loaders", nargs="+", choices=LOADERS, default=list(LOADERS), metavar="L", help=", ".join(LOADERS)
    )
    each.add_argument(
        "--batch-sizes", nargs="+", type=_positive, default=[32, 256], metavar="N", help="default: 32 256"
    )
    each.add_argument("--task", choices=("read", "eigen"), default="read", help="loading alone, or with the eigen job")
    each.add_argument("--samples", type=_positive, default=20_000, help="use at most this many (default: %(default)s)")
    each.add_argument("--cache", choices=("auto", "none"), default="auto", help='"none" shows data too large for RAM')
    each.add_argument("--scratch", help="folder for the converted copies (default: beside the data, if writable)")
    each.add_argument("--out", default="results", help="folder for bench.json and bench.png (default: %(default)s)")
    return parser
