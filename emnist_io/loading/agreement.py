"""How ranks that split a loader come to one seed and one epoch.

A broadcast would hang a rank that iterates alone. So the ranks meet in the process group's store, under a key that is
the same for all of them: the loader's kind, the collectives that the group has run, and the passes begun since then.
"""

from contextlib import suppress
from datetime import timedelta

from torch import distributed

from ..base.resources import process_group

_WAIT_FOR_RANK_0 = timedelta(seconds=5)  # After that another rank's values count. They are still the same for all.


def has_peers() -> bool:
    return process_group()[1] > 1


def _store() -> "distributed.Store":
    return distributed.distributed_c10d._get_default_store()


def _collectives() -> int:
    with suppress(RuntimeError):  # MPI keeps no count.
        return int(distributed.group.WORLD._get_sequence_number_for_group())  # type: ignore[union-attr]
    return 0


def next_meeting(kind: str) -> str:
    """The key of the pass that begins now. Every pass of a split loader takes one."""
    moment = f"emnist_io/{kind}/{_collectives()}"
    return f"{moment}/{_store().add(f'{moment}/rank {distributed.get_rank()}', 1)}"


def wait_for_proposal(meeting: str) -> bool:
    """Whether another rank came in time."""
    with suppress(distributed.DistError):
        _store().wait([meeting], _WAIT_FOR_RANK_0)
        return True
    return False


def first_proposal(meeting: str, seed: int, epoch: int) -> tuple[int, int]:
    """The seed and the epoch of the rank that came to the meeting first."""
    agreed_seed, agreed_epoch = _store().compare_set(meeting, "", f"{seed} {epoch}").split()
    return int(agreed_seed), int(agreed_epoch)
