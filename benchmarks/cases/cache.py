"""What the cache gains and what it costs in memory, and how soon a new loader is at full speed."""

import itertools
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torch.utils.data import DataLoader

from emnist_io import Loader, open_dataset
from emnist_io import transforms as ours
from emnist_io.base import resources
from emnist_io.storage.arena import own_arena

from ..harness import CORES, Run, alone, drain, epoch_of, race, with_each
from ..recipe_book import MEAN, STD
from ..reference import torchvision
from ..rows import Row, against, figure
from ..stores import Stores

_BUDGET = 200  # MB, in the cases of memory
_SPARE = 200  # MB, beyond the budgets of the cache and of the prefetched batches


def _resized(t: Any) -> Any:
    return t.Compose([t.Resize((224, 224)), t.RandomHorizontalFlip(), t.ToTensor(), t.Normalize(MEAN, STD)])


def _cropped(t: Any) -> Any:
    return t.Compose([t.RandomResizedCrop(224), ImageOps.autocontrast, t.ToTensor(), t.Normalize(MEAN, STD)])


def _epoch(kind: Any, folder: Path, make_transform: Callable[[Any], Any], persistent: bool, workers: int) -> Run:
    data = torchvision().datasets.ImageFolder(folder, make_transform(torchvision().transforms))
    loader = kind(data, 32, True, num_workers=workers, persistent_workers=persistent and workers > 0)
    return epoch_of(loader, len(data))


def against_dataloader(stores: Stores) -> Iterator[Row]:
    folders = {"JPEGs": (stores.jpeg_folder(), 30), "JPEGs of 12 megapixels": (stores.large_jpeg_folder(), 200)}
    for what, (folder, target) in folders.items():
        baseline = with_each(_epoch, (CORES, CORES + 1), DataLoader, folder, _resized, True)
        rates = race({"ours": partial(_epoch, Loader, folder, _resized, False, 0), "DataLoader": baseline}, 3)
        yield against(f"{what}: Resize((224, 224)), flip", rates, "ours", "DataLoader", target)
    folder = stores.jpeg_folder()
    baseline = with_each(_epoch, (CORES, CORES + 1), DataLoader, folder, _cropped, False)
    rates = race({"ours": partial(_epoch, Loader, folder, _cropped, False, 2), "DataLoader": baseline}, 3)
    yield against("JPEGs: RandomResizedCrop(224), a custom transform, `num_workers=2`", rates, "ours", "DataLoader", 3)


def _memory_in_use() -> int:
    """Return the bytes in use by this process, its workers and the cache. A shared page counts once."""
    total = 0
    pid = os.getpid()
    for process in (pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()):
        try:
            lines = Path(f"/proc/{process}/smaps_rollup").read_text().splitlines()
        except OSError:  # A worker has ended.
            continue
        total += sum(int(line.split()[1]) << 10 for line in lines if line.startswith("Pss_Anon"))
    return total + os.fstat(own_arena().descriptor).st_blocks * 512


def _peak_megabytes(work: Callable[[], object]) -> float:
    """Return the peak memory that ``work`` adds."""
    before = _memory_in_use()
    samples = [before]
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            samples.append(_memory_in_use())

    threading.Thread(target=watch, daemon=True).start()
    work()
    samples.append(_memory_in_use())
    done.set()
    return (max(samples) - before) / 2**20


def _two_epochs(source: Any, transforms: list[Any], loaders: int = 1, workers: int = 0) -> float:
    os.environ["EMNIST_IO_CACHE_MB"] = str(_BUDGET)
    if isinstance(source, tuple):
        source = np.ones(source, np.uint8)
    datasets = [open_dataset(source, fields="image", transform=ours.Compose(transforms)) for _ in range(loaders)]
    epochs: Iterator[Loader[Any]] = (Loader(data, 32, True, num_workers=workers) for data in datasets * 2)
    return _peak_megabytes(partial(drain, itertools.chain.from_iterable(epochs)))


def _linked(folder: Path, sizes: list[tuple[int, int]]) -> Path:
    """Fill ``folder`` with a link to a PNG of each of these sizes."""
    folder.mkdir()
    for width, height in set(sizes):
        Image.new("RGB", (width, height)).save(folder.with_name(f"{width}x{height}.png"))
    for number, (width, height) in enumerate(sizes):
        (folder / f"{number:06}.png").symlink_to(folder.with_name(f"{width}x{height}.png"))
    return folder


def peak_memory(stores: Stores) -> Iterator[Row]:
    flip = ours.RandomHorizontalFlip()
    small = ours.Resize((32, 32))
    missed = [(1000, 1000) if number % 100 in range(1, 40) else (64, 64) for number in range(1501)]
    cases: dict[str, tuple[Any, ...]] = {
        "JPEGs of 12 megapixels, with a flip first": (stores.large_jpeg_folder(), [flip, small]),
        "large images among small ones": (_linked(stores.folder / "missed", missed), [flip, small]),
        "200,000 images of a few pixels": (
            _linked(stores.folder / "tiny", [(4, 4), (5, 4), (4, 5), (4, 4)] * 50_000),
            [small],
        ),
        "four loaders with two workers each": (
            stores.jpeg_folder(),
            [ours.RandomResizedCrop(224), ImageOps.mirror],
            4,
            2,
        ),
        "strips of 1500 x 20, with Resize(256)": (
            _linked(stores.folder / "strips", [(1500, 20)] * 128),
            [ours.Resize(256), ours.CenterCrop(224)],
        ),
        "crops of arrays of 4 x 2048 x 2048": ((64, 4, 2048, 2048), [ours.RandomCrop(128)]),
    }
    most = _BUDGET + (resources.in_flight_budget() >> 20) + _SPARE
    for what, arguments in cases.items():
        yield figure(what, alone(partial(_two_epochs, *arguments)), " MB", most=most)


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _first_epoch_by_later(path: Path) -> float:
    """Return the time of a new loader's first epoch over that of a later one, in a process that has run a loader."""
    data = open_dataset(path)
    drain(Loader(data, 256, True))
    ratios = []
    for _ in range(9):
        first, *later = map(_seconds, [partial(drain, Loader(data, 256, True))] * 4)
        ratios.append(first / statistics.median(later))
    return statistics.median(ratios)


def _first_batch(kind: Any, folder: Path, count: int) -> tuple[float, float]:
    """Return the seconds from making the loader to its first batch, and the megabytes, with the list of samples."""
    data = torchvision().datasets.ImageFolder(folder, _resized(torchvision().transforms))
    next(iter(kind(data, 32, True)))  # This loads the compiled code.
    samples = data.samples
    seconds = []

    def work() -> None:
        data.samples = [
            (f"{folder}/./{path[len(str(folder)) :]}", label) for path, label in samples * (count // len(samples))
        ]
        seconds.append(_seconds(lambda: next(iter(kind(data, 32, True)))))

    megabytes = _peak_megabytes(work)
    return seconds[0], megabytes


def starting(stores: Stores) -> Iterator[Row]:
    ratio = alone(partial(_first_epoch_by_later, stores.path("hdf5")))
    yield figure("a new loader's first epoch of small images, against a later one", ratio, "x", most=1.5)
    for count in (1_300_000, 13_000_000):
        seconds, megabytes = alone(partial(_first_batch, Loader, stores.jpeg_folder(), count))
        baseline_seconds, baseline_megabytes = alone(partial(_first_batch, DataLoader, stores.jpeg_folder(), count))
        what = f"the first batch of an ImageFolder of {count:,}"
        yield figure(f"{what}: time against DataLoader's", seconds / baseline_seconds, "x", most=3)
        yield figure(f"{what}: memory against DataLoader's", megabytes / baseline_megabytes, "x", most=2)
