"""All of a loader's state: its seed, its epoch, and how much of that epoch it has delivered."""

import copy
from dataclasses import dataclass, replace
from typing import Any

STATE_VERSION = 2  # Only the order of shuffle="blocks" needs it. Any other state is written as version 1.
_STALLED = 100  # passes from one restored position: a loop that would otherwise get the same batch for ever


@dataclass
class Position:
    """Where one pass stands."""

    epoch: int = 0
    consumed: int = 0  # samples of the epoch, on all ranks together; with the user's sampler, on this rank
    sampler_epoch: int | None = None  # the ``epoch`` of the user's sampler, which the user sets apart from ours
    restored: "Position | None" = None  # the saved position that this pass began from, if any
    batches: int = 0  # how many this pass has delivered
    first_keys: list[int] | None = None  # with the user's sampler: how this epoch's order began
    order: dict[str, Any] | None = None  # with shuffle="blocks": the entries of a state that fix this epoch's order


class Cursor:
    """A saved state is the cursor's values, with the ``settings`` of the order that they are a place in.

    Each pass is the next epoch, except that a restored position holds until a pass takes a second batch from it. So
    ``next(iter(loader))`` costs no sample. Of several passes that are alive, the one that delivered last counts.

    A signal handler may ask for the state between any two lines here, so their order matters.
    """

    def __init__(self, seed: int, is_given: bool) -> None:
        self.seed = seed
        self.seed_agreed = self._seed_given = is_given  # Unless it is given, each rank starts with its own.
        self.next_epoch = 0
        self.is_told = False  # whether set_epoch or a state has named the next epoch
        self._position = Position()  # what a state saves
        self._restored: Position | None = None
        self._passes_from_restored = 0

    def set_epoch(self, epoch: int) -> None:
        if epoch != self._position.epoch:
            self._position = Position(epoch)
        if self._restored and self._restored.epoch != epoch:
            self._restored = None
        self.next_epoch, self.is_told = epoch, True

    def start_pass(self, sampler_epoch: int | None = None) -> Position:
        restored = self._restored
        if restored and restored.consumed and restored.sampler_epoch not in (None, sampler_epoch):
            self.set_epoch(restored.epoch + 1)  # Only the sampler was told that a new epoch has begun.
        if restored := self._restored:
            self._refuse_stall(restored)
            self._position = replace(restored, sampler_epoch=sampler_epoch, restored=restored)
        else:
            self._position = Position(self.next_epoch, 0, sampler_epoch)
            self.next_epoch, self.is_told = self.next_epoch + 1, False
        return self._position

    def _refuse_stall(self, restored: Position) -> None:
        self._passes_from_restored += 1
        if self._passes_from_restored > _STALLED:
            raise RuntimeError(
                f"{_STALLED} passes have each taken only the first batch after the saved position, which is always the "
                f"same one. Keep one iterator, or leave that position with set_epoch({restored.epoch + 1})."
            )

    def advance(self, position: Position, consumed: int) -> None:
        """Note that the pass at ``position`` is about to deliver a batch."""
        position.consumed = consumed
        position.batches += 1
        self._position = position
        if position.batches > 1:
            self.leave_restored(position)
        if not self.is_told:  # Whatever pass began in between was only a look.
            self.next_epoch = position.epoch + 1

    def leave_restored(self, position: Position) -> None:
        """The pass at ``position`` is more than a peek, so the pass after it is the next epoch."""
        if self._restored and position.restored is self._restored:
            self._restored, self.next_epoch, self.is_told = None, position.epoch + 1, False

    def finish(self, position: Position) -> None:
        self.leave_restored(position)
        if not self.is_told:
            self.next_epoch = position.epoch + 1
        self._position = self._restored or Position(self.next_epoch)

    def roll_over(self, position: Position) -> None:
        """The restored epoch had nothing left, and the pass at ``position`` goes on with the next."""
        self.finish(position)
        position.epoch, position.consumed, position.restored = position.epoch + 1, 0, None
        self.next_epoch = position.epoch + 1

    def state(self, settings: dict[str, Any]) -> dict[str, Any]:
        position = self._position
        optional = {"sampler_epoch": position.sampler_epoch, "first_keys": copy.copy(position.first_keys)}
        return {
            "version": 1,
            **settings,
            **copy.deepcopy((position.consumed and position.order) or {}),
            "seed": self.seed,
            "epoch": position.epoch,
            "consumed": position.consumed,
            **{name: value for name, value in optional.items() if value is not None},
        }

    def restore(
        self, state: dict[str, Any], settings: dict[str, Any], count: int | None, order: dict[str, Any] | None
    ) -> None:
        """``count`` is the length of an epoch, where that is known. ``order`` is as in ``Position``."""
        if not isinstance(version := state.get("version"), int) or not 1 <= version <= STATE_VERSION:
            raise ValueError(f"The state has version {version!r}, but this release reads 1..{STATE_VERSION}.")
        if absent := {"dataset", "shuffle", "seed", "epoch", "consumed"} - state.keys():
            raise ValueError(f"The state lacks {', '.join(sorted(absent))}. It must come from Loader.state_dict().")
        # The default seed differs from run to run, so the saved one is taken over.
        for name, value in (settings | ({"seed": self.seed} if self._seed_given else {})).items():
            if state.get(name, value) != value:
                raise ValueError(f"Cannot resume: the state has {name} {state[name]!r}, but this loader has {value!r}.")
        if state["consumed"] < 0 or (count is not None and state["consumed"] > count):
            raise ValueError(f"The state has consumed {state['consumed']} of {count or 'the'} samples.")
        restored = Position(state["epoch"], state["consumed"], state.get("sampler_epoch"), order=order)
        restored.first_keys = state.get("first_keys")
        self.seed, self.seed_agreed = state["seed"], True
        self._position = self._restored = restored
        self.next_epoch, self.is_told, self._passes_from_restored = restored.epoch, True, 0
