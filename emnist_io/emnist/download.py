"""Fetch one split of EMNIST from Kaggle, check it, and keep it as HDF5."""

import os
import shutil
import tempfile
import threading
import time
import warnings
import zipfile
import zlib
from concurrent.futures import Future, wait
from pathlib import Path

from ..base import limits, resources
from ..base.errors import DataError, DataWarning, data_error
from ..conversion import convert
from ..datasets.files.images import EmnistCSVDataset, EmnistHDF5Dataset
from ..storage.atomic import one_at_a_time
from ..storage.lookup import head
from . import splits

_DATASET = "crawford/emnist"
_VERSION = 3  # Without a version kagglehub needs the network even for a file that it has.
STALL_SECONDS = 30.0


def _bytes_in(folder: Path) -> int:
    try:
        return sum(path.stat().st_size for path in folder.rglob("*"))
    except FileNotFoundError:  # renamed while being counted
        return -1


def _fetch(name: str, force: bool) -> str:
    """Download one file, and return its path in kagglehub's cache. Raises if nothing arrives for ``STALL_SECONDS``.

    kagglehub's first request has no timeout, so it runs on a thread that can be left behind.
    """
    import kagglehub
    from kagglehub.config import get_cache_folder
    from kagglehub.env import is_in_colab_notebook
    from kagglesdk.kaggle_env import is_in_kaggle_notebook

    is_mounted = is_in_kaggle_notebook() or is_in_colab_notebook()  # There no file grows that could be watched.
    done: Future[str] = Future()

    def work() -> None:
        try:
            path = kagglehub.dataset_download(f"{_DATASET}/versions/{_VERSION}", path=name, force_download=force)
            done.set_result(path)
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    folder = Path(get_cache_folder(), "datasets", _DATASET)
    last_size = None
    last_progress = time.monotonic()
    while not wait([done], 0.2).done:
        size = _bytes_in(folder)
        if size != last_size:
            last_size = size
            last_progress = time.monotonic()
        elif time.monotonic() - last_progress > STALL_SECONDS and not is_mounted:
            raise TimeoutError(f"nothing arrived for {STALL_SECONDS:g} s")
    return done.result()


def _unzip(zip_path: str, name: str, dest: str) -> None:
    try:
        with zipfile.ZipFile(zip_path) as archive:
            (member,) = (info for info in archive.infolist() if os.path.basename(info.filename) == name)
            max_size = max(limits.INFLATED_BYTES, limits.INFLATION * member.compress_size)
            limits.require(zip_path, name, "the decompressed size", member.file_size, max_size)
            with archive.open(member) as packed, open(dest, "wb") as out:
                shutil.copyfileobj(packed, out)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise data_error(zip_path, None, f"is a zip that is corrupt or lacks {name} ({error}).") from None


def _convert_to_hdf5(fetched: str, name: str, split: str, dest: Path) -> None:
    """Convert a downloaded CSV file to HDF5 at ``dest``, which also checks every line of it."""
    with tempfile.TemporaryDirectory(dir=dest.parent) as scratch:
        csv_path = fetched
        if head(fetched, 4) == b"PK\x03\x04":  # kagglehub can leave the zip under the .csv name.
            csv_path = os.path.join(scratch, name)
            _unzip(fetched, name, csv_path)
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # `download` warns, on every use.
            convert(EmnistCSVDataset(csv_path, split=split, label="first"), dest, overwrite=True)


def _subset_file(split: str, subset: str) -> Path:
    """Return the cached HDF5 file of a split's "train" or "test" subset, which is downloaded if it is missing."""
    name = f"emnist-{split}-{subset}.csv"
    dest = resources.cache_folder("emnist", name).with_suffix(".h5")
    if dest.exists():
        return dest
    with one_at_a_time(dest):
        for is_retry in (False, True):  # kagglehub never checks a file that it has, so a bad one is fetched anew.
            if dest.exists():
                break
            try:
                fetched = _fetch(name, force=is_retry)
            except Exception as error:  # kagglehub's errors have no common base.
                one_line = " ".join(str(error).split())
                raise _failure(name, f"{type(error).__name__}: {one_line[:200]}") from error
            try:
                _convert_to_hdf5(fetched, name, split, dest)
            except DataError as error:
                if is_retry:
                    raise _failure(name, str(error)) from None
    return dest


def _failure(name: str, cause: str) -> DataError:
    return DataError(
        f"Could not download {name} ({cause})\nTry again, or fetch it by hand from "
        f"https://www.kaggle.com/datasets/{_DATASET}, unzip it, and pass its path (python -m train --data {name})."
    )


def download(split: str) -> tuple[Path, Path]:
    """Return the training and the test file of a split. After the first time this needs no network."""
    published = splits.check_split(split)
    train = _subset_file(split, "train")
    test = _subset_file(split, "test")
    for path, expected in ((train, published.train_rows), (test, published.test_rows)):
        rows = len(EmnistHDF5Dataset(path))
        if rows == expected:
            continue
        if split == "letters":
            why = "Kaggle's letters files are cut short; NIST's IDX files are whole."
        else:
            why = "The file on Kaggle was short. Delete this copy to fetch it again."
        warnings.warn(f"{path} has {rows:,} of EMNIST's {expected:,} rows. {why}", DataWarning, stacklevel=2)
    return train, test
