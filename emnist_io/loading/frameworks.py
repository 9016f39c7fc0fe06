"""Lightning can drop a checkpoint's loader states, which would replay a part of the epoch. This hands them over.

A model that reads ``estimated_stepping_batches``, as OneCycleLR needs, has Lightning set up its loaders before it has
read their states. It then never loads those. No hook reaches a loader, so we add a call to the fit loop's ``reset``,
which comes after both and before the first batch.
"""

import functools
import sys
from typing import Any

_FIT_LOOPS = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")


def _after_its_epoch(state: dict[str, Any]) -> dict[str, Any]:
    """``limit_train_batches`` ends an epoch in the middle of a sampler's order, from where it need not resume."""
    if state.get("shuffle") != "sampler" or "sampler_epoch" in state or not state.get("consumed"):
        return state
    return state | {"epoch": state["epoch"] + 1, "consumed": 0}


@functools.cache
def _mend(loop_class: Any, loader_class: type) -> None:
    load = loop_class._load_combined_loader_states
    reset = loop_class.reset

    def has_ours(loop: Any) -> bool:
        return any(isinstance(loader, loader_class) for loader in getattr(loop._combined_loader, "flattened", ()))

    @functools.wraps(load)
    def load_states(loop: Any) -> None:
        if has_ours(loop) and loop.epoch_loop.batch_progress.is_last_batch:
            loop._combined_loader_states_to_load = list(map(_after_its_epoch, loop._combined_loader_states_to_load))
        load(loop)

    @functools.wraps(reset)
    def load_and_reset(loop: Any) -> None:
        if has_ours(loop):
            load_states(loop)  # It does nothing if the states are loaded already.
        reset(loop)

    loop_class._load_combined_loader_states, loop_class.reset = load_states, load_and_reset


def mend_lightning(loader_class: type) -> None:
    """It imports nothing, and changes nothing for a trainer that has no loader of this class."""
    for name in _FIT_LOOPS:
        loop_class = getattr(sys.modules.get(name), "_FitLoop", None)
        if hasattr(loop_class, "_load_combined_loader_states"):
            _mend(loop_class, loader_class)
