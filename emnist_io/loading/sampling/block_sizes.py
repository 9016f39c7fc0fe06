"""The sizes for ``shuffle="blocks"``: the length of a run, and the runs in a window. Neither depends on the machine."""

import functools
import warnings
from typing import Any

import numpy as np

from ...base.errors import DataWarning
from ...table.field import LABEL
from ...table.table import Table
from .block_shuffle import SampleRuns
from .chunks import chunked_columns
from .order import derive_seed, permutation

WINDOW_MB = 256
_SHORTEST_RUN = 32 << 10  # bytes. Below this a read costs about the same, whatever its size.
_FEW_RUNS = 64  # in a window of the default size, if the classes are stored mixed
_MANY_RUNS = 1024  # in such a window, if they are not
_FEWEST_WINDOWS = 8  # in an epoch, so that training begins long before all is fetched
_STRETCH = 256  # neighboring samples whose classes are counted


def _classes_in_stretches(labels: np.ndarray) -> int:
    """Return the number of different labels in each ``_STRETCH`` samples, summed."""
    return sum(len(np.unique(stretch)) for stretch in labels.reshape(-1, _STRETCH))


def _descent_rate(labels: np.ndarray) -> float:
    """Return the fraction of labels that are smaller than the one before."""
    return float(np.mean(labels[1:] < labels[:-1]))


class Blocks:
    """The division of a table into runs of adjacent samples, and of those into windows.

    A window takes up to half of ``window_mb``. The next window is prefetched into the other half.
    """

    def __init__(self, table: Table, window_mb: float) -> None:
        self.table = table
        max_window_bytes = int(window_mb * 2**19)
        default_window_bytes = WINDOW_MB << 19
        chunked = chunked_columns(table)
        self._chunk_starts = chunked[0].chunk_starts() if chunked else None
        row_bytes = max(1, sum(column.stored_bytes for column in table.columns.values()))
        total_bytes = table.lead.count * row_bytes
        wanted_runs = _FEW_RUNS if self._is_mixed() else _MANY_RUNS

        window_bytes = min(max_window_bytes, default_window_bytes, total_bytes // _FEWEST_WINDOWS)
        wanted_run_bytes = max(_SHORTEST_RUN, window_bytes // wanted_runs)
        self.run_rows = max(1, min(wanted_run_bytes, max_window_bytes // 4) // row_bytes)

        run_count = len(self._edges(self.run_rows)) - 1
        run_bytes = max(1, total_bytes // max(1, run_count))
        # A window_mb above the default gives more runs, not longer ones.
        scaled_runs = wanted_runs * max(max_window_bytes, default_window_bytes) // default_window_bytes
        self.window_runs = max(1, min(max_window_bytes // run_bytes, scaled_runs))

        # Each chunk of a window stays decoded for as long as samples are drawn from it.
        total_decoded_bytes = 0
        for column in chunked:
            if not column.in_memory:
                total_decoded_bytes += column.chunk_bytes * len(column.chunk_starts())  # type: ignore[arg-type]
        self.decoded_bytes = 2 * self.window_runs * total_decoded_bytes // max(1, run_count)
        self._needs_many = wanted_runs == _MANY_RUNS and self.window_runs < run_count

    def _labels(self, positions: np.ndarray) -> np.ndarray | None:
        """Return the labels at these positions in storage order, or None if there are no class labels."""
        column = self.table.columns.get(LABEL)
        if column is None or column.shape or column.dtype.kind not in "iu":
            return None
        samples = positions if self._by_row is None else self._by_row[positions]
        return column.take(self.table.rows_of(samples))

    @functools.cached_property
    def _by_row(self) -> np.ndarray | None:
        """The samples in storage order, or None if the table selects no rows, so that they are in it already."""
        if self.table.rows is None:
            return None
        return np.argsort(self.table.rows, kind="stable")

    def _scattered(self, count: int) -> np.ndarray:
        """Return positions from all over the table, which are in step with no pattern of the labels."""
        return permutation(1 << 14, 0, 0)[:count] * 2654435761 % self.table.count

    def _is_mixed(self) -> bool:
        """Return whether neighbors have about as many different classes as samples from all over."""
        if self.table.count < _STRETCH:
            return False
        starts = np.arange(16) * (self.table.count - _STRETCH) // 15
        near = self._labels((starts[:, None] + np.arange(_STRETCH)).reshape(-1))
        if near is None:
            return False
        far = self._labels(self._scattered(len(near)))
        if far is None:
            return False
        has_enough_classes = _classes_in_stretches(near) >= 0.9 * _classes_in_stretches(far)
        # With a few classes, sorted stretches can have them all too.
        is_unsorted = _descent_rate(near) > 0.5 * _descent_rate(far)
        return bool(has_enough_classes and is_unsorted)

    def _edges(self, run_rows: int) -> np.ndarray:
        """Return the first row of each run, and the end. Rows that are decoded together stay in one run."""
        starts = self._chunk_starts
        count = self.table.lead.count
        if starts is None:
            return np.append(np.arange(0, count, run_rows), count)
        chunks_per_run = max(1, run_rows * len(starts) // max(1, count))
        return np.append(starts[::chunks_per_run], count)

    def runs(self, run_rows: int) -> SampleRuns:
        """Return the table's samples, cut into runs of about ``run_rows`` stored rows."""
        edges = self._edges(run_rows)
        if self._by_row is not None:
            edges = np.searchsorted(self.table.rows_of(self._by_row), edges)
        return SampleRuns(np.unique(edges), self._by_row)

    def settings(self) -> dict[str, Any]:
        """Return all that the order depends on besides the seed, the samples and the ranks."""
        starts = self._chunk_starts
        chunks = "none"
        if starts is not None:
            starts_hash = derive_seed(starts.astype("<i8").tobytes().hex())
            chunks = f"{len(starts)}, {starts_hash:x}"
        return {"run_rows": self.run_rows, "window_runs": self.window_runs, "chunks": chunks}

    def warn_of_few_classes(self, batch_size: int) -> None:
        """Warn if a batch would have clearly fewer classes than with a global shuffle."""
        if not self._needs_many or not self.table.count:
            return
        labels = self._labels(self._scattered(batch_size))
        if labels is None:
            return
        first_run: Any = self._labels(np.arange(self.runs(self.run_rows).edges[1]))
        max_classes = self.window_runs * len(np.unique(first_run))
        usual_classes = len(np.unique(labels))
        if max_classes < 0.9 * usual_classes:
            message = (
                'The samples are stored class by class, so with shuffle="blocks" a batch has at most about '
                f"{max_classes:,} classes, and not {usual_classes:,}. Raise window_mb, or store the samples shuffled."
            )
            warnings.warn(message, DataWarning, stacklevel=4)
