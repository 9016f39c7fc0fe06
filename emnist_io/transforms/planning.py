"""Puts a dataset's transforms on its plan: what each step is given, in which order they run, and where."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ..base.errors import DataWarning
from ..plans.plan import Plan
from ..plans.steps import Cast
from ..table.field import IMAGE, LABEL, MASK, Field
from .base import RandomApply, Transform
from .conversions import Conversion, Normalize, ToDtype, ToImage, ToTensor, ToTensorOf
from .reading import Entry, drawing_once, moves_pixels, name_of, read, torchvision_name, walk
from .running import EachTarget, Run, check, output_of

Entries = tuple[Entry, ...]


def _starts_pictures(entry: Entry) -> bool:
    return torchvision_name(entry.written) == "ToPILImage"


def _to_floats(entry: Entry) -> tuple[bool, bool]:
    """Whether the entry makes floats of uint8 pixels, and whether it also divides them by 255."""
    dtype, scales = entry.step._target(torch.uint8) if isinstance(entry.step, Conversion) else (torch.uint8, False)
    return dtype.is_floating_point, dtype.is_floating_point and scales


def _ends_pictures(entry: Entry) -> bool:
    return entry.step is not None and entry.step._ends_pictures


def _takes_stored(entries: Entries) -> bool:
    """Whether the pipeline was written for stored pixels, as it converts them itself, or for the dataset's tensors."""
    for place, entry in enumerate(entries):
        if _starts_pictures(entry) or isinstance(entry.step, Normalize):
            return False
        if isinstance(entry.step, ToImage):
            later = [each for each in entries[place:] if _to_floats(each)[0] or isinstance(each.step, Normalize)]
            return bool(later) and _to_floats(later[0])[0]
        if _ends_pictures(entry):
            return True
        if _to_floats(entry)[0]:
            # v2 pipelines for tensors end in a scaling ToDtype. A fill of 0.5 before it would be meant for floats.
            before = [each.step for each in walk(entries[:place])]
            known = all(step and not any(0 < abs(value) <= 1 for value in step._colours()) for step in before)
            return known and _to_floats(entry)[1]
    return False


def _with_pictures(entries: Entries, on_pictures: bool) -> Entries:
    """Marks the entries that torchvision would give a PIL image."""
    marked = []
    for entry in entries:
        marked.append(replace(entry, on_pictures=on_pictures, inner=_with_pictures(entry.inner, on_pictures)))
        on_pictures = _starts_pictures(entry) or (on_pictures and not _ends_pictures(entry))
    return tuple(marked)


def _fitted(entries: Entries, images: Field) -> Entries:
    """A step of torchvision's that ours cannot stand in for on such images runs as written. One of ours raises."""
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
                if type(entry.written) is type(entry.step):
                    raise ValueError(f"transform, {entry.name}: {error}") from None
                entry = entry.as_written(str(error).rstrip("."))
        fitted.append(entry)
        images = output_of((entry,), images)
    return tuple(fitted)


def _only_moves(entry: Entry) -> bool:
    steps = [each.step for each in walk((entry,)) if not isinstance(each.step, RandomApply)]
    return all(step and step._geometric and not step._blends() and not any(step._colours()) for step in steps)


def _converting_late(entries: Entries) -> Entries:
    """A conversion gives the same after crops and flips as before them, and those move fewer bytes without it."""
    ordered = list(entries)
    known = next(
        (place for place, entry in enumerate(entries) if any(not x.step for x in walk((entry,)))), len(entries)
    )
    for place in reversed(range(known)):
        while place + 1 < known and _to_floats(ordered[place])[0] and _only_moves(ordered[place + 1]):
            ordered[place], ordered[place + 1], place = ordered[place + 1], ordered[place], place + 1
    return tuple(ordered)


def _for_mask(entries: Entries) -> Entries:
    kept = (replace(entry, inner=_for_mask(entry.inner)) for entry in entries if entry.step)
    return tuple(entry for entry in kept if entry.inner or (entry.step and entry.step._geometric))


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
    def cast_first(entries: Entries) -> Entries:
        conversions = (ToDtype(cast.dtype, cast.scales) for cast in casts)
        return *(Entry(step, step) for step in conversions), *_with_pictures(entries, False)

    as_written = cast_first(tuple(entry.as_written("") for entry in entries))
    is_picture = stored.dtype == torch.uint8 and stored.shape[:1] in ((1,), (3,))
    if entries and _starts_pictures(entries[0]) and is_picture and entries[0].written.mode is None:  # type: ignore[attr-defined]
        # The stored pixels are the picture that it would make of the dataset's floats.
        entries = entries[1:] if any(map(_ends_pictures, entries)) and _takes_stored(entries[1:]) else entries
    if takes_stored := _takes_stored(entries):
        first = next(entry for entry in entries if _ends_pictures(entry) or _to_floats(entry)[0])
        entries = _with_pictures(entries, _ends_pictures(first))
    else:
        entries = cast_first(entries)
    dtype = casts[-1].dtype if casts else stored.dtype
    floats = ToTensorOf(dtype if dtype and dtype.is_floating_point else torch.float32)
    entries = tuple(replace(x, step=floats) if takes_stored and type(x.step) is ToTensor else x for x in entries)
    entries = _converting_late(_fitted(entries, stored))
    # The last steps follow the upload where they can, so that pixels cross to a GPU as bytes.
    split = len(entries)
    while split and (step := entries[split - 1].step) and step._any_device:
        split -= 1
    if not output_of(entries[:split], stored).stacks:
        split = len(entries)
    on_pictures = any(entry.step is None and entry.on_pictures for entry in walk(entries))
    otherwise = Run(as_written) if takes_stored and on_pictures and not has_mask else None
    runs = Run(entries[:split], True, IMAGE, has_mask, otherwise), Run(entries[split:], False)
    return tuple(run for run in runs if run.entries)


def transformed(plan: Plan, entries: Entries, target_transform: Callable[[Any], Any] | None) -> Plan:
    """A dataset's plan, with its ``transform`` as ``reading.read`` gave it, and its ``target_transform``."""
    steps = dict(plan.steps)
    if target_transform is not None:
        steps[LABEL] = (EachTarget(target_transform),)
    if entries:
        casts = tuple(step for step in plan.steps[IMAGE] if isinstance(step, Cast))
        runs = steps[IMAGE] = _steps_for_images(entries, plan.table.fields[IMAGE], casts, MASK in steps)
        entries = tuple(entry for run in runs for entry in run.entries)
        for entry in walk(entries) if MASK in steps else ():
            if entry.step is None:
                _check_mask_follows(entry.written, entry.why, "Move pixels with the steps of emnist_io.transforms.")
        if MASK in steps and (moves := _for_mask(entries)):
            steps[MASK] = (Run(moves, role=MASK),)
            steps[MASK][0].output(plan.table.fields[MASK])  # so that a fill which the mask cannot hold fails here
    return replace(plan, steps=steps)


def check_batch_transform(function: Callable[..., Any], has_mask: bool) -> None:
    """Warns or raises if ``function`` does with a batch what its user is unlikely to mean."""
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
