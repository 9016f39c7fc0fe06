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


def _fetch(name: str, again: bool) -> str:
    """Downloads one file, and returns its path in kagglehub's cache. Raises if nothing arrives for ``STALL_SECONDS``.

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
            done.set_result(
                kagglehub.dataset_download(f"{_DATASET}/versions/{_VERSION}", path=name, force_download=again)
            )
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    folder, size, moved = Path(get_cache_folder(), "datasets", _DATASET), None, time.monotonic()
    while not wait([done], 0.2).done:
        if (now := _bytes_in(folder)) != size:
            size, moved = now, time.monotonic()
        elif time.monotonic() - moved > STALL_SECONDS and not is_mounted:
            raise TimeoutError(f"nothing arrived for {STALL_SECONDS:g} s")
    return done.result()


def _keep(fetched: str, name: str, split: str, dest: Path) -> None:
    """Converts a downloaded CSV file to HDF5 at ``dest``, which also checks every line of it."""
    with tempfile.TemporaryDirectory(dir=dest.parent) as scratch:
        if head(fetched, 4) == b"PK\x03\x04":  # kagglehub can leave the zip under the .csv name.
            unzipped = os.path.join(scratch, name)
            try:
                with zipfile.ZipFile(fetched) as archive:
                    (member,) = (each for each in archive.infolist() if os.path.basename(each.filename) == name)
                    most = max(limits.INFLATED_BYTES, limits.INFLATION * member.compress_size)
                    limits.require(fetched, name, "the decompressed size", member.file_size, most)
                    with archive.open(member) as packed, open(unzipped, "wb") as out:
                        shutil.copyfileobj(packed, out)
            except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
                raise data_error(fetched, None, f"is a zip that is corrupt or lacks {name} ({error}).") from None
            fetched = unzipped
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # `download` warns, on every use.
            convert(EmnistCSVDataset(fetched, split=split, label="first"), dest, overwrite=True)


def _one(split: str, subset: str) -> Path:
    name = f"emnist-{split}-{subset}.csv"
    dest = resources.cache_folder("emnist", name).with_suffix(".h5")
    if dest.exists():
        return dest
    with one_at_a_time(dest):
        for again in (False, True):  # kagglehub never checks a file that it has, so a bad one is fetched anew.
            if dest.exists():
                break
            try:
                fetched = _fetch(name, again)
            except Exception as error:  # kagglehub's errors have no common base.
                raise _failure(name, f"{type(error).__name__}: {' '.join(str(error).split())[:200]}") from error
            try:
                _keep(fetched, name, split, dest)
            except DataError as error:
                if again:
                    raise _failure(name, str(error)) from None
    return dest


def _failure(name: str, cause: str) -> DataError:
    return DataError(
        f"Could not download {name} ({cause})\nTry again, or fetch it by hand from "
        f"https://www.kaggle.com/datasets/{_DATASET}, unzip it, and pass its path (python -m train --data {name})."
    )


def download(split: str) -> tuple[Path, Path]:
    """The training and the test file. After the first time this needs no network."""
    known = splits.check_split(split)
    paths = _one(split, "train"), _one(split, "test")
    for path, rows in zip(paths, (known.train_rows, known.test_rows), strict=True):
        if (found := len(EmnistHDF5Dataset(path))) != rows:
            why = "Kaggle's letters files are cut short; NIST's IDX files are whole."
            why = why if split == "letters" else "The file on Kaggle was short. Delete this copy to fetch it again."
            warnings.warn(f"{path} has {found:,} of EMNIST's {rows:,} rows. {why}", DataWarning, stacklevel=2)
    return paths
