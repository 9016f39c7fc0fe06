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
    """Return the keys that hold a whole number or a short text, also one level down."""
    if not isinstance(document, dict):
        return []
    keys = []
    for key, value in document.items():
        is_short_text = isinstance(value, str) and len(value.split()) <= 4 and key != "caption"
        if isinstance(value, int) or is_short_text:
            is_coordinate = key == "y" and "x" in document
            if not (is_coordinate or names.is_bookkeeping(key)):
                keys.append(prefix + key)
        elif prefix.count("/") < 2:
            keys += _keys(value, f"{prefix}{key}/")
    return keys


def _first_document(members: MemberFields) -> object:
    examples = members.members("json", few=True)
    if not examples:
        return None
    _, column = objects_in(examples, "json")
    return column.take(np.zeros(1, np.int64))[0]


def find_labels(part: Part, members: MemberFields, options: Options) -> Labels | MissingLabels:
    """Return the labels under the one key that is called a label, or else offer each key that could be."""
    try:
        document = _first_document(members)
    except DataError as error:  # Nobody has asked for these members, but they may be why there are no labels.
        return MissingLabels(hint=f"They may be in the JSON beside each image, but: {error}")
    keys = ["json"] if isinstance(document, int) else _keys(document)
    named = [key for key in keys if names.basename(key).lower() in names.LABEL_NAMES]
    if not named:
        named = list(filter(names.suggests_labels, keys))
    if len(named) == 1:
        (key,) = named
        if column := members.open(key):
            labels = labels_in(column, part, part.path, key, options)
            return replace(labels, name=key, note=f"labels in {key!r}")
    return MissingLabels(tuple(choice(labels=key) for key in named or keys if key not in options.claimed))
