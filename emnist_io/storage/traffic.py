"""How much this process has read from disks and from servers, for the profiler."""

import resource
from collections import Counter

_counted = Counter[str]()


def note_fetched(size: int) -> None:
    _counted["network"] += size  # Two threads may lose a count, which does no harm.


def so_far() -> dict[str, int]:
    """In bytes. What the page cache had does not count."""
    return {"disk": 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock, "network": _counted["network"]}
