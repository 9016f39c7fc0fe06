"""What a store needs to know of a remote file."""

from dataclasses import dataclass, field

from ..files import File
from ..urls.clients import Status
from ..urls.names import Source


@dataclass(unsafe_hash=True)
class RemoteVersion(File):
    """One version of a remote object. Each request checks that version, so ``check`` has nothing to do."""

    source: Source = field(compare=False, repr=False)
    status: Status
    key: str  # which names its segments in the disk cache

    def check(self, descriptor: int | None = None) -> None:
        pass
