"""The ``emnist-io`` command."""

import argparse
from collections.abc import Sequence

from .. import __version__
from ..conversion import WRITABLE, convert
from ..emnist import splits
from ..emnist.download import download
from ..formats.hdf5 import COMPRESSIONS
from ..formats.outside import without_secrets
from ..formats.registry import FORMATS
from ..formats.tar import foreign_shards, write_index
from ..storage.paths import expand
from ..storage.remote.access import accessing
from ..storage.remote.names import is_url
from . import bench, verify
from .console import run_command, say
from .loaders import LOADERS
from .look import inspect, unused_fields
from .showing import show
from .source import add_source, open_images


def _download(args: argparse.Namespace) -> None:
    say(*download(args.split))


def _convert(args: argparse.Namespace) -> None:
    options = {name: getattr(args, name) for name in ("format", "compression", "encoding", "resize", "overwrite")}
    dataset = open_images(args)
    say(f"Wrote {len(dataset):,} samples to {convert(dataset, args.dest, progress=not args.quiet, **options)}")
    if unused := unused_fields(dataset):
        say(f"Left out: {', '.join(unused)}. Name them in --fields to keep them.")


def _index(args: argparse.Namespace) -> None:
    if is_url(args.path):
        raise ValueError("index writes beside the shards, so it needs a local copy of them.")
    for path in expand(args.path):
        for shard in foreign_shards(path):
            say(f"Wrote {write_index(shard)}")


def _positive(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("emnist-io", description="Fetch, convert, look at, check and time image datasets.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: object, about: str) -> argparse.ArgumentParser:
        each = commands.add_parser(name, help=about, description=f"{about[0].upper()}{about[1:]}.")
        each.set_defaults(run=run)
        return each

    each = command("download", _download, "fetch one split from Kaggle, and print where its files are")
    each.add_argument("split", choices=splits.SPLITS)

    each = command("convert", _convert, "write a dataset in another format")
    add_source(each, frames=False)
    each.add_argument("dest", help="a .h5, .csv or .csv.gz file, or a folder with --format")
    each.add_argument("--format", choices=WRITABLE)
    each.add_argument("--resize", type=int, metavar="N", help="shrink images to a shorter side of at most N pixels")
    each.add_argument("--compression", choices=COMPRESSIONS, help="for hdf5")
    encodings = sorted({encoding for known in FORMATS.values() for encoding in known.encodings})
    each.add_argument("--encoding", choices=encodings, help="for tar (default npy) and files (png)")
    each.add_argument("--overwrite", action="store_true", help="replace dest if it exists")
    each.add_argument("--quiet", action="store_true", help="no progress bar")

    each = command("inspect", inspect, "say what was detected and why, with the fields, class counts and advice")
    add_source(each)
    each.add_argument("--json", action="store_true")

    each = command("show", show, "draw a labelled contact sheet, with the masks over the images")
    add_source(each)
    each.add_argument("-o", "--out", default="samples.png", help="default: %(default)s")
    each.add_argument("--count", type=_positive, default=48, help="samples, evenly spread (default: %(default)s)")
    each.add_argument("--overwrite", action="store_true", help="replace the picture if it exists")

    add_source(command("verify", verify.run, "read everything and list each damaged place; exit code 1 if any"))

    each = command("index", _index, "write an index beside each of another program's shards, to upload with them")
    each.add_argument("path", help="a shard, a folder of shards, or a quoted glob or brace pattern")

    each = command("bench", bench.run, "time formats, loaders and batch sizes on your own data and disk")
    add_source(each, frames=False)
    each.add_argument(
        "--formats",
        nargs="+",
        choices=bench.FORMATS,
        default=list(bench.FORMATS),
        metavar="F",
        help=", ".join(bench.FORMATS),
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


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)

    def run() -> int | None:
        with accessing(getattr(args, "storage_options", None)):
            for name in {"images", "labels", "masks"} & vars(args).keys():
                setattr(args, name, without_secrets(getattr(args, name)))
            return args.run(args)

    return run_command(run)
