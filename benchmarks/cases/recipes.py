"""Common training recipes, with ``DataLoader`` replaced by ``Loader``."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from ..harness import CORES, Run, Start, epoch_of, race, with_each
from ..peers import albumentations, dali
from ..recipe_book import (
    BICUBIC,
    ELASTIC,
    RECIPES,
    SMALL_VIEWS,
    TEXT,
    TIMM,
    TRIVIAL,
    VIEWS,
    baseline_loader,
    our_loader,
    torchvision_dataset,
)
from ..reference import torchvision
from ..rows import NOT_RUN, Row, figure, rounded, times, verdict
from ..stores import Stores

_FIRST_BATCH = """
import pathlib, sys, time
from benchmarks import recipe_book, stores
loader = recipe_book.our_loader(stores.Stores(*map(pathlib.Path, sys.argv[1:3])), sys.argv[3])
start = time.perf_counter()
next(iter(loader))
print(time.perf_counter() - start)
"""


def ours(stores: Stores, name: str) -> Run:
    loader = our_loader(stores, name)
    return epoch_of(loader, len(loader.dataset))  # type: ignore[arg-type]


def baseline(stores: Stores, name: str, workers: int) -> Run:
    recipe = RECIPES[name]
    dataset = torchvision_dataset(stores, recipe.data, recipe.make_transform(torchvision().transforms))
    loader = baseline_loader(dataset, name, workers)
    return epoch_of(loader, len(loader.dataset))  # type: ignore[arg-type]


def _prepare(stores: Stores) -> None:
    torchvision()
    stores.path("hdf5")
    stores.patches()
    stores.jpeg_folder()
    stores.lines()


def against_dataloader(stores: Stores) -> Iterator[Row]:
    _prepare(stores)
    for name, recipe in RECIPES.items():
        contenders: dict[str, Start | list[Start]] = {"Loader": partial(ours, stores, name)}
        workers = (CORES, CORES + 1) if recipe.data == "jpegs" else (0, CORES, CORES + 1)
        contenders["DataLoader"] = with_each(baseline, workers, stores, name)
        if name in dali.GRAPHS:
            contenders["DALI"] = partial(dali.on_recipe, stores, name, CORES)
        if name in albumentations.PIPELINES:
            contenders["Albumentations"] = partial(albumentations.on_recipe, stores, name, CORES)
        rates = race(contenders, 3)
        ratio = rates["Loader"] / rates["DataLoader"]
        cells = {"": name, "`Loader`": rounded(rates["Loader"]), "`DataLoader`": rounded(rates["DataLoader"])}
        cells |= {"ratio": times(ratio), "target": verdict(ratio, recipe.target)}
        for peer in ("DALI", "Albumentations"):
            if peer in rates:
                cells[peer] = rounded(rates[peer])
            elif peer in contenders:
                cells[peer] = NOT_RUN
            else:
                cells[peer] = ""
        yield Row(cells, ratio)


def first_batches(stores: Stores) -> Iterator[Row]:
    """Time each recipe's first batch in a new interpreter, since Numba reads its cache's path when it is imported."""
    _prepare(stores)
    for number, name in enumerate((ELASTIC, TRIVIAL, SMALL_VIEWS, BICUBIC, TIMM, VIEWS, TEXT)):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(stores.folder / f"compiled-{number}")}
        command = [sys.executable, "-c", _FIRST_BATCH, str(stores.source), str(stores.folder), name]
        yield figure(name, float(subprocess.check_output(command, env=environment)), " s", most=10)
