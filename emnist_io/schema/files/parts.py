"""From a folder's files to a part of a dataset."""

import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...base import limits
from ...base.errors import DataError, data_error
from ...codecs.suffixes import is_image_name
from ...formats import manifest, text_tables, unsupported
from ...formats.files import Folder, Folders, Partners, whole_folder
from ...formats.listing import Layered, is_clutter
from ...formats.member_fields import arrays_in, extension
from ...storage.paths import exists, expect
from ...storage.small_files import SmallFiles
from ...table.column import spread
from ...table.field import IMAGE, MASK
from ...table.in_memory import Names
from ...table.table import typed
from .. import mask_files
from ..arrays import idx
from ..axes import image_layout, layout_of
from ..choices import choice, no_labels
from ..csv.row_files import RowFiles
from ..folders import BY_PARENT, are_classes
from ..label_tables import TableInside
from ..options import Options, length_of
from ..part import Images, Labels, MissingLabels, Part
from . import samples as choosing
from .labels import cls_labels, find_labels, with_annotation_hint
from .stacks import open_stacks, without_labels

Manifest = dict[str, Any] | None


def _with_rows(part: Part, files: SmallFiles, ours: Manifest, options: Options) -> Part:
    """Open one-row CSV files, which may hold their labels too."""
    if ours:
        shape = tuple(ours["shape"])
        label = "first" if ours["labelled"] else "none"
        manifest_options = replace(options, shape=shape, label=label, pixels=ours["dtype"] == "uint8")
        rows = RowFiles(files, manifest_options, part.convention, is_ours=True)
        layout = layout_of(part.path, shape, options.shape, part.convention, channels_last=False)
    else:
        rows = RowFiles(files, options, part.convention, is_ours=False)
        layout = rows.chosen.layout(part.path, options.shape, rows.convention)
    images = Images(*typed(rows), layout, values=rows.values)
    part = replace(part, convention=rows.convention, images=images, labels=MissingLabels(rows.chosen.label_choices))
    if not options.needs_labels or rows.labels is None:
        return part
    values = part.convention.labels(rows.labels, files.place)
    return replace(part, labels=Labels(values, part.listed_classes, note=rows.chosen.why))


def _with_images(part: Part, files: SmallFiles, options: Options) -> Part:
    opened = arrays_in(files, spread(len(files)), colors=True)
    layout = image_layout(part.path, opened, options.shape, part.convention, part.is_ours)
    return replace(part, images=Images(*opened, layout)).with_note(f"{extension(files.name(0))} files")


def _part_of(
    partners: Partners, cls_files: set[bytes], ours: Manifest, options: Options, table_paths: Sequence[str] = ()
) -> Part:
    """Open the samples of ``partners`` as a part. ``table_paths`` are the files that may be a table of labels."""
    samples = partners.samples
    are_rows = samples[0].lower().endswith(b".csv")
    size_limit = limits.LINE_BYTES if are_rows else limits.IMAGE_BYTES
    files = SmallFiles(partners.folder, samples, size_limit)
    if are_rows or ours:
        table_paths = ()
    inside = TableInside(list(table_paths), partners.paths, options)
    part = replace(
        Part.of(partners.folder, options, Layered(partners, inside), manifest.description_of(ours)),
        rows=len(samples),
        keys=functools.partial(Names, len(samples), files.name),
        sample_paths=partners.paths,
        contents=inside.passed_over,
    )
    if are_rows and (options.needs_images or options.needs_labels):
        part = _with_rows(part, files, ours, options)
    elif options.needs_images:
        part = _with_images(part, files, options)

    if not options.needs_labels or isinstance(part.labels, Labels) or part.labels.choices:
        return part
    if cls_files and not are_rows:
        return replace(part, labels=cls_labels(part, files, samples, cls_files))
    return replace(part, labels=find_labels(part, partners, files, inside, options))


def _no_samples(root: str, folder: str, listed: list[bytes]) -> DataError:
    unsupported.refuse_folder(root)
    idx.refuse_folder(folder, map(os.fsdecode, listed))
    problem = "the folder has no images, nor .npy, .npz, .csv, .tar, .h5 or .parquet files."
    return data_error(folder, None, f"{problem} Pass other files by name.")


def _tables_at_top(folder: Folder, samples: list[bytes]) -> list[str]:
    at_top = sorted(os.fsdecode(name) for name in folder.names if b"/" not in name and not is_image_name(name))
    candidates = [name for name in at_top if name.lower().endswith(text_tables.SUFFIXES)]
    if not candidates:
        return []
    # 0.txt or 0.gt.txt beside 0.png is its text.
    stems = {name.partition(b".")[0] for name in samples if b"/" not in name}
    return [os.path.join(folder.path, name) for name in candidates if os.fsencode(name.partition(".")[0]) not in stems]


def _samples_among(folder: Folder, path: str, listed: list[bytes], by_suffix: bool, options: Options) -> list[bytes]:
    """Return the files of ``listed`` that are samples, in their order. They lie below ``path``."""
    samples = choosing.images_among(listed)
    if options.images_name and by_suffix:
        samples = choosing.with_suffix(folder.path, samples, options.images_name)
    if not folder.manifest:
        samples = without_labels(path, choosing.without_partners(path, samples, options))
        samples = choosing.without_previews(folder, samples, options)
    samples = samples or [name for name in listed if name.lower().endswith(b".csv")]
    if not samples:
        raise _no_samples(folder.path, path, listed)
    if not folder.manifest:
        return sorted(samples)
    if len(samples) != folder.manifest["count"]:
        problem = f"has {len(samples):,} samples, but its manifest says {folder.manifest['count']:,}."
        raise data_error(path, None, f"{problem} Copy it again.")
    return sorted(samples, key=os.path.basename)


def _refuse_detection_data(folder: Folder, samples: list[bytes], options: Options) -> None:
    """Raise for a detection dataset, whose subfolders would otherwise give a misleading error about classes."""
    if not options.looks_for_labels or samples[0].count(b"/") < 2:
        return
    if not are_classes({os.fsdecode(name.partition(b"/")[0]) for name in samples}):
        if hint := with_annotation_hint(MissingLabels(), folder.names, samples).hint:
            raise no_labels(folder.path, [], hint)


def _with_remedies(missing: MissingLabels, folder: Folder, samples: list[bytes], fields: list[str]) -> MissingLabels:
    """Add what else the folder holds in the place of labels: boxes, or masks."""
    missing = with_annotation_hint(missing, folder.names, samples)
    if fields:
        as_masks = choice("for images and masks", masks=fields[0], fields=(IMAGE, MASK))
        missing = replace(missing, choices=(as_masks, *missing.choices))
    return missing


def _of_whole_folder(folder: Folder, options: Options) -> list[Part]:
    inner, fields = choosing.field_folders(folder, options)
    path = os.path.join(folder.path, inner).rstrip("/")
    listed = folder.names
    if fields:
        starts = tuple(os.fsencode(name) + b"/" for name in fields)
        listed = [name for name in listed if not name.startswith(starts)]
    if inner:
        listed = choosing.under(listed, inner)
    samples = _samples_among(folder, path, listed, not inner, options)
    cls_files = {name for name in listed if name.endswith(b".cls")}

    if not folder.manifest:
        stacks = open_stacks(path, samples, has_cls=bool(cls_files or fields), is_whole=True, options=options)
        if stacks:
            return stacks
        if not inner:
            mask_files.refuse_paired_folders(path, samples, options)
        mask_files.refuse_mask_folders(path, samples, options)
        mask_files.refuse_masks_beside_images(path, samples)
        _refuse_detection_data(folder, samples, options)

    partners = Partners(path, samples, {name: os.path.join(folder.path, name) for name in fields}, listed)
    part = _part_of(partners, cls_files, folder.manifest, options, _tables_at_top(folder, samples))
    part = replace(part, contents=functools.partial(_contents, folder, inner, fields, samples, part))
    if inner:
        keys = functools.partial(_keys_under, part, inner)
        part = replace(part, path=folder.path, keys=keys)
        if part.images:
            part = replace(part, images=replace(part.images, name=inner))
    if options.looks_for_labels and isinstance(part.labels, MissingLabels):
        part = replace(part, labels=_with_remedies(part.labels, folder, samples, fields))
    return [part]


def _keys_under(part: Part, subfolder: str) -> Names:
    assert part.keys is not None
    return part.keys().under(subfolder)


def _contents(folder: Folder, inner: str, fields: list[str], samples: list[bytes], part: Part) -> list[str]:
    start = os.fsencode(os.path.join(inner, ""))
    beside = choosing.named_alike(folder.names, [start + name for name in samples])
    previews = []
    if b"/" in samples[0] and not inner:
        previews = [
            os.fsdecode(name) for name in set(folder.names) - set(samples) if b"/" not in name and is_image_name(name)
        ]
    return [*fields, *beside, *sorted(previews), *part.contents()]


def _cls_files_beside(folder: str, samples: list[bytes]) -> set[bytes]:
    names = [name.rpartition(b".")[0] + b".cls" for name in samples]
    paths = [os.path.join(folder, os.fsdecode(name)) for name in names]
    expect(paths)
    return {name for name, path in zip(names, paths, strict=True) if exists(path)}


def _of_listed_files(folder: Folder, options: Options) -> list[Part]:
    """Open files that are named one by one, or by a glob. If each has a label, each is a sample, whatever its name."""
    samples = folder.names
    are_all_samples = not options.images_name and len(samples) in (length_of(options.labels), length_of(options.masks))
    if not are_all_samples:
        samples = [name for name in samples if not is_clutter(os.fsdecode(name))] or samples
        if options.images_name:
            samples = choosing.with_suffix(folder.path, samples, options.images_name)
        samples = choosing.without_partners(folder.path, samples, options)
        if not samples:
            problem = "all of these files are masks. Pass the images, with masks= for these."
            raise data_error(folder.path, None, problem)
    cls_files = _cls_files_beside(folder.path, samples)

    if not folder.manifest:
        if not are_all_samples:
            samples = without_labels(folder.path, samples)
        stacks = open_stacks(folder.path, samples, has_cls=bool(cls_files), is_whole=False, options=options)
        if stacks:
            return stacks
        if not are_all_samples and not (folder.is_users_list and options.labels is not None):
            mask_files.refuse_mask_folders(folder.path, samples, options)
            mask_files.refuse_masks_beside_images(folder.path, samples)
    return [_part_of(Partners(folder.path, samples, {}, listed=None), cls_files, folder.manifest, options)]


def parts_of(source: Folders, options: Options) -> list[Part]:
    if not source.folders[0].is_whole:
        return _of_listed_files(source.folders[0], options)
    parts = [part for folder in source.folders for part in _of_whole_folder(folder, options)]
    labels = parts[0].labels
    if len(source.folders) > 1 and isinstance(labels, MissingLabels):
        hint = "If these are class folders, you may also open the folder above."
        parts[0] = replace(parts[0], labels=MissingLabels((*labels.choices, BY_PARENT), hint))
    return parts


def row_faults(path: str, options: Options) -> Iterator[str]:
    """Yield an error message for each faulty one-row CSV file. Opening the folder stops at the first."""
    folder = whole_folder(path)
    rows = sorted(name for name in folder.names if name.lower().endswith(b".csv"))
    if not rows or any(map(is_image_name, folder.names)):
        return

    def fault_in(samples: list[bytes]) -> str | None:
        try:
            _part_of(Partners(path, samples, {}, listed=None), set(), folder.manifest, options)
        except DataError as error:
            return str(error)
        return None

    # The first file sets the columns, so it must be a valid one: one that agrees with its neighbor.
    valid = next(([one] for one, other in itertools.pairwise(rows[:100]) if not fault_in([one, other])), [])

    def faults_among(samples: list[bytes]) -> Iterator[str]:
        fault = fault_in(valid + samples)
        if fault and len(samples) == 1:
            yield fault
        elif fault:
            yield from faults_among(samples[: len(samples) // 2])
            yield from faults_among(samples[len(samples) // 2 :])

    yield from faults_among(rows)
