"""What a table of labels adds to opening a dataset."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from emnist_io import open_dataset

from .measure import Result, seconds
from .scaling import peak_of
from .stores import Stores

_ROWS = 1_000_000


def million_rows(stores: Stores) -> Iterator[Result]:
    """A folder of empty files that the table names in a shuffled order. No picture is read."""
    folder, table = stores.folder / "million", stores.folder / "million.csv"
    names = [f"{number // 1000:03}/{number:07}.png" for number in range(_ROWS)]
    for number, name in enumerate(names):
        if number % 1000 == 0:
            (folder / name).parent.mkdir(parents=True)
        (folder / name).touch()
    order = np.random.default_rng(0).permutation(_ROWS).tolist()
    table.write_text("file,label,age\n" + "".join(f"{names[n]},class{n % 1000},{n % 90}\n" for n in order))
    opening = "e.open_dataset(path, {}, fields=('label', '__key__'))"
    (bare_bytes, bare_seconds), (all_bytes, all_seconds) = (
        np.median([peak_of(opening.format(labels), folder, warm="import emnist_io as e") for _ in range(3)], axis=0)
        for labels in ("labels='none'", f"labels='{table}'")
    )
    what = f"a table of {_ROWS:,} labels adds"
    yield Result(what, f"{all_seconds:.1f} s", f"none: {bare_seconds:.1f} s", all_seconds - bare_seconds, 5, True, " s")
    yield Result(what, "", "", (all_bytes - bare_bytes) / 1e6, 400, True, " MB")


def width(stores: Stores) -> Iterator[Result]:
    """One-hot tables of 2,000 rows, in which every column must be looked at."""
    images, runs = np.zeros((2000, 8, 8), np.uint8), {}
    for columns in (200, 2000):
        path, rows = stores.folder / f"{columns}.csv", np.eye(columns, dtype=int)[np.arange(len(images)) % columns]
        names = ("".join(chr(97 + int(digit)) for digit in f"{number:05}") for number in range(columns))
        np.savetxt(path, rows, "%d", ",", header=",".join(names), comments="")
        runs[str(columns)] = partial(open_dataset, images, labels=path)
    narrow, wide = seconds(runs, 3).values()
    yield Result("time for 10 times the columns", f"{wide:.2f} s", f"200: {narrow:.2f} s", wide / narrow, 12, True)
