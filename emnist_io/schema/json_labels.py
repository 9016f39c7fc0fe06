"""Labels in the JSON document that goes with each sample, in a shard or a folder."""

from dataclasses import replace

import numpy as np

from ..base.errors import DataError
from ..formats.member_fields import MemberFields, objects_in
from . import names
from .choices import choice
from .labels import labels_in
from .options import Options
from .part import Labels, MissingLabels, Part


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


def find_labels(part: Part, members: MemberFields, options: Options) -> Labels | MissingLabels:
    """Takes the one key that is called a label. Any other that could be is offered."""
    try:
        examples = members.members("json", few=True)
        document = objects_in(examples, "json")[1].take(np.zeros(1, np.int64))[0] if examples else None
    except DataError as error:  # Nobody has asked for these members, but they may be why there are no labels.
        return MissingLabels(hint=f"They may be in the JSON beside each image, but: {error}")
    keys = ["json"] if isinstance(document, int) else _keys(document)
    called = [key for key in keys if names.last_step(key).lower() in names.LABEL_NAMES]
    called = called or list(filter(names.suggests_labels, keys))
    if len(called) == 1 and (column := members.open(called[0])):
        labels = labels_in(column, part, part.path, called[0], options)
        return replace(labels, name=called[0], note=f"labels in {called[0]!r}")
    return MissingLabels(tuple(choice(labels=key) for key in called or keys if key not in options.claimed))
