"""Guards for Lightning and Accelerate, which would lose data because they do not know what ``Loader`` adds.

Neither has a hook for a loader, so this relies on their private interfaces. Tests pin those.
"""

import functools
import sys
from typing import Any

from ..base.resources import process_group
from .sampling.sampler import Order
from .sampling.state import at_next_epoch

_FIT_LOOPS = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")


def _after_its_epoch(state: dict[str, Any]) -> dict[str, Any]:
    """Move a state from an epoch's last step to the next epoch, since Lightning then restarts all its loaders."""
    if "sampler_epoch" in state or not state["consumed"]:
        return state
    return at_next_epoch(state)


@functools.cache
def _patch_fit_loop(loop_class: Any, loader_class: Any) -> None:
    """Wrap three methods of Lightning's fit loop. The cache makes this happen only once."""
    load = loop_class._load_combined_loader_states
    reset = loop_class.reset
    on_advance_end = loop_class.on_advance_end

    def loaders_of(loop: Any) -> list[Any]:
        """Return the loaders whose state Lightning saves."""
        return [loader for loader in getattr(loop._combined_loader, "flattened", ()) if hasattr(loader, "state_dict")]

    @functools.wraps(load)
    def load_states(loop: Any) -> None:
        states = loop._combined_loader_states_to_load
        for index, loader in enumerate(loaders_of(loop)[: len(states)]):
            if isinstance(loader, loader_class) and loop.epoch_loop.batch_progress.is_last_batch:
                states[index] = _after_its_epoch(states[index])
        load(loop)

    @functools.wraps(reset)
    def load_and_reset(loop: Any) -> None:
        if any(isinstance(loader, loader_class) for loader in loaders_of(loop)):
            load_states(loop)  # It does nothing if the states are loaded already.
        reset(loop)

    @functools.wraps(on_advance_end)
    def end_epoch(loop: Any) -> None:
        for loader in loaders_of(loop):
            if isinstance(loader, loader_class):
                loader._cursor().drop_restored()  # An epoch that had one batch left would look like a peek.
        on_advance_end(loop)

    loop_class._load_combined_loader_states = load_states
    loop_class.reset = load_and_reset
    loop_class.on_advance_end = end_epoch


def patch_lightning(loader_class: type) -> None:
    """Make Lightning load a checkpoint's loader states where it would drop them and replay part of the epoch.

    A model that reads ``estimated_stepping_batches``, as OneCycleLR needs, has Lightning set up its loaders before it
    has read their states. It then never loads those. No hook reaches a loader, so we add a call to the fit loop's
    ``reset``, which comes after both and before the first batch.

    This imports nothing, and changes nothing for a trainer that has no loader of this class.
    """
    for name in _FIT_LOOPS:
        loop_class = getattr(sys.modules.get(name), "_FitLoop", None)
        if hasattr(loop_class, "_load_combined_loader_states"):
            _patch_fit_loop(loop_class, loader_class)


def refuse_second_split(order: Order | None) -> None:
    """Raise if Accelerate would lose samples. It shards a loader's batches, which must be the same on all ranks."""
    if order is None or process_group()[1] == 1:
        return
    if order.num_replicas > 1:
        harm = "splits this rank's share a second time"
    elif order.shuffle and not order.cursor.is_seed_given:
        harm = "may shuffle differently on each rank"
    else:
        return
    raise TypeError(
        f"Accelerate would replace this loader with one that {harm}, and so loses samples. Leave the loader out of "
        "prepare(), and pass it distributed=True and device=accelerator.device."
    )
