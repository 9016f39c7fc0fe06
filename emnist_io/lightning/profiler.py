"""Where a training run's time goes."""

import textwrap
from collections import Counter, deque
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch.utils.data import IterableDataset

from ..loading.execution.executor import STAGES
from ..loading.loader import Loader, traits_of
from ..storage import store
from ..storage.atomic import write_json
from ..storage.paths import PathLike
from . import verdict
from .diagnosis import Observed

# How the names of Lightning's profiled actions end.
_FETCH = "train_dataloader_next"
_COPY = "batch_to_device"


def _leaves(nested: Any) -> list[Any]:
    if isinstance(nested, dict):
        return [leaf for item in nested.values() for leaf in _leaves(item)]
    if isinstance(nested, list | tuple):
        return [leaf for item in nested for leaf in _leaves(item)]
    return [nested]


def _is_map_style(dataset: Any) -> bool:
    return hasattr(dataset, "__getitem__") and not isinstance(dataset, IterableDataset)


@dataclass
class _Span:
    """The totals of one part of a run: the warm-up, or the steps after it."""

    steps: int = 0
    samples: int = 0
    bytes: int = 0
    seconds: float = 0.0
    wait: float = 0.0
    copy: float = 0.0  # Lightning's own move to the device, which is part of the wait


class _GpuClock:
    """Adds to a span's ``wait`` the part of the wait for data that leaves the GPU idle, as CUDA events show it.

    The host runs ahead of a GPU, so the host's wait costs time only while the GPU has nothing to do.
    """

    def __init__(self) -> None:
        self._pending: deque[tuple[Any, Any, _Span, float]] = deque()
        self._ended: Any = None

    def _mark(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def step_ends(self) -> None:
        self._ended = self._mark()

    def step_starts(self, span: _Span, host_wait: float) -> None:
        self._pending.append((self._ended, self._mark(), span, host_wait))
        self.collect(block=False)

    def collect(self, block: bool) -> None:
        """Add the waits whose events the GPU has reached. With ``block``, wait for all of them."""
        while self._pending and (block or self._pending[0][1].query()):
            ended, started, span, host_wait = self._pending.popleft()
            started.synchronize()
            span.wait += min(host_wait, ended.elapsed_time(started) / 1000)


class ThroughputProfiler(Callback):
    """A Lightning callback that measures how fast training runs, and how much of the time it waits for data.

    It works with any model and any loader, and logs samples/s, MB/s and the share of waiting to the trainer's loggers.
    With this package's loaders it also names the cause of the wait, and what to try. Validation is not counted.

    Args:
        path: A JSON file to write the report to when training ends.
        picture: A PNG file in which to draw where the time went.
        warmup_steps: The number of first steps that are left out of the figures. A run with no more steps than this is
            measured whole.
        verbose: Print a table of the figures and the verdict when training ends.

    Attributes:
        report: A dict that is empty until training ends. ``samples_per_second`` and ``megabytes_per_second`` are summed
            over the ranks, and ``data_wait_fraction`` is their mean share of waiting. ``steps`` and ``seconds`` say how
            much was measured, and ``warmup_seconds`` how much was left out. ``stages`` splits the share of waiting into
            read, decode, transform and copy, and ``slowest_stage`` names the largest part. Both are ``None`` for other
            packages' loaders. ``bound`` is ``"input"`` if a tenth of the time or more goes on waiting, and otherwise
            ``"model"``. ``max_speedup`` is the most that a faster loader could gain. ``cause`` says why training waits,
            ``remedies`` has short names for what would help, and ``setting`` puts the first two into words. ``verdict``
            says all this in a few sentences.
    """

    def __init__(
        self,
        path: PathLike | None = None,
        *,
        picture: PathLike | None = None,
        warmup_steps: int = 5,
        verbose: bool = True,
    ) -> None:
        self._path = path
        self._chart_path = picture
        self._warmup_steps = warmup_steps
        self._verbose = verbose
        self.report: dict[str, Any] = {}
        self._profiler: Any = None
        self._epoch_began: float | None = None

    def _listen(self, profiler: Any) -> None:
        """Wrap the methods of Lightning's profiler, which is told exactly when a fetch or a copy starts and ends.

        The gap between two steps would not do as the wait, because it also holds callbacks, logging and checkpoints.
        """
        start = profiler.start
        stop = profiler.stop
        began = 0.0

        def started(action: str) -> None:
            nonlocal began
            start(action)
            if action.endswith((_FETCH, _COPY)):
                # An epoch's first fetch includes iter(), where a DataLoader starts its workers.
                began = self._epoch_began or perf_counter()
                self._epoch_began = None

        def stopped(action: str) -> None:
            if action.endswith((_FETCH, _COPY)) and not self._paused:
                seconds = perf_counter() - began
                self._waited += seconds
                if action.endswith(_COPY):
                    self._span.copy += seconds
            stop(action)

        self._profiler = profiler
        profiler.start = started
        profiler.stop = stopped

    def _stop_listening(self) -> None:
        if self._profiler is not None:
            del self._profiler.start, self._profiler.stop
            self._profiler = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._warmup = _Span()
        self._steady = _Span()
        self._span = self._warmup if self._warmup_steps else self._steady
        self._waited = 0.0  # seconds spent waiting for the coming batch
        self._paused = False
        self._traffic = Counter[str]()
        self._gpu = _GpuClock() if pl_module.device.type == "cuda" else None
        self._loaders = [loader for loader in _leaves(trainer.train_dataloader) if isinstance(loader, Loader)]
        self._at_start = self._loader_seconds()
        self._at_steady = self._at_start  # until the warm-up ends
        self._resume_clock()  # A run that resumes in mid-epoch has no on_train_epoch_start.
        self._listen(trainer.profiler)  # type: ignore[attr-defined]

    def _loader_seconds(self) -> dict[str, float]:
        """Return the seconds that our loaders have spent in each stage so far."""
        all_stats = [loader.stats() for loader in self._loaders]
        return {name: sum(stats[f"{name}_seconds"] for stats in all_stats) for name in (*STAGES, "batch_transform")}

    def _loader_seconds_before(self, span: _Span) -> dict[str, float]:
        return self._at_steady if span is self._steady else self._at_start

    def _resume_clock(self) -> None:
        self._paused = False
        self._since = perf_counter()
        self._traffic_since = store.so_far()
        if self._gpu:
            self._gpu.step_ends()

    def _pause_clock(self) -> None:
        if self._gpu:
            torch.cuda.synchronize()
        if self._paused:
            return
        self._span.seconds += perf_counter() - self._since
        if self._span is self._steady:  # The first steps read code from the disk too.
            self._traffic += Counter(store.so_far()) - Counter(self._traffic_since)
        self._paused = True

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._resume_clock()
        self._epoch_began = self._since

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        span = self._span
        tensors = [leaf for leaf in _leaves(batch) if getattr(leaf, "ndim", 0)]
        if tensors:
            span.samples += len(tensors[0])
        elif isinstance(batch, list | tuple):
            span.samples += len(batch)
        else:
            span.samples += 1
        span.bytes += sum(tensor.numel() * tensor.element_size() for tensor in tensors if torch.is_tensor(tensor))
        if self._gpu:
            self._gpu.step_starts(span, self._waited)
        else:
            span.wait += self._waited
        self._waited = 0.0

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        span = self._span
        span.steps += 1
        if span is self._warmup and span.steps == self._warmup_steps:
            self._pause_clock()
            self._span = self._steady
            self._at_steady = self._loader_seconds()
            self._resume_clock()
        elif self._gpu:
            self._gpu.step_ends()
        every = trainer.log_every_n_steps  # type: ignore[attr-defined]
        if span is self._steady and every and span.steps % every == 0:
            self._log(trainer, self._rates(span, span.seconds + perf_counter() - self._since))

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._profiler is not None:
            self._pause_clock()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._profiler is not None:
            self._resume_clock()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._pause_clock()

    @staticmethod
    def _rates(span: _Span, seconds: float) -> dict[str, float]:
        return {
            "samples_per_second": span.samples / seconds,
            "megabytes_per_second": span.bytes / seconds / 1e6,
            "data_wait_fraction": min(1.0, span.wait / seconds),
        }

    @staticmethod
    def _log(trainer: Trainer, rates: dict[str, float]) -> None:
        for logger in trainer.loggers:
            logger.log_metrics({f"throughput/{name}": value for name, value in rates.items()}, step=trainer.global_step)

    def _stages(self, span: _Span) -> dict[str, float] | None:
        """Return each stage's share of the wait, or None if the loader is not ours.

        ``batch_transform`` and Lightning's copy are timed where they stall the step. The rest of the wait is shared out
        as the loader's threads spent their time.
        """
        if not self._loaders:
            return None
        now = self._loader_seconds()
        before = self._loader_seconds_before(span)
        stalls = {"transform": now["batch_transform"] - before["batch_transform"], "copy": span.copy}
        other_wait = max(0.0, span.wait - sum(stalls.values()))

        on_threads = {stage: now[stage] - self._at_start[stage] for stage in STAGES}
        on_threads["transform"] -= now["batch_transform"] - self._at_start["batch_transform"]
        busy = max(sum(on_threads.values()), 1e-9)

        waits = {stage: max(0.0, stalls.get(stage, 0.0) + other_wait * on_threads[stage] / busy) for stage in STAGES}
        total = max(sum(waits.values()), 1e-9)
        return {stage: seconds / total for stage, seconds in waits.items()}

    def _observed(self, trainer: Trainer, span: _Span, stages: dict[str, float] | None) -> Observed:
        before = self._loader_seconds_before(span)
        datasets = [getattr(loader, "dataset", None) for loader in _leaves(trainer.train_dataloader)]
        return Observed(
            stages,
            batch_transform=(self._loader_seconds()["batch_transform"] - before["batch_transform"]) / span.seconds,
            samples=span.samples,
            traffic={source: self._traffic[source] for source in ("disk", "network")},
            on_gpu=self._gpu is not None,
            is_mixed_precision=not str(trainer.precision).startswith(("32", "64")),
            pins=any(loader.pin_memory for loader in self._loaders) and span.copy < span.wait / 2,
            is_map_style=all(map(_is_map_style, datasets)),
        )

    @staticmethod
    def _over_all_ranks(trainer: Trainer, rates: dict[str, float], device: torch.device) -> dict[str, float]:
        """Return the sum of the ranks' rates, and the mean of their shares of waiting."""
        sums = trainer.strategy.reduce(torch.tensor(list(rates.values()), device=device), reduce_op="sum")
        totals = dict(zip(rates, sums.tolist(), strict=True))
        totals["data_wait_fraction"] /= trainer.world_size
        return totals

    def _make_report(self, trainer: Trainer, span: _Span, rates: dict[str, float]) -> dict[str, Any]:
        stages = self._stages(span)
        if stages:
            stages = {stage: share * rates["data_wait_fraction"] for stage, share in stages.items()}
        report = {
            **rates,
            "steps": span.steps,
            "seconds": span.seconds,
            "warmup_seconds": self._warmup.seconds if span is self._steady else 0.0,
            "stages": stages,
        }
        traits = None
        if self._loaders:
            slowest = max(self._loaders, key=lambda loader: loader.stats()["wait_seconds"])
            traits = traits_of(slowest)
        return verdict.judge(report, self._observed(trainer, span, stages), traits)

    def _write_report(self) -> None:
        if self._chart_path is not None:
            verdict.draw(self.report, self._chart_path)
        if self._path is not None:
            write_json(self.report, self._path)
        if self._verbose:
            print(f"\n{verdict.table(self.report)}\n{textwrap.fill(self.report['verdict'], 100)}")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop_listening()
        if self._gpu:
            self._gpu.collect(block=True)
        span = self._steady if self._steady.steps else self._warmup
        if not span.steps:
            return
        rates = self._rates(span, span.seconds)
        self._log(trainer, rates)
        self.report = self._make_report(trainer, span, self._over_all_ranks(trainer, rates, pl_module.device))
        if trainer.is_global_zero:
            self._write_report()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._stop_listening()
