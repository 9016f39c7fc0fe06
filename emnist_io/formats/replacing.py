"""What ``overwrite=True`` may replace: only what we wrote."""

import os
import re
from contextlib import suppress

from ..base.errors import DataError
from ..storage.finding import file_at
from ..storage.inflate import peek
from . import hdf5, manifest

_OUR_HEADER = re.compile(rb"(label,)?1x1(x1)?[,\n]")
_LEFT_BY_SYSTEMS = re.compile(r"(.*/)?(\.DS_Store|\._.*|Thumbs\.db|desktop\.ini)")
_OUR_NAMES = re.compile(
    r"manifest\.json|index\.npz|shard-[0-9]{6,}\.tar"
    r"|(bof_|-?[0-9]+/)?[0-9]{7,}\.(png|npy|jpg|webp|bmp|tif|csv)"
)


def _foreign_in_folder(folder: str) -> str | None:
    for parent, folders, names in os.walk(folder):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        for path in (os.path.relpath(os.path.join(parent, name), folder) for name in sorted(names + links)):
            if not _OUR_NAMES.fullmatch(path) and not _LEFT_BY_SYSTEMS.fullmatch(path):
                return path
    return None


def _is_our_file(path: str) -> bool:
    with suppress(DataError):  # Nobody can tell who wrote a file that is too damaged to open.
        return hdf5.is_ours(path) if hdf5.recognises(path) else bool(_OUR_HEADER.match(peek(file_at(path), 16)))
    return False


def refuse_foreign(dest: str) -> None:
    """Raise if replacing ``dest`` would destroy something that we did not write."""
    is_folder = os.path.isdir(dest)
    if not os.path.exists(dest) or not (os.listdir(dest) if is_folder else os.path.getsize(dest)):
        return
    if not (manifest.is_in(dest) if is_folder else _is_our_file(dest)):
        what = "folder" if is_folder else "file"
        raise FileExistsError(
            f"{dest} is not a {what} that emnist-io wrote, so it is not replaced. Remove it yourself."
        )
    added = _foreign_in_folder(dest) if is_folder else hdf5.recognises(dest) and hdf5.first_addition(dest)
    if added:
        raise FileExistsError(
            f"{dest} holds {added!r}, which emnist-io did not write, so it is not replaced. Move that."
        )
