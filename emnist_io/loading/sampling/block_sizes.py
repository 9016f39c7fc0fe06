"""How long the runs of ``shuffle="blocks"`` are, and how many make a window. Nothing here depends on the machine."""

import functools
import warnings
from typing import Any

import numpy as np

from ...base.errors import DataWarning
from ...table.field import LABEL
from ...table.table import Table
from .block_shuffle import Runs
from .chunks import chunked_columns
from .order import derive_seed, permutation

WINDOW_MB = 256
_SHORTEST_RUN = 32 << 10  # bytes. Below this a read costs about the same, whatever its size.
_FEW_RUNS, _MANY_RUNS = 64, 1024  # in a window of the default size, with classes that lie mixed and otherwise
_FEWEST_WINDOWS = 8  # in an epoch, so that training begins long before all is fetched
_STRETCH = 256  # neighboring samples whose classes are counted


class Blocks:
    """Half of ``window_mb`` is the window that samples are drawn from. The next is fetched into the other half."""

    def __init__(self, table: Table, window_mb: float) -> None:
        self.table, limit = table, int(window_mb * 2**19)
        chunked = chunked_columns(table)
        self._chunk_starts = chunked[0].chunk_starts() if chunked else None
        row_bytes = max(1, sum(column.stored_bytes for column in table.columns.values()))
        wanted, usual = _FEW_RUNS if self._is_mixed() else _MANY_RUNS, WINDOW_MB << 19
        window = min(limit, usual, table.lead.count * row_bytes // _FEWEST_WINDOWS)
        self.run_rows = max(1, min(max(_SHORTEST_RUN, window // wanted), limit // 4) // row_bytes)
        edges = self._edges(self.run_rows)
        run_bytes = max(1, row_bytes * table.lead.count // max(1, len(edges) - 1))
        self.window_runs = max(1, min(limit // run_bytes, wanted * max(limit, usual) // usual))
        # Each chunk of a window stays decoded for as long as samples are drawn from it.
        decoded = sum(column.chunk_bytes * len(column.chunk_starts()) for column in chunked if not column.in_memory)  # type: ignore[arg-type,misc]
        self.decoded_bytes = 2 * self.window_runs * decoded // max(1, len(edges) - 1)
        self._needs_many = wanted == _MANY_RUNS and self.window_runs < len(edges) - 1

    def _labels(self, places: np.ndarray) -> np.ndarray | None:
        """The labels at these places, where a place counts the samples in the order in which they are stored."""
        column = self.table.columns.get(LABEL)
        if column is None or column.shape or column.dtype.kind not in "iu":
            return None
        return column.take(self.table.rows_of(places if self._by_row is None else self._by_row[places]))

    @functools.cached_property
    def _by_row(self) -> np.ndarray | None:
        return None if self.table.rows is None else np.argsort(self.table.rows, kind="stable")

    def _scattered(self, count: int) -> np.ndarray:
        """Places from all over, which fall in step with no pattern of the labels."""
        return permutation(1 << 14, 0, 0)[:count] * 2654435761 % self.table.count

    def _is_mixed(self) -> bool:
        """Whether neighbors have about as many different classes as samples from all over."""
        if self.table.count < _STRETCH:
            return False
        firsts = np.arange(16) * (self.table.count - _STRETCH) // 15
        near = self._labels((firsts[:, None] + np.arange(_STRETCH)).reshape(-1))
        if near is None or (far := self._labels(self._scattered(len(near)))) is None:
            return False
        found, usual = (sum(len(np.unique(each)) for each in x.reshape(-1, _STRETCH)) for x in (near, far))
        falls = np.mean(near[1:] < near[:-1])  # With a few classes, sorted stretches can have them all too.
        return bool(found >= 0.9 * usual and falls > 0.5 * np.mean(far[1:] < far[:-1]))

    def _edges(self, run_rows: int) -> np.ndarray:
        """The first row of each run, and the end. Rows that are decoded together stay in one run."""
        starts, count = self._chunk_starts, self.table.lead.count
        if starts is None:
            return np.append(np.arange(0, count, run_rows), count)
        chunks = max(1, run_rows * len(starts) // max(1, count))
        return np.append(starts[::chunks], count)

    def runs(self, run_rows: int) -> Runs:
        edges = self._edges(run_rows)
        if self._by_row is not None:
            edges = np.searchsorted(self.table.rows_of(self._by_row), edges)
        return Runs(np.unique(edges), self._by_row)

    def settings(self) -> dict[str, Any]:
        """All that the order depends on besides the seed, the samples and the ranks."""
        starts = self._chunk_starts
        chunks = "none" if starts is None else f"{len(starts)}, {derive_seed(starts.astype('<i8').tobytes().hex()):x}"
        return {"run_rows": self.run_rows, "window_runs": self.window_runs, "chunks": chunks}

    def warn_of_few_classes(self, batch_size: int) -> None:
        if (
            not self._needs_many
            or not self.table.count
            or (labels := self._labels(self._scattered(batch_size))) is None
        ):
            return
        first_run = self._labels(np.arange(self.runs(self.run_rows).edges[1]))
        if (most := self.window_runs * len(np.unique(first_run))) < 0.9 * len(np.unique(labels)):  # type: ignore[arg-type]
            message = (
                f'The samples are stored class by class, so with shuffle="blocks" a batch has at most about {most:,} '
                f"classes, and not {len(np.unique(labels)):,}. Raise window_mb, or store the samples shuffled."
            )
            warnings.warn(message, DataWarning, stacklevel=4)
