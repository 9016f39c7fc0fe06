"""A client for each kind of server."""

import os
from typing import Any

from ..names import Source
from .base import FOLDER, IN_FLIGHT, Answer, Changed, Client, IgnoresRange, Listing, Status
from .gcs import Gcs
from .http import Http
from .hub import Hub
from .s3 import S3

__all__ = ["FOLDER", "IN_FLIGHT", "Answer", "Changed", "Client", "IgnoresRange", "Listing", "Status", "client_for"]

_KINDS: dict[str, type[Client]] = {"http": Http, "https": Http, "s3": S3, "s3a": S3, "gs": Gcs, "gcs": Gcs, "hf": Hub}
_made: list[tuple[str, dict[str, Any], Client]] = []
_inherited: list[object] = []  # Closing a parent's clients in a forked child would disturb the parent's connections.


def _after_fork() -> None:
    _inherited.extend(_made)
    _made.clear()


os.register_at_fork(after_in_child=_after_fork)


def client_for(source: Source) -> Client:
    """The client for this protocol and these options. It is made once, so that its connections are used again."""
    protocol, options = source.protocol, source.options
    for made_for, made_with, client in _made:
        if made_for == protocol and (made_with is options or made_with == options):
            return client
    # As in fsspec's chained URLs, the options may be given by protocol.
    is_by_protocol = bool(options) and all(key in _KINDS for key in options)
    client = _KINDS.get(protocol, Client)(protocol, options.get(protocol, {}) if is_by_protocol else options)
    _made.append((protocol, options, client))
    return client
