"""Puts a dataset's transforms on its plan: what each step is given, in which order they run, and where."""

import itertools
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ..base.errors import DataWarning
from ..plans.plan import Plan
from ..plans.steps import Cast
from ..table.field import IMAGE, LABEL, MASK, Field
from ..table.table import Table
from .base import RandomApply, Transform
from .conversions import Conversion, Normalize, PILToTensor, ToDtype, ToImage, ToTensor, ToTensorOf
from .reading import Entry, drawing_once, moves_pixels, name_of, read, torchvision_name, walk
from .running import EachTarget, Run, check, output_of, resizes_pictures

Entries = tuple[Entry, ...]

_LARGE_PICTURE = 1 << 15  # bytes. For a picture this large, a Python call of its own adds no noticeable time.


def _starts_pictures(entry: Entry) -> bool:
    return torchvision_name(entry.written) == "ToPILImage"


def _to_floats(entry: Entry) -> tuple[bool, bool]:
    """Whether the entry makes floats of uint8 pixels, and whether it also divides them by 255."""
    dtype, scales = entry.step._target(torch.uint8) if isinstance(entry.step, Conversion) else (torch.uint8, False)
    return dtype.is_floating_point, dtype.is_floating_point and scales


def _ends_pictures(entry: Entry) -> bool:
    return entry.step is not None and entry.step._ends_pictures


def _fills(entries: Entries) -> list[float]:
    """The magnitudes of the entries' fill values other than 0. They hint at the scale that the user had in mind."""
    return [abs(value) for entry in walk(entries) if entry.step for value in entry.step._colours() if value]


def _takes_stored(entries: Entries) -> bool:
    """Whether the pipeline converts stored pixels itself. If not, it was written for the dataset's finished tensors."""
    for place, entry in enumerate(entries):
        if _starts_pictures(entry) or isinstance(entry.step, Normalize):
            return False
        if _ends_pictures(entry) and not isinstance(entry.step, ToImage):
            return True
        if not _to_floats(entry)[0]:
            continue
        # v2's steps take either, so the numbers in the pipeline are the best evidence: a fill of 0.5 or of 255.
        before, has_to_image = entries[:place], any(map(_ends_pictures, entries[:place]))
        if not _to_floats(entry)[1]:
            spreads = [max(each.step.std) for each in entries if isinstance(each.step, Normalize)]  # type: ignore[arg-type]
            return has_to_image and min(spreads[:1], default=2) > 1 and max(_fills(before), default=2) > 1
        if fills := _fills(before):
            return max(fills) > 1
        return has_to_image or all(each.step for each in walk(before))
    return False


def _warn_of_other_scale(entries: Entries) -> None:
    """Warns if a pipeline that is given floats in 0..1 has a part that seems to expect 0..255."""
    plain = tuple(itertools.takewhile(lambda entry: not isinstance(entry.step, Normalize), entries))
    has_to_image = any(isinstance(entry.step, ToImage) for entry in entries)
    if max(_fills(plain), default=0) > 1 and (has_to_image or all(entry.step for entry in walk(entries))):
        sign = f"has the fill {max(_fills(plain)):g}"
    elif has_to_image and plain == entries and not any(_to_floats(entry)[0] for entry in entries):
        sign = "has a ToImage() that nothing converts to floats"
    else:
        return
    remedy = "If it was written for 0..255, end it with ToTensor(), or pass dtype=torch.uint8."
    warnings.warn(f"transform is given floats in 0..1, but {sign}. {remedy}", DataWarning, stacklevel=6)


def _with_pictures(entries: Entries, on_pictures: bool, to_image: Any = None) -> Entries:
    """Marks the entries that torchvision would give a PIL image, or a ``tv_tensors.Image``."""
    marked = []
    for entry in entries:
        inner = _with_pictures(entry.inner, on_pictures, to_image)
        marked.append(replace(entry, on_pictures=on_pictures, to_image=to_image, inner=inner))
        on_pictures = _starts_pictures(entry) or (on_pictures and not _ends_pictures(entry))
        if (name := torchvision_name(entry.written)) in ("ToImage", "ToPureTensor", "ToPILImage"):
            to_image = entry.written if name == "ToImage" else None
    return tuple(marked)


def _fitted(entries: Entries, images: Field) -> Entries:
    """Checks each step against the images that will reach it.

    If our step cannot take them, an entry of torchvision's is marked to run as written, and an entry of ours raises.
    """
    fitted = []
    for entry in entries:
        if entry.step and images.dtype and len(images.shape) != 3:
            entry = entry.as_written("the samples are not images of shape (C, H, W)")
        elif any(map(_ends_pictures, walk(entry.inner))):
            entry = entry.as_written("it has a ToTensor within it")
        elif entry.inner:
            entry = replace(entry, inner=_fitted(entry.inner, images))
        elif entry.step and images.dtype:
            try:
                check(entry, images)
            except ValueError as error:
                if entry.is_ours:
                    raise ValueError(f"transform, {entry.name}: {error}") from None
                entry = entry.as_written(str(error).rstrip("."))
        fitted.append(entry)
        images = output_of((entry,), images)
    return tuple(fitted)


def _only_moves(entry: Entry) -> bool:
    """Whether the entry only rearranges pixels and fills with 0, and so does the same on any scale."""
    steps = [each.step for each in walk((entry,)) if not isinstance(each.step, RandomApply)]
    return all(step and step._geometric and not step._blends() and not any(step._colours()) for step in steps)


def _converting_late(entries: Entries, are_photographs: bool) -> Entries:
    """Moves each conversion to floats behind the crops and flips that follow it, which then have fewer bytes to move.

    That changes no value. For photographs the conversion also moves behind resizes. That rounds the resized picture to
    whole levels, but spares making floats of the full-size picture.
    """

    def may_precede(entry: Entry) -> bool:
        return _only_moves(entry) or (are_photographs and resizes_pictures(entry))

    ordered = list(entries)
    known = next(
        (place for place, entry in enumerate(entries) if any(not x.step for x in walk((entry,)))), len(entries)
    )
    for place in reversed(range(known)):
        while place + 1 < known and _to_floats(ordered[place])[0] and may_precede(ordered[place + 1]):
            ordered[place], ordered[place + 1], place = ordered[place + 1], ordered[place], place + 1
    return tuple(ordered)


def _for_mask(entries: Entries) -> Entries:
    """The entries that a mask goes through: those that move pixels, and any conversion that is meant for masks."""
    kept = []
    for entry in entries:
        if entry.mask_dtype:
            kept.append(Entry(step := ToDtype(entry.mask_dtype), step))
        elif (inner := _for_mask(entry.inner)) or (entry.step and entry.step._geometric):
            kept.append(replace(entry, inner=inner))
    return tuple(kept)


def _warn_of_fields_left_behind(plan: Plan) -> None:
    size = plan.table.fields[IMAGE].shape[-2:]
    for name, field in plan.table.fields.items():
        if name not in (IMAGE, MASK) and len(field.shape) > 1 and size in (field.shape[:2], field.shape[-2:]):
            message = (
                f"transform moves the image, but the field {name!r}, which has the image's size, comes as stored. "
                f'To move it too, pass masks={name!r} and ask for "mask" in its place.'
            )
            warnings.warn(message, DataWarning, stacklevel=5)


def _check_mask_follows(transform: Any, why: str, remedy: str) -> None:
    moves, name = moves_pixels(transform), name_of(transform)
    if moves:
        raise ValueError(f"{name} would move the image without its mask, because {why}. {remedy}")
    if moves is None:
        message = (
            f"{name} sees only the image, so the mask stays behind if it moves any pixel. {remedy} "
            "If it moves none, give it the attribute moves_pixels = False."
        )
        warnings.warn(message, DataWarning, stacklevel=4)


def _steps_for_images(entries: Entries, stored: Field, casts: tuple[Cast, ...], has_mask: bool) -> tuple[Run, ...]:
    """The steps that replace the image column's ``casts``: a Run on the host, a Run after the upload, or both."""

    def cast_first(entries: Entries) -> Entries:
        conversions = (ToDtype(cast.dtype, cast.scales) for cast in casts)
        return *(Entry(step, step) for step in conversions), *_with_pictures(entries, False)

    given, are_photographs = entries, stored.kind == "picture" and stored.dtype == torch.uint8 and not stored.stacks
    is_picture = stored.dtype == torch.uint8 and stored.shape[:1] in ((1,), (3,))
    if entries and _starts_pictures(entries[0]) and is_picture and entries[0].written.mode is None:  # type: ignore[attr-defined]
        # ToPILImage would only turn the dataset's floats back into the stored pixels, so it is left out.
        entries = entries[1:] if any(map(_ends_pictures, entries)) and _takes_stored(entries[1:]) else entries
    if takes_stored := _takes_stored(entries):
        first = next(entry for entry in entries if _ends_pictures(entry) or _to_floats(entry)[0])
        entries = _with_pictures(entries, _ends_pictures(first))
    else:
        if any(cast.scales for cast in casts) and not any(map(_starts_pictures, entries)):
            _warn_of_other_scale(entries)
        entries = cast_first(entries)
    dtype = casts[-1].dtype if casts else stored.dtype
    floats = ToTensorOf(dtype if dtype and dtype.is_floating_point else torch.float32)
    entries = tuple(replace(x, step=floats) if takes_stored and type(x.step) is ToTensor else x for x in entries)
    entries = _converting_late(_fitted(entries, stored), are_photographs)
    if stored.kind == "picture":  # ToImage does nothing here, but would keep a resize from being first.
        while len(entries) > 1 and type(entries[0].step) in (ToImage, PILToTensor) and resizes_pictures(entries[1]):
            entries = entries[1:]
    # The last steps follow the upload where they can, so that pixels cross to a GPU as bytes.
    split = len(entries)
    while split and (step := entries[split - 1].step) and step._any_device:
        split -= 1
    if not output_of(entries[:split], stored).stacks:
        split = len(entries)
    # We cannot see whether the user's code takes PIL images or tensors, so a Run for the other kind stands ready.
    otherwise, python = None, [entry for entry in walk(entries) if entry.step is None]
    if python and not has_mask and takes_stored:
        otherwise = Run(cast_first(tuple(entry.as_written("") for entry in given)))
    elif python and not has_mask and is_picture:
        otherwise = Run(_with_pictures(given, True))
    runs = Run(entries[:split], True, IMAGE, has_mask, otherwise), Run(entries[split:], False)
    return tuple(run for run in runs if run.entries)


def _left_encoded(table: Table, first: Run) -> Table:
    """The table with ``Picture``s for its images, where the steps gain by decoding those one at a time."""
    field = table.fields[IMAGE]
    if table.pictures is None or not first.on_host:
        return table
    if field.stacks and not (resizes_pictures(first.entries[0]) and table.columns[IMAGE].row_bytes >= _LARGE_PICTURE):
        return table
    spares = {name: spare for name, spare in table.spares.items() if name != IMAGE}
    fields = table.fields | {IMAGE: replace(field, shape=(field.shape[0], None, None))}
    fits = not field.stacks or first.output(fields[IMAGE]) == first.output(field)
    return replace(table.with_column(IMAGE, table.pictures), fields=fields, spares=spares) if fits else table


def transformed(plan: Plan, entries: Entries, target_transform: Callable[[Any], Any] | None) -> Plan:
    """A dataset's plan, with its ``transform`` as ``reading.read`` gave it, and its ``target_transform``."""
    steps = dict(plan.steps)
    if target_transform is not None:
        steps[LABEL] = (EachTarget(target_transform),)
    if entries:
        casts = tuple(step for step in plan.steps[IMAGE] if isinstance(step, Cast))
        runs = steps[IMAGE] = _steps_for_images(entries, plan.table.fields[IMAGE], casts, MASK in steps)
        entries = tuple(entry for run in runs for entry in run.entries)
        plan = replace(plan, table=_left_encoded(plan.table, runs[0]))
        for entry in walk(entries) if MASK in steps else ():
            if entry.step is None:
                _check_mask_follows(entry.written, entry.why, "Move pixels with the steps of emnist_io.transforms.")
        if any(moves_pixels(entry.written) for entry in entries):
            _warn_of_fields_left_behind(plan)
        if MASK in steps and (moves := _for_mask(entries)):
            steps[MASK] = (Run(moves, role=MASK),)
            steps[MASK][0].output(plan.table.fields[MASK])  # so that a fill which the mask cannot hold fails here
    return replace(plan, steps=steps)


def check_batch_transform(function: Callable[..., Any], has_mask: bool) -> None:
    """Warns or raises if a ``batch_transform`` would leave the mask behind, or make one draw for a whole batch."""
    remedy = "Pass it to the dataset as transform=, where it is just as fast."
    if has_mask:
        _check_mask_follows(function, "batch_transform is given the images alone", remedy)
    if name := drawing_once(function):
        message = f"As batch_transform, torchvision's {name} makes one draw for a whole batch. {remedy}"
        warnings.warn(message, DataWarning, stacklevel=3)


def only_augments(transform: Any) -> bool:
    """Whether a model that is trained with this transform can be evaluated on a dataset's images without it."""

    def is_optional(step: Transform | None) -> bool:
        # The random crops set a size, which the images for evaluation need not have.
        return step is not None and ((step._random and not hasattr(step, "size")) or type(step) is ToTensor)

    return all(is_optional(entry.step) for entry in walk(read(transform)))


def may_normalise(transform: Any) -> bool:
    """Whether the transform has a ``Normalize``, or code of the user's that could do the same."""
    steps = [] if transform is None else [entry.step for entry in walk(read(transform))]
    return any(step is None or isinstance(step, Normalize) for step in steps)


def normalises(transform: Any) -> bool:
    return transform is not None and any(isinstance(entry.step, Normalize) for entry in walk(read(transform)))
