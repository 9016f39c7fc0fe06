"""A loader's position: its epoch, and how much of that epoch it has delivered."""

from dataclasses import dataclass, field, replace
from typing import Any

from .replay import Record

_STALLED = 100  # passes from one restored position: a loop that would otherwise get the same batch for ever


@dataclass
class Position:
    """The progress of one pass."""

    epoch: int = 0
    consumed: int = 0  # samples of the epoch. With an Order, those of all ranks together.
    batches: int = 0  # how many this pass has delivered
    restored: "Position | None" = None  # the saved position that this pass began from, if any

    # With an Order:
    end: int = 0  # what ``consumed`` is after the last batch
    order: dict[str, Any] | None = None  # with shuffle="blocks": the entries of a state that fix this epoch's order

    # With any other sampler:
    sampler_epoch: int | None = None  # its own ``epoch``, if it has one
    base_seed: int | None = None  # what torch draws for each pass, unless the loader has a seed
    record: Record = field(default_factory=Record)


class Cursor:
    """A loader's seed, epoch and position.

    Each pass is the next epoch, except that a restored position holds until a pass takes a second batch from it. So
    ``next(iter(loader))`` costs no sample. Of several passes that are alive, the one that delivered last counts.

    A seed that the user did not give yields to that of a saved state. With no seed at all, torch's base seeds are used.

    A signal handler may ask for the state between any two lines here, so their order matters.
    """

    def __init__(self, seed: int | None, is_seed_given: bool) -> None:
        self.seed = seed
        self.is_seed_given = is_seed_given
        self.next_epoch = 0
        self.position = Position()  # what a state saves
        self.restored: Position | None = None
        self.origins: dict[str, Any] = {}  # of the generators that the sampler has used. See ``replay``.
        self.workers_seed: int | None = None  # the last pass's base seed, with persistent workers
        self._is_told = False  # whether set_epoch or a state has named the next epoch
        self._passes_from_restored = 0

    @property
    def is_unfinished(self) -> bool:
        """Whether the last pass of an ``Order`` was left early, and the next epoch has not been named since."""
        return not self._is_told and self.position.consumed < self.position.end

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.position.epoch:
            self.position = Position(epoch)
        if self.restored and self.restored.epoch != epoch:
            self.restored = None
        self.next_epoch = epoch
        self._is_told = True

    def start_pass(self) -> Position:
        """Return the position of a new pass: the restored one if there is any, or else the start of the next epoch."""
        if restored := self.restored:
            self._refuse_stall(restored)
            self.position = replace(restored, restored=restored, record=restored.record.copy())
        else:
            self.position = Position(self.next_epoch)
            self.next_epoch += 1
            self._is_told = False
        return self.position

    def _refuse_stall(self, restored: Position) -> None:
        self._passes_from_restored += 1
        if self._passes_from_restored > _STALLED:
            raise RuntimeError(
                f"{_STALLED} passes have each taken only the first batch after the saved position, which is always the "
                f"same one. Keep one iterator, or leave that position with set_epoch({restored.epoch + 1})."
            )

    def advance(self, position: Position, consumed: int) -> None:
        """Record that the pass at ``position`` is about to deliver a batch."""
        position.consumed = consumed
        position.batches += 1
        self.position = position
        if self.restored and position.batches > 1:
            self._leave_restored(position)
        if not self._is_told:  # Whatever pass began in between was only a peek.
            self.next_epoch = position.epoch + 1

    def _leave_restored(self, position: Position) -> None:
        """Forget the restored position if this pass began there. It is more than a peek, so the next epoch follows."""
        if self.restored and position.restored is self.restored:
            self.restored = None
            self.next_epoch = position.epoch + 1
            self._is_told = False

    def finish(self, position: Position) -> None:
        """Record that the pass at ``position`` has reached its end."""
        self._leave_restored(position)
        if not self._is_told:
            self.next_epoch = position.epoch + 1
        self.position = self.restored or Position(self.next_epoch)

    def drop_restored(self) -> None:
        """End the restored epoch, however few batches were taken from it."""
        if self.restored:
            self.set_epoch(self.restored.epoch + 1)

    def restore(self, position: Position) -> None:
        self.position = self.restored = position
        self.next_epoch = position.epoch
        self._is_told = True
        self._passes_from_restored = 0
