"""Set aside the columns of a CSV file that are neither pixels nor the label, so that the rest parses as usual."""

from dataclasses import replace

from ...base.errors import data_error
from ...codecs.text import fields, is_blank
from ...table.field import LABEL
from ..parts import Convention, Options, image_size, square_side
from .columns import INDEX_NAMES, LABEL_NAMES, shape_in_names
from .dialect import Top, unnumbered


def _label_among(path: str, names: list[str], others: list[int], options: Options) -> int | None:
    if LABEL not in options.roles or options.label == "none" or not others:
        return None
    if options.label in ("first", "last"):
        return others[0 if options.label == "first" else -1]
    free = [place for place in others if names[place] not in options.claimed]
    known = [place for place in others if names[place].lower() in LABEL_NAMES]
    found = (
        [place for place in others if names[place] == options.label]
        if options.label
        else [x for x in known if x in free] or known
    )
    if len(found) != 1 and (free or options.label):
        listed = ", ".join(repr(names[place]) for place in others)
        raise data_error(path, "header", f'the label is one of {listed}. Pass label= with its name, or label="none".')
    return found[0] if len(found) == 1 else None


def set_aside(path: str, top: Top, options: Options, convention: Convention) -> tuple[Top, Options]:
    """How to read what is left. A file with no more than row numbers and a label beside its pixels is not changed."""
    names = top.names or []
    others = unnumbered(names)
    pixels = sorted(set(range(len(names))) - set(others))
    if not others or not pixels or pixels[-1] - pixels[0] + 1 != len(pixels):
        return top, options
    size = image_size(options, convention)
    if not (len(pixels) == size if size else square_side(len(pixels)) or shape_in_names(names)):
        return top, options
    claimed = any(names[place] in options.claimed for place in others)
    others = [place for place in others if place or names[0].lower() not in INDEX_NAMES or options.label == names[0]]
    if len(others) <= (LABEL in options.roles) and not claimed:
        return top, options
    label = _label_among(path, names, others, options)
    kept = [names[place] for place in ([] if label is None else [label]) + pixels]
    dialect = replace(top.dialect, columns=len(kept), trailing=False)
    cut = pixels[0], len(names) - 1 - pixels[-1] + top.dialect.trailing, label
    return Top(dialect, kept, top.skip, cut), replace(options, label="none" if label is None else kept[0])


def without_further(block: bytes, top: Top) -> bytes:
    """Whole lines, each with only its label and its pixels. A line that is too short is left for the parser to name."""
    assert top.cut is not None
    (before, after, label), delimiter = top.cut, top.dialect.delimiter.encode()
    pixels = top.dialect.columns - (label is not None)
    kept = []
    for line in block.split(b"\n")[:-1]:
        if b'"' in line or delimiter == b" ":
            cells = [cell.encode() for cell in fields(line.decode(errors="replace"), top.dialect.delimiter)]
            cells[before : len(cells) - after] = [delimiter.join(cells[before : len(cells) - after])]
        else:
            cells = line.rstrip(b"\r").split(delimiter, before)
            cells[-1:] = cells[-1].rsplit(delimiter, after)
        if len(cells) == before + 1 + after and not (
            len(line) < 2 * pixels and is_blank(line.decode(errors="replace"))
        ):
            own = [] if label is None else [cells[label if label < before else label - pixels + 1]]
            line = delimiter.join([*own, cells[before]])
        kept.append(line)
    return b"\n".join(kept) + b"\n"
