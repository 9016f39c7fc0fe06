"""The step that runs another step on one view of a ``Views``, or on one part of a ``StackDataset``."""

from dataclasses import dataclass, replace
from typing import Any

from ...base import rng
from ...table.field import Field
from .step import Batch, Fields, Line, Scaling, Step


@dataclass(frozen=True)
class Prefixed(Step):
    """Runs ``step`` on the fields whose names begin with ``prefix``. The step sees them without the prefix."""

    prefix: str
    step: Step
    rng_stream: int  # varies the samples' seeds, so that each view or part has its own random parameters
    has_columns: bool  # whether the table's columns have the prefix too. A part's do, but views share their columns.

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.prefix + name for name in self.step.names)

    @property
    def on_any_device(self) -> bool:  # type: ignore[override]
        return self.step.on_any_device

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return self.step.is_random

    @property
    def runs_custom_code(self) -> bool:  # type: ignore[override]
        return self.step.runs_custom_code

    @property
    def custom_parts(self) -> int:  # type: ignore[override]
        return self.step.custom_parts

    @property
    def is_splittable(self) -> bool:  # type: ignore[override]
        return self.step.is_splittable

    def _inner(self, outer: dict[str, Any]) -> dict[str, Any]:
        """Return the entries that have the prefix, without it."""
        return {name.removeprefix(self.prefix): value for name, value in outer.items() if name.startswith(self.prefix)}

    def _with_inner(self, outer: dict[str, Any], inner: dict[str, Any]) -> dict[str, Any]:
        """Return ``outer`` with ``inner`` in place of the entries that have the prefix.

        Entries keep their order, in which ``explain()`` lists the views.
        """
        prefixed = {self.prefix + name: value for name, value in inner.items()}
        kept = {name: value for name, value in outer.items() if name in prefixed or not name.startswith(self.prefix)}
        return kept | prefixed

    def output(self, fields: Fields) -> Fields:
        return self._with_inner(fields, self.step.output(self._inner(fields)))

    def scaling(self, image: Field) -> Scaling | None:
        return self.step.scaling(image)

    def describe(self, name: str) -> list[Line]:
        return self.step.describe(name.removeprefix(self.prefix))

    def __call__(self, batch: Batch) -> Batch:
        seeds = batch.seeds
        if seeds is not None:
            seeds = rng.varied(seeds, self.rng_stream)
        table = batch.table
        if self.has_columns:
            assert table is not None
            table = replace(table, columns=self._inner(table.columns))
        result = self.step(replace(batch, table=table, seeds=seeds, values=self._inner(batch.values)))
        batch.values = self._with_inner(batch.values, result.values)
        return batch
