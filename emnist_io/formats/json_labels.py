"""Labels in the JSON document that goes with each sample, in a shard or a folder."""

import numpy as np

from ..base.errors import DataError
from .labels import set_labels
from .member_fields import MemberFields, objects_in
from .parts import Options, Part
from .readings import names
from .readings.choices import NO_LABELS, NONE_FOUND, choice, doubt


def _keys(document: object, prefix: str = "json/") -> list[str]:
    """Those that hold a whole number or a short text, also one level down."""
    if not isinstance(document, dict):
        return []
    found = []
    for key, value in document.items():
        if isinstance(value, int) or (isinstance(value, str) and len(value.split()) <= 4 and key != "caption"):
            is_coordinate = key == "y" and "x" in document
            if not (is_coordinate or names.is_bookkeeping(key)):
                found.append(prefix + key)
        elif prefix.count("/") < 2:
            found += _keys(value, f"{prefix}{key}/")
    return found


def find_labels(part: Part, own: MemberFields, options: Options) -> None:
    """Takes the one key that is called a label. Any other that could be is named in a warning."""
    try:
        members = own.members("json", few=True)
        document = objects_in(members, "json")[1].take(np.zeros(1, np.int64))[0] if members else None
        keys = ["json"] if isinstance(document, int) else _keys(document)
    except DataError:
        return  # Nobody has asked for these members.
    called = [key for key in keys if names.last_step(key).lower() in names.LABEL_NAMES]
    called, why = called or list(filter(names.suggests_labels, keys)), ""
    if len(called) == 1:
        try:
            if found := own.open(called[0]):
                set_labels(part, found, part.path, called[0], options)
                part.bound["label"] = called[0]
                part.notes.append(f"labels in {called[0]!r}")
                return
        except DataError as error:
            why = f" ({error})"
    if keys := called or [key for key in keys if key not in options.claimed]:
        problem = f"{NONE_FOUND} They may be in the JSON beside each image{why}."
        part.doubts.append(doubt(part.path, problem, [*(choice(labels=key) for key in keys), NO_LABELS]))
