"""The steps of a ``Views``. Each view's image and mask are fields of their own, with its number before their names."""

from dataclasses import dataclass
from typing import Any

from ...base import timing
from ...table.column import objects
from ...table.encoded_images import decoded_together
from ...table.field import IMAGE
from ..ops.images import Images
from .decoding import Decode
from .large_images import pieces_of, read_deferred
from .prefixed import Prefixed
from .stacking import as_images, joined
from .step import Batch, Fields, Line, Step, lines_of, output_of, run

# Seeds are varied by a view's number times this. Small numbers are for the samples of one ``dataset[indices]``.
_VIEW_STREAM_SPACING = 1 << 20


def name_in(view: int, name: str) -> str:
    return f"{view}/{name}"


def in_view(view: int, step: Step) -> Prefixed:
    """Return a step that runs ``step`` on the fields of one view."""
    return Prefixed(name_in(view, ""), step, rng_stream=(view + 1) * _VIEW_STREAM_SPACING, has_columns=False)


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
    def _steps(self) -> list[Prefixed]:
        return [in_view(view, decode) for view, decode in enumerate(self.decodes)]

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
