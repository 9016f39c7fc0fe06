"""The classic comparison: ``numpy.linalg.eig`` on each of 15,000 rows, written the plain way, beside ours."""

import math
from collections.abc import Iterable
from typing import Any

import h5py
import numpy as np

from emnist_io import apply, open_dataset, per_stack
from emnist_io.cli import workloads
from emnist_io.cli.console import format_table

from .measure import seconds
from .stores import Stores

ROWS = 15_000
DIRECT, OURS = "HDF5 read directly", "emnist-io on the same HDF5"
PUBLISHED = {"a text file per sample": 6.24, "one CSV": 3.27, "HDF5 read whole first": 1.02, DIRECT: 0.94}


def compare(stores: Stores, repeats: int, only: Iterable[str] = ()) -> dict[str, float]:
    images, labels = (tensor[:ROWS].numpy() for tensor in stores.tensors)
    side, folder = images.shape[-1], stores.folder / "classic"
    table = np.column_stack([labels, images.reshape(len(images), -1)])
    (folder / "rows").mkdir(parents=True, exist_ok=True)
    lines = [",".join(map(str, row)) + "\n" for row in table.tolist()]
    (folder / "rows.csv").write_text("".join(lines))
    for number, line in enumerate(lines):
        (folder / "rows" / f"{number}.csv").write_text(line)
    with h5py.File(folder / "rows.h5", "w") as file:
        file["data"] = table.astype(np.float64)
    sums = []

    def eig(rows: Iterable[Any]) -> None:
        values = [np.linalg.eig(np.asarray(row, np.float64)[1:].reshape(side, side))[0] for row in rows]
        sums.append(np.abs(values).sum())

    def one_csv() -> None:
        with open(folder / "rows.csv") as file:
            eig(line.split(",") for line in file)

    def hdf5(whole: bool) -> None:
        with h5py.File(folder / "rows.h5") as file:
            data = file["data"][()] if whole else file["data"]
            eig(data[row] for row in range(len(data)))

    def ours(name: str) -> None:
        data = open_dataset(folder / name, label="first")
        sums.append(
            255
            * float(apply(data, {"eigen": per_stack(workloads.eigen_magnitudes, 1024)}, progress=False)["eigen"].sum())
        )

    runs = {
        "a text file per sample": lambda: eig(
            (folder / "rows" / f"{n}.csv").read_text().split(",") for n in range(len(lines))
        ),
        "one CSV": one_csv,
        "HDF5 read whole first": lambda: hdf5(True),
        DIRECT: lambda: hdf5(False),
        OURS: lambda: ours("rows.h5"),
        "emnist-io on the same CSV": lambda: ours("rows.csv"),
    }
    times = seconds({name: run for name, run in runs.items() if not only or name in only}, repeats, warm=False)
    if not all(math.isclose(each, sums[0], rel_tol=1e-5) for each in sums):
        raise ValueError(f"The eigenvalues differ between the ways to read: {sums}")
    return times


def table(times: dict[str, float]) -> str:
    rows = [
        [name, f"{each:.2f}", f"{PUBLISHED[name]:.2f}" if name in PUBLISHED else ""] for name, each in times.items()
    ]
    return format_table([["eigenvalues of 15,000 rows", "seconds here", "published"], *rows])
