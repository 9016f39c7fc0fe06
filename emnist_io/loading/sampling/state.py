"""A loader's saved state.

Our own order is saved as version 1, or as version 2 with ``shuffle="blocks"``. Any other sampler's is version 3, which
adds what ``replay`` needs. Version 1 has such states too, with "sampler" for their ``shuffle``.
"""

import copy
from collections import deque
from collections.abc import Sized
from typing import Any

from ...base.resources import process_group
from .cursor import Cursor, Position
from .passes import Samplers, warn_of_new_order
from .replay import CHECKED_KEYS, Latest, Record, as_checked, generators_of, set_states
from .sampler import BLOCKS_VERSION, Order

VERSION = 3

State = dict[str, Any]

# The entries that only a pass which has begun has.
_OF_PASS = ("base_seed", "starts", "first_keys", "last_keys", "empty_batches")


def state_of(samplers: Samplers, cursor: Cursor, identity: dict[str, str]) -> State:
    position = cursor.position
    state: State = {"version": VERSION, **identity, "shuffle": samplers.shuffle}
    if order := samplers.own_order:
        state["version"] = BLOCKS_VERSION if order.blocks else 1
        if position.consumed and position.order:
            state |= position.order
    else:
        state |= _of_sampler(samplers, cursor, position)
    state |= {"seed": cursor.seed, "epoch": position.epoch, "consumed": position.consumed}
    return copy.deepcopy({name: value for name, value in state.items() if value is not None})


def _of_sampler(samplers: Samplers, cursor: Cursor, position: Position) -> State:
    record = position.record
    available = generators_of(samplers.nested)
    pending = record.pending[0] if record.pending else {}
    generators = {
        name: {"origin": origin, "state": pending[name] if name in pending else available[name].get_state()}
        for name, origin in sorted(cursor.origins.items())
        if name in available
    }
    state: State = {
        "sampler_epoch": samplers.epoch if position.sampler_epoch is None else position.sampler_epoch,
        "base_seed": position.base_seed,
        "workers_seed": cursor.workers_seed,
        "generators": generators or None,
        "starts": record.starts if generators and record.starts else None,
    }
    rank, ranks = process_group()
    fits_any_rank = not generators and (position.sampler_epoch is not None or samplers.shuffle is False)
    if ranks == 1 or not fits_any_rank:
        state |= {"rank": rank, "first_keys": record.first_keys}
        if record.latest.consumed == position.consumed:
            state["last_keys"] = as_checked(record.latest.keys[-CHECKED_KEYS:]) or None
            state["empty_batches"] = record.latest.empty_batches or None
    return state


def is_of_own_order(state: State) -> bool:
    return state["version"] < VERSION and state["shuffle"] != "sampler"


def at_next_epoch(state: State) -> State:
    """The state that a loader would have if the pass in this state had ended."""
    kept = {name: value for name, value in state.items() if name not in _OF_PASS}
    return kept | {"epoch": state["epoch"] + 1, "consumed": 0}


def check_layout(state: State) -> None:
    if not isinstance(version := state.get("version"), int) or not 1 <= version <= VERSION:
        raise ValueError(f"The state has version {version!r}, but this release reads 1..{VERSION}.")
    needed = {"dataset", "shuffle", "epoch", "consumed"} | ({"seed"} if version < VERSION else set())
    if absent := needed - state.keys():
        raise ValueError(f"The state lacks {', '.join(sorted(absent))}. It must come from Loader.state_dict().")
    if state["consumed"] < 0:
        raise ValueError(f"The state has consumed {state['consumed']} of the samples.")


def check_settings(state: State, cursor: Cursor, settings: dict[str, Any]) -> None:
    """A state may lack some of the ``settings``, but must have the seed if one was given."""
    saved = {"seed": None} | state
    if cursor.is_seed_given:
        settings = settings | {"seed": cursor.seed}
    for name, value in settings.items():
        if saved.get(name, value) != value:
            raise ValueError(f"Cannot resume: the state has {name} {saved[name]!r}, but this loader has {value!r}.")


def restore_order(state: State, order: Order, identity: dict[str, str]) -> None:
    entries = order.order_in(state)
    check_settings(state, order.cursor, identity | {"shuffle": (entries or {}).get("shuffle", order.mode)})
    if state["consumed"] > order.count:
        raise ValueError(f"The state has consumed {state['consumed']} of {order.count} samples.")
    if state["consumed"] and not is_of_own_order(state):
        warn_of_new_order("it was saved without distributed=True")
    order.cursor.seed = state.get("seed", order.cursor.seed)
    order.cursor.restore(Position(state["epoch"], state["consumed"], order=entries))


def _restore_generators(state: State, samplers: Samplers, cursor: Cursor) -> Record:
    """Lightning gives every rank the state of rank 0, whose generators suit only ranks that were seeded alike."""
    available = generators_of(samplers.nested)
    is_own = state.get("rank", 0) == process_group()[0] or "rank" not in state
    states = {}
    for name, saved in state.get("generators", {}).items():
        if name in available and (is_own or saved["origin"] == cursor.origins.get(name, available[name].origin())):
            cursor.origins[name] = saved["origin"]
            states[name] = saved["state"]
    set_states(available, states)
    starts = [{name: start[name] for name in start if name in states} for start in state.get("starts", ())]
    of_samplers = {name: states[name] for name in states if available[name].is_sampler}
    record = Record(starts, pending=deque([of_samplers] if of_samplers else []))
    if is_own:
        record.first_keys = state.get("first_keys")
        record.latest = Latest(state.get("last_keys", []), state["consumed"], state.get("empty_batches", 0))
    return record


def restore_sampler(state: State, samplers: Samplers, cursor: Cursor, identity: dict[str, str]) -> None:
    state = copy.deepcopy(state)
    shuffle = "sampler" if state["version"] < VERSION else samplers.shuffle
    check_settings(state, cursor, identity | {"shuffle": shuffle})
    position = Position(state["epoch"], state["consumed"], base_seed=state.get("base_seed"))
    position.sampler_epoch = state.get("sampler_epoch")
    is_at_end = isinstance(samplers.inner, Sized) and position.consumed >= len(samplers.inner)
    if position.sampler_epoch is None and is_at_end and samplers.epoch is not None:
        position.sampler_epoch = position.epoch  # The earliest states lack it, and the next epoch would be empty.
    samplers.set_epoch(state.get("sampler_epoch", position.epoch))
    position.record = _restore_generators(state, samplers, cursor)
    cursor.seed = state.get("seed")
    cursor.workers_seed = state.get("workers_seed")
    cursor.restore(position)
