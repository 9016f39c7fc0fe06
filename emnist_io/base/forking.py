"""Keeps a forked process from freeing what only its parent can free."""

import os
import weakref
from typing import Any

_parent_only: "weakref.WeakSet[Any]" = weakref.WeakSet()
_inherited: list[Any] = []


def never_free_in_child(owner: Any) -> None:
    """Keep ``owner`` alive in every forked child. Use it for an object that owns threads, streams or pinned memory.

    A worker inherits its parent's garbage too. Collecting that would wait for threads that the worker lacks, or call
    CUDA, which aborts it.
    """
    _parent_only.add(owner)


os.register_at_fork(after_in_child=lambda: _inherited.extend(_parent_only))
