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
    """Return the name that a field has in one view."""
    return f"{view}/{name}"


def in_view(view: int, step: Step) -> Prefixed:
    """Return a step that runs ``step`` on the fields of one view."""
    return Prefixed(name_in(view, ""), step, rng_stream=(view + 1) * _VIEW_STREAM_SPACING, has_columns=False)


def _copied(values: Any) -> Any:
    """Copy the values that steps may write to. What custom code has returned is shared, as in torchvision."""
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
    def _view_fields(self) -> dict[str, str]:
        """The role of each new field."""
        return {name_in(view, role): role for view in range(self.count) for role in self.roles}

    @property
    def names(self) -> tuple[str, ...]:
        return *self.roles, *self._view_fields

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
    def is_splittable(self) -> bool:  # type: ignore[override]
        return not self.runs_custom_code

    def output(self, fields: Fields) -> Fields:
        others = {name: field for name, field in fields.items() if name not in self.roles}
        forked = {name: fields[role] for name, role in self._view_fields.items()}
        return output_of(self._steps, others | forked)

    def describe(self, name: str) -> list[Line]:
        if name in self.roles:
            return [Line(f"Views, {self.count} of them")]
        return lines_of(self._steps, name)

    def _forked(self, batch: Batch) -> Batch:
        """Replace the image and the mask with a copy for each view. The first view takes the original."""
        for role in self.roles:
            values = batch.values.pop(role)
            is_encoded = role == IMAGE and bool(self.decodes)
            if not is_encoded:
                values = as_images(values, role, batch.memory)
            for view in range(self.count):
                batch.values[name_in(view, role)] = values if view == 0 else _copied(values)
        return batch

    def _decoded(self, piece: Batch) -> Batch:
        """Decode each image once, and run every view's first steps on it."""
        images = decoded_together(read_deferred(piece).values[IMAGE])
        piece.values[IMAGE] = objects([image.decoded() for image in images])
        return run(self._steps, self._forked(piece))

    def __call__(self, batch: Batch) -> Batch:
        with timing.stage("transform"):
            if not self.decodes:
                return self._forked(batch)
            positions, pieces = zip(*pieces_of(batch, self.roles), strict=True)
            decoded = [self._decoded(piece) for piece in pieces]
            for role in self.roles:
                del batch.values[role]
            for name, role in self._view_fields.items():
                parts = [as_images(piece.values[name], role, batch.memory) for piece in decoded]
                batch.values[name] = joined(positions, parts, batch.memory)
            return batch
