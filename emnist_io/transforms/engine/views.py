"""The steps of a ``Views``. Each view's image and mask are fields of their own, with its number before their names."""

from dataclasses import dataclass, replace
from typing import Any

from ...base import rng, timing
from ...table.column import objects
from ...table.encoded_images import decoded_together
from ...table.field import IMAGE, Field
from ..ops.images import Images
from .decoding import Decode
from .large_images import pieces_of, read_deferred
from .stacking import as_images, joined
from .step import Batch, Fields, Line, Scaling, Step, lines_of, output_of, run

_APART = 1 << 20  # Seeds are varied by a view's number times this. Small numbers are for the samples of one item.


def name_in(view: int, name: str) -> str:
    return f"{view}/{name}"


@dataclass(frozen=True)
class InView(Step):
    """Runs a step on the fields of one view."""

    view: int
    step: Step

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name_in(self.view, name) for name in self.step.names)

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
    def takes_parts(self) -> bool:  # type: ignore[override]
        return self.step.takes_parts

    def _inside(self, by_name: dict[str, Any]) -> dict[str, Any]:
        return {name: by_name[name_in(self.view, name)] for name in self.step.names}

    def _outside(self, by_name: dict[str, Any]) -> dict[str, Any]:
        return {name_in(self.view, name): by_name[name] for name in self.step.names}

    def output(self, fields: Fields) -> Fields:
        return fields | self._outside(self.step.output(self._inside(fields)))

    def scaling(self, image: Field) -> Scaling | None:
        return self.step.scaling(image)

    def describe(self, name: str) -> list[Line]:
        return self.step.describe(name.removeprefix(name_in(self.view, "")))

    def __call__(self, batch: Batch) -> Batch:
        seeds = None if batch.seeds is None else rng.varied(batch.seeds, (self.view + 1) * _APART)
        batch.values |= self._outside(self.step(replace(batch, seeds=seeds, values=self._inside(batch.values))).values)
        return batch


def _copied(values: Any) -> Any:
    """Our steps write to ``Images``. What the user's code has returned is shared, as it would be in torchvision."""
    if isinstance(values, list):
        return [value.copy() if isinstance(value, Images) else value for value in values]
    return values.copy()


@dataclass(frozen=True)
class Fork(Step):
    """Gives each view the image and the mask.

    With ``decodes``, which has a step for each view, the images are still encoded. A few at a time are then decoded,
    and go through all of those steps.
    """

    count: int
    roles: tuple[str, ...]
    decodes: tuple[Decode, ...] = ()

    @property
    def _steps(self) -> list[InView]:
        return [InView(view, decode) for view, decode in enumerate(self.decodes)]

    @property
    def _of_views(self) -> dict[str, str]:
        """The role of each new field."""
        return {name_in(view, role): role for view in range(self.count) for role in self.roles}

    @property
    def names(self) -> tuple[str, ...]:
        return *self.roles, *self._of_views

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return any(decode.is_random for decode in self.decodes)

    @property
    def runs_custom_code(self) -> bool:  # type: ignore[override]
        return any(decode.runs_custom_code for decode in self.decodes)

    @property
    def custom_parts(self) -> int:  # type: ignore[override]
        return sum(decode.custom_parts for decode in self.decodes)

    @property
    def takes_parts(self) -> bool:  # type: ignore[override]
        return not self.runs_custom_code

    def output(self, fields: Fields) -> Fields:
        others = {name: field for name, field in fields.items() if name not in self.roles}
        return output_of(self._steps, others | {name: fields[role] for name, role in self._of_views.items()})

    def describe(self, name: str) -> list[Line]:
        return [Line(f"Views, {self.count} of them")] if name in self.roles else lines_of(self._steps, name)

    def _forked(self, batch: Batch) -> Batch:
        for role in self.roles:
            is_encoded = role == IMAGE and self.decodes
            values = batch.values.pop(role) if is_encoded else as_images(batch.values.pop(role), role, batch.memory)
            for view in range(self.count):
                batch.values[name_in(view, role)] = _copied(values) if view else values
        return batch

    def _decoded(self, piece: Batch) -> Batch:
        pictures = decoded_together(read_deferred(piece).values[IMAGE])
        piece.values[IMAGE] = objects([picture.decoded() for picture in pictures])
        return run(self._steps, self._forked(piece))

    def __call__(self, batch: Batch) -> Batch:
        with timing.stage("transform"):
            if not self.decodes:
                return self._forked(batch)
            positions, pieces = zip(*pieces_of(batch, self.roles), strict=True)
            decoded = [self._decoded(piece) for piece in pieces]
            for role in self.roles:
                del batch.values[role]
            for name, role in self._of_views.items():
                parts = [as_images(piece.values[name], role, batch.memory) for piece in decoded]
                batch.values[name] = joined(positions, parts, batch.memory)
            return batch
