"""A loader's saved state.

An ``Order`` is saved as version 1, or as version 2 with ``shuffle="blocks"``. Any other sampler is saved as version 3,
which adds what ``replay`` needs. Other samplers have states of version 1 too, with "sampler" for their ``shuffle``.
"""

import copy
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
    """Return the state to save. ``identity`` holds the entries that identify the dataset."""
    position = cursor.position
    state: State = {"version": VERSION, **identity, "shuffle": samplers.shuffle}
    if order := samplers.own_order:
        state["version"] = BLOCKS_VERSION if order.blocks else 1
        if position.consumed and position.order:
            state |= position.order
    else:
        state |= _sampler_entries(samplers, cursor, position)
    state |= {"seed": cursor.seed, "epoch": position.epoch, "consumed": position.consumed}
    return copy.deepcopy({name: value for name, value in state.items() if value is not None})


def _generator_entries(samplers: Samplers, cursor: Cursor, record: Record) -> State:
    """Return the origin and the state of each generator that the sampler has used."""
    available = generators_of(samplers.nested)
    pending = record.due_states()
    entries = {}
    for name, origin in sorted(cursor.origins.items()):
        if name not in available:
            continue
        if name in pending:
            entries[name] = {"origin": origin, "state": pending[name]}
        else:
            entries[name] = {"origin": origin, "state": available[name].get_state()}
    return entries


def _sampler_entries(samplers: Samplers, cursor: Cursor, position: Position) -> State:
    """Return the entries that version 3 adds. The caller drops those that are None."""
    record = position.record
    generators = _generator_entries(samplers, cursor, record)
    sampler_epoch = position.sampler_epoch
    if sampler_epoch is None:
        sampler_epoch = samplers.epoch
    state: State = {
        "sampler_epoch": sampler_epoch,
        "base_seed": position.base_seed,
        "workers_seed": cursor.workers_seed,
    }
    if generators:
        state["generators"] = generators
        state["starts"] = record.starts or None
    rank, ranks = process_group()
    fits_any_rank = not generators and (position.sampler_epoch is not None or samplers.shuffle is False)
    if ranks == 1 or not fits_any_rank:
        state |= {"rank": rank, "first_keys": record.first_keys}
        if record.latest.consumed == position.consumed:
            state["last_keys"] = as_checked(record.latest.keys[-CHECKED_KEYS:]) or None
            state["empty_batches"] = record.latest.empty_batches or None
    return state


def is_of_own_order(state: State) -> bool:
    """Return whether the state was saved with an ``Order``."""
    return state["version"] < VERSION and state["shuffle"] != "sampler"


def at_next_epoch(state: State) -> State:
    """Return the state that a loader would have if the pass in ``state`` had ended."""
    kept = {name: value for name, value in state.items() if name not in _OF_PASS}
    return kept | {"epoch": state["epoch"] + 1, "consumed": 0}


def check_layout(state: State) -> None:
    """Raise if ``state`` has an unknown version, lacks an entry or has a negative position."""
    version = state.get("version")
    if not isinstance(version, int) or not 1 <= version <= VERSION:
        raise ValueError(f"The state has version {version!r}, but this release reads 1..{VERSION}.")
    needed = {"dataset", "shuffle", "epoch", "consumed"}
    if version < VERSION:
        needed.add("seed")
    if absent := needed - state.keys():
        raise ValueError(f"The state lacks {', '.join(sorted(absent))}. It must come from Loader.state_dict().")
    if state["consumed"] < 0:
        raise ValueError(f"The state has consumed {state['consumed']} of the samples.")


def check_settings(state: State, cursor: Cursor, settings: dict[str, Any]) -> None:
    """Raise if ``state`` contradicts ``settings``. It may lack some, but must have the seed if the user gave one."""
    saved = {"seed": None} | state
    if cursor.is_seed_given:
        settings = settings | {"seed": cursor.seed}
    for name, value in settings.items():
        if saved.get(name, value) != value:
            raise ValueError(f"Cannot resume: the state has {name} {saved[name]!r}, but this loader has {value!r}.")


def restore_order(state: State, order: Order, identity: dict[str, str]) -> None:
    """Check ``state``, and move ``order`` to its position."""
    entries = order.order_entries(state)
    shuffle = order.mode
    if entries:
        shuffle = entries.get("shuffle", shuffle)
    check_settings(state, order.cursor, identity | {"shuffle": shuffle})
    if state["consumed"] > order.count:
        raise ValueError(f"The state has consumed {state['consumed']} of {order.count} samples.")
    if state["consumed"] and not is_of_own_order(state):
        warn_of_new_order("it was saved without distributed=True")
    order.cursor.seed = state.get("seed", order.cursor.seed)
    order.cursor.restore(Position(state["epoch"], state["consumed"], order=entries))


def _restore_generators(state: State, samplers: Samplers, cursor: Cursor) -> Record:
    """Set the generators to their saved states, and return the record for replaying the epoch.

    Lightning gives every rank the state of rank 0, whose generators suit only ranks that were seeded alike.
    """
    available = generators_of(samplers.nested)
    is_this_ranks = state.get("rank", 0) == process_group()[0] or "rank" not in state
    states = {}
    for name, saved in state.get("generators", {}).items():
        if name not in available:
            continue
        if is_this_ranks or saved["origin"] == cursor.origins.get(name, available[name].origin()):
            cursor.origins[name] = saved["origin"]
            states[name] = saved["state"]
    set_states(available, states)

    record = Record()
    for start in state.get("starts", ()):
        record.starts.append({name: start[name] for name in start if name in states})
    sampler_states = {name: states[name] for name in states if available[name].is_sampler}
    if sampler_states:
        record.pending.append(sampler_states)
    if is_this_ranks:
        record.first_keys = state.get("first_keys")
        record.latest = Latest(state.get("last_keys", []), state["consumed"], state.get("empty_batches", 0))
    return record


def restore_sampler(state: State, samplers: Samplers, cursor: Cursor, identity: dict[str, str]) -> None:
    """Check ``state``, and prepare a sampler that is not an ``Order`` to replay its epoch up to that position."""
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
