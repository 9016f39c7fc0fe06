"""HDF5 files that have a group for each sample."""

import fnmatch
import functools
import posixpath
from dataclasses import replace

from ...formats.listing import ArrayFile, Listed
from ...formats.series import without_numbers
from ...table.in_memory import Names
from .. import names
from ..choices import choice, undecided
from ..folders import BY_PARENT
from ..options import Options
from ..part import MissingLabels, Part
from .finding import is_one_sample, with_roles


def _are_samples(file: ArrayFile, groups: list[str], key: str, options: Options) -> bool:
    arrays = file.gathered(groups[:1], key)
    if key not in arrays or arrays[key].encoded:
        return key in arrays
    shape = arrays[key].field.shape
    are_numbered = len({without_numbers(names.basename(group)) for group in groups}) == 1
    if are_numbered and shape == shape[:1] * 2:
        return True
    of_first_group = {}
    for name, array in arrays.items():
        count, *row = array.field.shape or [None]
        of_first_group[name] = replace(array, count=count, field=replace(array.field, shape=tuple(row)))
    return is_one_sample(file.path, of_first_group, key, options)


def sample_groups(file: ArrayFile, options: Options) -> tuple[list[str], str] | None:
    """Return the groups that are each a sample, and the name of the image within them. None if there are none.

    images= may be a name within a group, or a pattern such as "train/*/image" that also picks the groups.
    """
    given = (options.images_name or "").strip("/")
    grouped = file.grouped_arrays()
    if given in grouped:
        return None
    groups_with: dict[str, list[str]] = {}
    for key in filter(grouped.get, grouped):
        group, name = posixpath.split(key)
        if given:
            fits = name == given or fnmatch.fnmatchcase(key, given)
        else:
            fits = name not in options.taken
        if fits:
            groups_with.setdefault(name, []).append(group)

    for name, groups in sorted(groups_with.items(), key=lambda item: -len(item[1])):
        if len(groups) < 2 or names.are_subsets({*map(names.basename, groups)}):
            continue
        if not _are_samples(file, groups, name, options):
            continue
        tops = sorted({group.partition("/")[0] for group in groups})
        if names.are_subsets(tops):
            choices = [choice(images=f"{top}/*/{name}") for top in tops]
            raise undecided(file.path, "has a group for each sample, in several parts of a dataset.", choices)
        return groups, name
    return None


def with_groups(part: Part, file: ArrayFile, groups: list[str], key: str, options: Options) -> Part:
    """Return ``part`` with a sample for each of ``groups``, whose image is called ``key``."""
    arrays = file.gathered(groups, key)
    part = replace(
        part,
        fields=Listed(arrays),
        rows=len(groups),
        keys=functools.partial(Names, len(groups), groups.__getitem__),
        contents=functools.partial(file.contents_later(), groups),
    )
    if options.images_name:
        options = replace(options, images=key)
    part = with_roles(part.with_note("a group for each sample"), arrays, options, has_rows=True)
    if isinstance(part.labels, MissingLabels) and len({*map(posixpath.dirname, groups)}) > 1:
        return replace(part, labels=part.labels.with_choices(BY_PARENT))
    return part
