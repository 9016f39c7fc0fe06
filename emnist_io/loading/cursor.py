"""All of a loader's state: its seed, its epoch, and how much of that epoch it has delivered."""

import copy
import hashlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..base.errors import Undecodable
from ..table.field import LABEL
from ..table.table import Table
from .order import derive_seed

STATE_VERSION = 2  # Only the order of shuffle="blocks" needs it. Any other state is written as version 1.
# A peek is a pass that ends after one batch, as next(iter(loader)) does. It does not use up a restored position.
_PEEKS = 2  # With no limit, a loop that takes one batch from each pass would never advance.


@dataclass
class Position:
    """Where one pass stands."""

    epoch: int = 0
    consumed: int = 0  # samples of the epoch, on all ranks together; with the user's sampler, on this rank
    sampler_epoch: int | None = None  # the ``epoch`` of the user's sampler, which the user sets apart from ours
    restored: "Position | None" = None  # the saved position that this pass began from, if any
    batches: int = 0  # how many this pass has delivered
    order: dict[str, Any] | None = None  # with shuffle="blocks": the entries of a state that fix this epoch's order


class Cursor:
    """A saved state is the cursor's values, with the ``settings`` of the order that they are a place in.

    Several passes may be alive at once. The cursor follows the one that delivered last.
    """

    def __init__(self, seed: int | None) -> None:
        self.seed = torch.initial_seed() if seed is None else seed
        self.seed_agreed = self._seed_given = seed is not None  # Unless it is given, each rank starts with its own.
        self.next_epoch = 0
        self._position = Position()
        self._set_apart = False  # whether set_epoch has named another epoch since the last batch
        self._restored: Position | None = None  # until a pass from there has proved to be more than a peek
        self._peeks = 0

    def set_epoch(self, epoch: int) -> None:
        self.next_epoch, self._set_apart = epoch, epoch != self._position.epoch

    def start_pass(self, sampler_epoch: int | None = None) -> Position:
        """Where a new pass begins: at the restored position if that is from this epoch, and else at the start."""
        restored = self._restored
        if restored and restored.consumed and restored.sampler_epoch not in (None, sampler_epoch):
            self.next_epoch += restored.epoch == self.next_epoch  # Only the sampler was told that a new one has begun.
        if restored and restored.epoch == self.next_epoch:
            self._position = Position(restored.epoch, restored.consumed, sampler_epoch, restored, 0, restored.order)
            self._peeks += 1
            if self._peeks > _PEEKS:
                self.leave_restored(self._position)
        else:
            self._position, self._restored = Position(self.next_epoch, 0, sampler_epoch), None
            self.next_epoch += 1
        self._set_apart = False
        return self._position

    def advance(self, position: Position, consumed: int) -> None:
        """Note that the pass at ``position`` is about to deliver a batch."""
        position.consumed, self._set_apart = consumed, False
        position.batches += 1
        if position is not self._position:  # Whatever pass began in between was only a look.
            self._position, self.next_epoch = position, position.epoch + (self._restored is None)
        if self._restored and position.batches > 1:
            self.leave_restored(position)

    def leave_restored(self, position: Position) -> None:
        """The pass at ``position`` has proved to be more than a peek, so the pass after it is the next epoch."""
        if self._restored and position.restored is self._restored:
            self._restored = None
            self.next_epoch += self.next_epoch == position.epoch

    def finish(self, position: Position) -> None:
        self.leave_restored(position)
        position.epoch, position.consumed, position.restored, position.order = position.epoch + 1, 0, None, None
        self._position = self._position if self._restored else position

    def state(self, settings: dict[str, Any]) -> dict[str, Any]:
        position = self._position if self._position.consumed and not self._set_apart else Position(self.next_epoch)
        state = {
            "version": 1,
            **settings,
            **copy.deepcopy(position.order or {}),
            "seed": self.seed,
            "epoch": position.epoch,
            "consumed": position.consumed,
        }
        return state if position.sampler_epoch is None else state | {"sampler_epoch": position.sampler_epoch}

    def restore(
        self, state: dict[str, Any], settings: dict[str, Any], count: int | None, order: dict[str, Any] | None
    ) -> None:
        """``count`` is the length of an epoch, where that is known. ``order`` is as in ``Position``."""
        if not isinstance(version := state.get("version"), int) or not 1 <= version <= STATE_VERSION:
            raise ValueError(f"The state has version {version!r}, but this release reads 1..{STATE_VERSION}.")
        if absent := {*settings, "seed", "epoch", "consumed"} - state.keys():
            raise ValueError(f"The state lacks {', '.join(sorted(absent))}. It must come from Loader.state_dict().")
        # The default seed differs from run to run, so the saved one is taken over.
        for name, value in (settings | ({"seed": self.seed} if self._seed_given else {})).items():
            if state[name] != value:
                raise ValueError(f"Cannot resume: the state has {name} {state[name]!r}, but this loader has {value!r}.")
        if state["consumed"] < 0 or (count is not None and state["consumed"] > count):
            raise ValueError(f"The state has consumed {state['consumed']} of {count or 'the'} samples.")
        self.seed, self.seed_agreed = state["seed"], True
        self._position = self._restored = Position(
            state["epoch"], state["consumed"], state.get("sampler_epoch"), order=order
        )
        self._peeks, self.next_epoch, self._set_apart = 0, state["epoch"], False


def fingerprint(table: Table) -> str:
    """Text that identifies the samples in a saved state, wherever and in whichever format they are stored."""
    lead, labels = table.lead, table.columns.get(LABEL)
    rows = np.arange(lead.count)
    digest = hashlib.sha256(labels.take(rows).astype("<i8").tobytes() if labels and not labels.dtype.hasobject else b"")
    with suppress(Undecodable):  # What becomes of such a picture is for the loader to decide.
        last_row = lead.take_any_size(rows[-1:])
        for last in last_row if last_row.dtype == lead.dtype else ():  # A picture of an odd size is left out.
            digest.update(last.tobytes() if isinstance(last, np.ndarray | np.generic) else ascii(last).encode())
    subset = "" if table.rows is None else f", subset {derive_seed(table.rows.astype('<i8').tobytes().hex()):x}"
    return f"{lead.count} x {lead.shape}, {digest.hexdigest()[:16]}{subset}"
