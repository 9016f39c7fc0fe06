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
        value = json.loads(text)
        if isinstance(value, dict):
            return value
    raise argparse.ArgumentTypeError("it must be a JSON object, such as '{\"anon\": true}'")


def _add_source(parser: argparse.ArgumentParser, frames: bool = True) -> None:
    """Add the path of the data, and the flags that say how to read it. ``frames`` adds those for frames and scans."""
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


def _add_command(commands: Any, name: str, about: str) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=about, description=f"{about[0].upper()}{about[1:]}.")
    parser.set_defaults(command=name)
    return parser


def _add_download(commands: Any) -> None:
    parser = _add_command(commands, "download", "fetch one split from Kaggle, and print where its files are")
    parser.add_argument("split", choices=splits.SPLITS)


def _add_convert(commands: Any) -> None:
    parser = _add_command(commands, "convert", "write a dataset in another format")
    _add_source(parser, frames=False)
    parser.add_argument("dest", help="a .h5, .csv or .csv.gz file, or a folder with --format")
    parser.add_argument("--format", choices=WRITABLE)
    parser.add_argument("--resize", type=int, metavar="N", help="shrink images to a shorter side of at most N pixels")
    parser.add_argument("--compression", choices=COMPRESSIONS, help="for hdf5")
    encodings = sorted({encoding for known in ENCODINGS.values() for encoding in known})
    parser.add_argument("--encoding", choices=encodings, help="for tar (default npy) and files (png)")
    parser.add_argument("--overwrite", action="store_true", help="replace dest if it exists")
    parser.add_argument("--quiet", action="store_true", help="no progress bar")


def _add_inspect(commands: Any) -> None:
    parser = _add_command(
        commands, "inspect", "say what was detected and why, with the fields, class counts and advice"
    )
    _add_source(parser)
    parser.add_argument("--json", action="store_true")


def _add_show(commands: Any) -> None:
    parser = _add_command(commands, "show", "draw a labeled contact sheet, with the masks over the images")
    _add_source(parser)
    parser.add_argument("-o", "--out", default="samples.png", help="default: %(default)s")
    parser.add_argument("--count", type=_positive, default=48, help="samples, evenly spread (default: %(default)s)")
    parser.add_argument("--overwrite", action="store_true", help="replace the image if it exists")


def _add_verify(commands: Any) -> None:
    parser = _add_command(commands, "verify", "read everything and list each corrupt place; exit code 1 if any")
    _add_source(parser)


def _add_index(commands: Any) -> None:
    parser = _add_command(
        commands, "index", "write an index beside each of another program's shards, to upload with them"
    )
    parser.add_argument("path", help="a shard, a folder of shards, or a quoted glob or brace pattern")


def _add_bench(commands: Any) -> None:
    parser = _add_command(commands, "bench", "time formats, loaders and batch sizes on your own data and disk")
    _add_source(parser, frames=False)
    parser.add_argument(
        "--formats",
        nargs="+",
        choices=BENCH_FORMATS,
        default=list(BENCH_FORMATS),
        metavar="F",
        help=", ".join(BENCH_FORMATS),
    )
    parser.add_argument(
        "--loaders", nargs="+", choices=LOADERS, default=list(LOADERS), metavar="L", help=", ".join(LOADERS)
    )
    parser.add_argument(
        "--batch-sizes", nargs="+", type=_positive, default=[32, 256], metavar="N", help="default: 32 256"
    )
    parser.add_argument(
        "--task", choices=("read", "eigen"), default="read", help="loading alone, or with the eigen job"
    )
    parser.add_argument(
        "--samples", type=_positive, default=20_000, help="use at most this many (default: %(default)s)"
    )
    parser.add_argument("--cache", choices=("auto", "none"), default="auto", help='"none" shows data too large for RAM')
    parser.add_argument("--scratch", help="folder for the converted copies (default: beside the data, if writable)")
    parser.add_argument("--out", default="results", help="folder for bench.json and bench.png (default: %(default)s)")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("emnist-io", description="Fetch, convert, look at, check and time image datasets.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_download(commands)
    _add_convert(commands)
    _add_inspect(commands)
    _add_show(commands)
    _add_verify(commands)
    _add_index(commands)
    _add_bench(commands)
    return parser
