"""Atomic writes: write beside the destination, flush, then rename. A reader sees the old version or the new, whole."""

import errno
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from .paths import PathLike, refuse_broken_url
from .urls.names import is_url, shown

_MOST_FLUSHES = 1000  # A folder with more files gets one os.sync() instead of a flush for each.


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems cannot flush a folder.
            raise
    finally:
        os.close(descriptor)


def _already_exists(dest: PathLike) -> FileExistsError:
    return FileExistsError(errno.EEXIST, "Already exists; pass overwrite=True (--overwrite) to replace it", str(dest))


def _hidden_sibling(dest: Path, suffix: str) -> Path:
    return dest.with_name(f".{dest.name[:100]}.{secrets.token_hex(4)}.{suffix}")


def refuse_url(dest: PathLike) -> None:
    """Raise ``ValueError`` if ``dest`` is a URL, since only local paths can be written."""
    refuse_broken_url(dest)
    if is_url(dest):
        raise ValueError(f"Cannot write to {shown(dest)}: URLs are only read. Write to a local path, and upload that.")


def resolved(dest: PathLike) -> Path:
    """Return the file that writing to ``dest`` makes or replaces."""
    refuse_url(dest)
    return Path(os.path.realpath(os.path.expanduser(dest)))


def refuse_existing(dest: PathLike, overwrite: bool) -> None:
    """Raise if writing to ``dest`` would replace something unasked. An empty folder holds nothing to lose."""
    path = resolved(dest)
    if overwrite or not path.exists():
        return
    is_empty_folder = path.is_dir() and not os.listdir(path)
    if not is_empty_folder:
        raise _already_exists(dest)


@contextmanager
def _partial(dest: Path) -> Iterator[Path]:
    """Yield a hidden path beside ``dest``, and afterwards remove whatever is still there.

    The error for a full or read-only disk names ``dest``, as the user has never heard of the hidden path.
    """
    dest.parent.mkdir(parents=True, exist_ok=True)
    partial = _hidden_sibling(dest, "partial")
    try:
        yield partial
        _flush(dest.parent)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT, errno.EROFS) or error.filename == str(partial):
            raise OSError(error.errno, f"{os.strerror(error.errno or 0)}; nothing was written", str(dest)) from error
        raise
    finally:
        if partial.is_dir():
            shutil.rmtree(partial, ignore_errors=True)
        elif partial.exists():
            partial.unlink()


@contextmanager
def atomic_file(dest: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a path to write a file to. It becomes ``dest`` when the ``with`` block ends without an error."""
    dest = resolved(dest)
    if dest.is_dir():
        raise IsADirectoryError(errno.EISDIR, "Is a folder, but a file is to be written", str(dest))
    refuse_existing(dest, overwrite)
    with _partial(dest) as partial:
        yield partial
        _flush(partial)
        if dest.exists():
            refuse_existing(dest, overwrite)
            shutil.copymode(dest, partial)
        if not overwrite:
            try:
                os.link(partial, dest)  # Unlike a rename, this fails if someone else got there first.
                return
            except FileExistsError:
                raise _already_exists(dest) from None
            except OSError:
                pass  # The file system has no hard links.
        os.replace(partial, dest)


@contextmanager
def atomic_folder(dest: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a folder to write into. It becomes ``dest`` when the ``with`` block ends without an error."""
    dest = resolved(dest)
    refuse_existing(dest, overwrite)
    with _partial(dest) as partial:
        partial.mkdir()
        yield partial
        files = [Path(folder, name) for folder, _, names in os.walk(partial) for name in names[: _MOST_FLUSHES + 1]]
        if len(files) > _MOST_FLUSHES:
            os.sync()
        else:
            for path in (*files, partial):
                _flush(path)
        refuse_existing(dest, overwrite)
        if not dest.exists():
            partial.rename(dest)
            return
        old = dest.rename(_hidden_sibling(dest, "old"))
        try:
            partial.rename(dest)
        except BaseException:
            old.rename(dest)
            raise
        shutil.rmtree(old)


@contextmanager
def one_at_a_time(product: Path) -> Iterator[None]:
    """Let one process make ``product`` while the others (ranks that started together) wait for it."""
    product.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(product.with_name(product.name + ".lock"))
    try:
        lock.acquire()
    except (NotImplementedError, OSError):
        pass  # With no locks the work may be repeated. Writes are atomic, so that is still correct.
    try:
        yield
    finally:
        lock.release()


def write_json(value: Any, path: PathLike) -> None:
    with atomic_file(path, overwrite=True) as partial:
        partial.write_text(json.dumps(value, indent=2) + "\n")
