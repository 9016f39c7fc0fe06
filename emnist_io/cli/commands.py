"""What each command does. The longer ones have modules of their own."""

import argparse
from collections.abc import Callable

from ..conversion import checked_source, convert
from ..emnist.download import download
from ..formats.tar import foreign_shards, write_index
from ..schema.external import without_secrets
from ..storage.paths import expand
from ..storage.urls.access import accessing
from ..storage.urls.names import is_url
from . import bench, verify
from .console import say
from .inspect_command import inspect
from .show_command import show
from .source import open_images


def _download(args: argparse.Namespace) -> None:
    say(*download(args.split))


def _convert(args: argparse.Namespace) -> None:
    options = {name: getattr(args, name) for name in ("format", "compression", "encoding", "resize", "overwrite")}
    dataset = open_images(args)
    dest = convert(checked_source(dataset, is_chosen=bool(args.fields)), args.dest, progress=not args.quiet, **options)
    say(f"Wrote {len(dataset):,} samples to {dest}")


def _index(args: argparse.Namespace) -> None:
    if is_url(args.path):
        raise ValueError("index writes beside the shards, so it needs a local copy of them.")
    for path in expand(args.path):
        for shard in foreign_shards(path):
            say(f"Wrote {write_index(shard)}")


_COMMANDS: dict[str, Callable[[argparse.Namespace], int | None]] = {
    "download": _download,
    "convert": _convert,
    "inspect": inspect,
    "show": show,
    "verify": verify.run,
    "index": _index,
    "bench": bench.run,
}


def run(args: argparse.Namespace) -> int | None:
    """Run the command that ``args`` names. It may return an exit code."""
    with accessing(getattr(args, "storage_options", None)):
        for name in {"images", "labels", "masks"} & vars(args).keys():
            setattr(args, name, without_secrets(getattr(args, name)))
        return _COMMANDS[args.command](args)
