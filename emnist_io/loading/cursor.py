"""All of a loader's state: its seed, its epoch, and how much of that epoch it has delivered."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..table.field import LABEL
from ..table.table import Table
from .order import derive_seed

STATE_VERSION = 1


@dataclass
class Position:
    """Where one pass stands."""

    epoch: int = 0
    consumed: int = 0  # samples of the epoch, on all ranks together; with the user's sampler, on this rank


class Cursor:
    """A saved state is the cursor's values, with the ``settings`` of the order that they are a place in."""

    def __init__(self, seed: int | None) -> None:
        self.seed = torch.initial_seed() if seed is None else seed
        self.seed_agreed = self._seed_given = seed is not None  # Unless it is given, each rank starts with its own.
        self.next_epoch = 0
        self._position, self._resuming = Position(), False

    def start_pass(self) -> Position:
        """The pass advances the position as it delivers. A restored one counts only in the epoch that it is from."""
        resumes = self._resuming and self._position.epoch == self.next_epoch
        self._position = Position(self.next_epoch, self._position.consumed if resumes else 0)
        self._resuming, self.next_epoch = False, self.next_epoch + 1
        return self._position

    def state(self, settings: dict[str, Any]) -> dict[str, Any]:
        consumed = self._position.consumed
        epoch = self._position.epoch if consumed or self._resuming else self.next_epoch
        return {"version": STATE_VERSION, **settings, "seed": self.seed, "epoch": epoch, "consumed": consumed}

    def restore(self, state: dict[str, Any], settings: dict[str, Any], count: int | None) -> None:
        """``count`` is the length of an epoch, where that is known."""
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
        self._position, self._resuming = Position(state["epoch"], state["consumed"]), True


def fingerprint(table: Table) -> str:
    """The same for the same samples, wherever and in whichever format they are stored."""
    lead, labels = table.lead, table.columns.get(LABEL)
    rows = np.arange(lead.count)
    digest = hashlib.sha256(labels.take(rows).astype("<i8").tobytes() if labels and not labels.dtype.hasobject else b"")
    for last in lead.take(rows[-1:]):
        digest.update(last.tobytes() if isinstance(last, np.ndarray | np.generic) else ascii(last).encode())
    subset = "" if table.rows is None else f", subset {derive_seed(table.rows.astype('<i8').tobytes().hex()):x}"
    return f"{lead.count} x {lead.shape}, {digest.hexdigest()[:16]}{subset}"
