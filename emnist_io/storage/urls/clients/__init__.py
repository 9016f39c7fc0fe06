"""A client for each kind of server.

HTTP, S3, Google's storage and the Hub are read by our own requests, with the sessions or credentials of fsspec's
drivers. The drivers' own reads check neither a response's status nor the object's version. obstore is no substitute: it
fetches ranges only 0.9 to 1.2 times as fast, lists HTTP folders only through WebDAV, and does not support the Hub.
"""

import os
from typing import Any

from ..names import Source
from .base import FOLDER, IN_FLIGHT, Answer, Changed, Client, IgnoresRange, Listing, Status
from .gcs import Gcs
from .http import Http
from .hub import Hub
from .s3 import S3

__all__ = ["FOLDER", "IN_FLIGHT", "Answer", "Changed", "Client", "IgnoresRange", "Listing", "Status", "client_for"]

_CLIENT_CLASSES: dict[str, type[Client]] = {
    "http": Http,
    "https": Http,
    "s3": S3,
    "s3a": S3,
    "gs": Gcs,
    "gcs": Gcs,
    "hf": Hub,
}
_made: list[tuple[str, dict[str, Any], Client]] = []
_inherited: list[object] = []  # Closing a parent's clients in a forked child would disturb the parent's connections.


def _after_fork() -> None:
    _inherited.extend(_made)
    _made.clear()


os.register_at_fork(after_in_child=_after_fork)


def client_for(source: Source) -> Client:
    """Return the client for this protocol and these options. It is made once, so that its connections are reused."""
    protocol = source.protocol
    options = source.options
    for made_for, made_with, client in _made:
        if made_for == protocol and (made_with is options or made_with == options):
            return client
    # As in fsspec's chained URLs, the options may be given by protocol.
    client_options = options
    if options and all(key in _CLIENT_CLASSES for key in options):
        client_options = options.get(protocol, {})
    client_class = _CLIENT_CLASSES.get(protocol, Client)
    client = client_class(protocol, client_options)
    _made.append((protocol, options, client))
    return client
