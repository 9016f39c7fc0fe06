"""Resuming any sampler but an ``Order``, by running it again from the RNG states that it began its epoch with.

A sampler may draw from torch's, Python's or NumPy's global generator or from a ``generator`` of its own, and it may
have a ``state_dict``. All of these are called generators here.
"""

import copy
import random
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from ...datasets.indices import is_one_index
from .order import derive_seed
from .torch_samplers import torch_class_of

CHECKED_KEYS = 8  # at each end of what a pass has delivered. They show whether a replay gives the same.

States = dict[str, Any]  # the state of each generator, by its name


class Generator(NamedTuple):
    """Access to the state of an RNG, or of a sampler that has a ``state_dict``."""

    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]
    origin: Callable[[], Any]  # It is equal on ranks that were seeded alike, which can then share a state.
    is_sampler: bool = False


Generators = dict[str, Generator]


def as_plain(value: Any) -> Any:
    """Return ``value`` with lists instead of tuples, arrays and tensors, so that it can be compared and saved."""
    if isinstance(value, dict):
        return {key: as_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return value.tolist()
    return value


def _get_torch(generator: torch.Generator) -> str:
    return generator.get_state().numpy().tobytes().hex()


def _set_torch(generator: torch.Generator, state: str) -> None:
    generator.set_state(torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8))


def _of_torch(generator: torch.Generator) -> Generator:
    return Generator(partial(_get_torch, generator), partial(_set_torch, generator), generator.initial_seed)


def _get_python() -> list[Any]:
    version, words, gauss = random.getstate()
    return [version, list(words), gauss]


def _set_python(state: list[Any]) -> None:
    version, words, gauss = state
    random.setstate((version, tuple(words), gauss))


def _get_numpy() -> dict[str, Any]:
    return dict(as_plain(np.random.get_state(legacy=False)))


def _is_stateful(sampler: Any) -> bool:
    return hasattr(sampler, "state_dict") and hasattr(sampler, "load_state_dict")


def _of_sampler(sampler: Any) -> Generator:
    return Generator(
        lambda: copy.deepcopy(sampler.state_dict()),
        lambda state: sampler.load_state_dict(copy.deepcopy(state)),
        lambda: derive_seed(as_plain(sampler.state_dict())),
        is_sampler=True,
    )


def generators_of(samplers: Sequence[Any]) -> Generators:
    """Return all the generators that these samplers could use, by the names that a state saves them under."""
    generators = {"torch": _of_torch(torch.default_generator)}
    if not all(map(torch_class_of, samplers)):
        # Python and NumPy do not keep their seeds, and scripts seed them together with torch.
        generators["random"] = Generator(_get_python, _set_python, torch.initial_seed)
        generators["numpy"] = Generator(_get_numpy, np.random.set_state, torch.initial_seed)
    attributes = [getattr(sampler, "generator", None) for sampler in samplers]
    torch_generators = [generator for generator in attributes if isinstance(generator, torch.Generator)]
    for number, generator in enumerate(torch_generators):
        generators[f"generator {number}"] = _of_torch(generator)
    for number, sampler in enumerate(filter(_is_stateful, samplers)):
        generators[f"sampler {number}"] = _of_sampler(sampler)
    return generators


def sampler_states(generators: Generators) -> States:
    """Return the states of the samplers that have a ``state_dict``."""
    return {name: generator.get_state() for name, generator in generators.items() if generator.is_sampler}


def set_states(generators: Generators, states: States) -> None:
    for name, state in states.items():
        generators[name].set_state(state)


def as_checked(keys: Any) -> list[int]:
    """Return those of a batch's keys that can be saved and compared."""
    return [int(key) for key in keys if is_one_index(key)]


class Latest(NamedTuple):
    """The last batch of a pass that had samples, and the empty ones since."""

    keys: Any = ()
    consumed: int = 0  # samples of the epoch, after that batch
    empty_batches: int = 0


@dataclass
class Record:
    """The information needed to replay a pass's sampler.

    A sampler starts in two stages, between which other code may draw: when ``iter`` is called on it, and when it is
    first asked for indices.
    """

    starts: list[States] = field(
        default_factory=list
    )  # for each stage, the generators that it used, as they were before
    first_keys: list[int] | None = None  # how the order began
    pending: deque[States] = field(default_factory=deque)  # the samplers' states before each undelivered batch
    latest: Latest = Latest()

    def due_states(self) -> States:
        """Return the samplers' states from before the next undelivered batch, which are empty if there is none."""
        if not self.pending:
            return {}
        return self.pending[0]

    def copy(self) -> "Record":
        return Record(list(self.starts), self.first_keys, deque(self.pending), self.latest)


class Recorder:
    """A writer of a ``Record``: it notes which generators each stage uses, and replays a stage that is recorded."""

    def __init__(self, generators: Generators, record: Record, origins: dict[str, Any]) -> None:
        self._generators = generators
        self._record = record
        self._origins = origins
        self._stage = 0
        self.used_unrecorded = False  # whether a stage has used a generator that the record lacked

    @contextmanager
    def stage(self) -> Iterator[None]:
        """Record or replay the next stage of the sampler's start. A replay leaves the RNGs as they were."""
        starts = self._record.starts
        saved = starts[self._stage] if self._stage < len(starts) else {}
        rngs = {name: generator for name, generator in self._generators.items() if not generator.is_sampler}
        interrupted = {name: rngs[name].get_state() for name in saved if name in rngs}
        try:
            set_states(self._generators, saved)
            before = {name: generator.get_state() for name, generator in rngs.items()}
            of_samplers: States = {}
            if self._stage == 0:
                of_samplers = sampler_states(self._generators)
            self._note_origins(of_samplers)
            yield
            used = {name: state for name, state in before.items() if rngs[name].get_state() != state}
        finally:
            set_states(self._generators, interrupted)
        self._note_origins(used)
        start = used | of_samplers
        if start.keys() - saved.keys():
            self.used_unrecorded = True
        starts[self._stage : self._stage + 1] = [start]  # Replaces the stage's entry, or appends it.
        self._stage += 1

    def _note_origins(self, states: States) -> None:
        for name in states.keys() - self._origins.keys():
            self._origins[name] = self._generators[name].origin()
