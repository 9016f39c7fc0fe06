"""``apply``: stack sizes, one read for several functions, LiberTEM, and the eigen job."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from emnist_io import FrameDataset, apply, per_frame, per_stack
from emnist_io.applying.functions import Function
from emnist_io.base import resources
from emnist_io.charts import new_figure, write_png

from . import classic
from .measure import Result, faster, rates, seconds
from .stores import Stores

_COUNTS = {28: 60_000, 128: 8192, 512: 768, 1024: 512}
_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_SECONDS = 6  # for which short runs are repeated


def _peak(frames: torch.Tensor) -> torch.Tensor:
    """The whole FFT is computed; a corner of it is kept, so that the results fit in memory."""
    return torch.fft.fft2(frames)[..., :2, :2]


def _noise(stores: Stores, side: int) -> Path:
    frames = np.random.default_rng(0).random((max(4, 4096 // side), side, side), np.float32)
    return stores.frames(f"noise-{side}", frames, _COUNTS[side], compress=False)


def _run(path: Path, **functions: Function) -> dict[str, Any]:
    return apply(
        FrameDataset(path, cache="none"), functions, "cuda" if torch.cuda.is_available() else None, progress=False
    )


def stack_sizes(stores: Stores) -> Iterator[Result]:
    figure = new_figure(12, 3.2)
    figure.suptitle("fft2 through apply, from the file", fontsize=11)
    for axes, (side, count) in zip(figure.subplots(1, len(_COUNTS)), _COUNTS.items(), strict=True):
        ways = {
            "frame": per_frame(_peak),
            "auto": per_stack(_peak),
            **{str(size): per_stack(_peak, size) for size in _SIZES},
        }
        runs = {name: functools.partial(_run, _noise(stores, side), fft=way) for name, way in ways.items()}
        found = {name: count / each for name, each in seconds(runs, 1, warm=False).items()}
        # The best of nine noisy timings is too good, so the leaders run again beside "auto".
        leaders = sorted(map(str, _SIZES), key=lambda size: -found[size])[:2]
        repeats = max(7, round(_SECONDS * found["auto"] / count))
        found |= rates(count, {name: runs[name] for name in ("auto", *leaders)}, repeats)
        best = max(leaders, key=lambda size: found[size])
        yield faster(f'fft2 of {side} x {side}, size="auto"', found["auto"], found[best], f"stacks of {best}", 0.85)
        if side == 28:
            yield faster('fft2 of 28 x 28, size="auto"', found["auto"], found["frame"], "per frame", 3)
        axes.plot(_SIZES, [found[str(size)] for size in _SIZES], "o-", label="fixed size")
        axes.axhline(found["auto"], color="tab:green", linestyle="--", label='"auto"')
        axes.axhline(found["frame"], color="grey", linestyle=":", label="per frame")
        axes.set_xscale("log", base=2)
        axes.set_xticks(_SIZES[::2], map(str, _SIZES[::2]))
        axes.set(title=f"{side} x {side}", xlabel="frames in a stack", ylim=(0, 1.15 * max(found.values())))
    figure.axes[0].set_ylabel("frames/s")
    figure.axes[-1].legend(loc="lower left", fontsize=8)
    write_png(figure, stores.folder.parent / "stacks.png")


def one_read(stores: Stores) -> Iterator[Result]:
    path = stores.pilatus()
    cheap = {
        "peak": per_frame(torch.max),
        "centre": per_frame(lambda frame: frame[800:900, 700:800].sum()),
        "binned": per_frame(lambda frame: frame[::16, ::16]),
    }
    runs = {
        "together": lambda: _run(path, **cheap),
        "apart": lambda: [_run(path, only=function) for function in cheap.values()],
    }
    default = torch.get_num_threads()
    for threads, note, target in ((1, ", torch on one thread", None), (default, "", 0.5)):
        torch.set_num_threads(threads)
        times = seconds(runs, 11)
        yield Result(
            f"three cheap functions, compressed frames{note}",
            f"{times['together']:.2f} s",
            f"three passes: {times['apart']:.2f} s",
            times["together"] / times["apart"],
            target,
            True,
        )


def eigen(stores: Stores) -> Iterator[Result]:
    times, count = classic.compare(stores, 3, (classic.DIRECT, classic.OURS)), min(classic.ROWS, len(stores.tensors[1]))
    yield faster(
        "eigen job", count / times[classic.OURS], count / times[classic.DIRECT], "numpy.linalg.eig over h5py", 3
    )


def against_libertem(stores: Stores) -> Iterator[Result]:
    from libertem.api import Context
    from libertem.udf import UDF
    from libertem.udf.sum import SumUDF

    class Fft(UDF):
        def get_result_buffers(self) -> dict[str, Any]:
            return {"fft": self.buffer(kind="nav", extra_shape=(2, 2), dtype="complex64")}

        def process_frame(self, frame: np.ndarray) -> None:
            self.results.fft[:] = _peak(torch.from_numpy(frame.copy() if not frame.flags.writeable else frame)).numpy()

    path, count = _noise(stores, 512), _COUNTS[512]
    jobs = {
        "sum of frames": (per_stack(lambda s: s, reduce="sum"), SumUDF, "intensity"),
        "fft2": (per_stack(_peak), Fft, "fft"),
    }
    best: dict[str, dict[str, float]] = {}
    environment = dict(os.environ)
    for executor, options in (("inline", {}), ("dask", {"cpus": resources.cores(), "gpus": 0})):
        with Context.make_with(executor, **options) as context:
            data = context.load("hdf5", path=str(path), ds_path="data")
            for name, (function, udf, key) in jobs.items():
                runs = {
                    "ours": functools.partial(_run, path, job=function),
                    "theirs": functools.partial(context.run_udf, data, udf()),
                }
                np.testing.assert_allclose(runs["ours"]()["job"].cpu(), runs["theirs"]()[key].data, rtol=1e-3, atol=0.1)
                found = rates(count, runs, 3)
                best[name] = max(found, best.get(name, found), key=lambda each: each["theirs"])
    os.environ.update(environment)
    for name, found in best.items():
        yield faster(f"{name}, 512 x 512", found["ours"], found["theirs"], "LiberTEM, better executor", 1)
