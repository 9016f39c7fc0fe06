"""A pipeline as plain operations and their drawn parameters, for a library that is to run it in our place."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..base import draws
from ..plans.steps import Cast, Step
from ..table.field import IMAGE, Field
from .base import Uniform
from .conversions import Conversion, Normalize
from .crops import CenterCrop, Flip, Pad, RandomCrop
from .images import Images
from .reading import Entry
from .resizing import Resizing
from .running import Run, check, output_of
from .warps import Warp


@dataclass(frozen=True)
class Operation:
    """One thing that is done to uint8 images. What is drawn for each image depends on ``kind``:

    "box": the (top, left, height, width) to keep. "crop": likewise, but it may reach outside the image.
    "resize": (height, width). "flip": whether to reverse the rows, and the columns.
    "warp": the 2 x 3 matrix from a new pixel's (x, y) to its source's.
    """

    kind: str
    blends: bool = False  # bilinear, and not the nearest pixel
    antialias: bool = False
    fill: float = 0


@dataclass(frozen=True)
class Operations:
    """The leading entries of a pipeline, as another library can run them.

    It does the ``moves`` in order. Then, unless ``mean`` is None, it computes ``(image - mean) / std`` as float32.
    """

    entries: tuple[Entry, ...]
    moves: tuple[Operation, ...]
    mean: tuple[float, ...] | None
    std: tuple[float, ...]
    output: Field  # the images that the library gives back
    rest: tuple[Step, ...]  # the steps that we run on those images afterwards

    def draw(self, shapes: list[tuple[int, ...]], seeds: np.ndarray | None) -> list[np.ndarray]:
        """For images of these shapes, (C, H, W): each move's parameters, with a row for each image."""
        alike, found = defaultdict(list), dict[int, np.ndarray]()
        for place, shape in enumerate(shapes):
            alike[shape].append(place)
        for shape, places in alike.items():
            drawn, field = [], Field(IMAGE, torch.uint8, shape)
            for entry in (each for each in self.entries if each.step and each.step._geometric):

                def uniform(count: int, number: int = entry.number, places: list[int] = places) -> np.ndarray:
                    return draws.uniform(seeds[places], number, count)  # type: ignore[index]

                after = check(replace(entry, on_pictures=False), field)
                drawn += _parameters(entry, uniform, len(places), field.shape)  # type: ignore[arg-type]
                field = after
            for number, values in enumerate(drawn):
                found.setdefault(number, np.empty((len(shapes), *values.shape[1:]), values.dtype))[places] = values
        return list(found.values())


def _parameters(entry: Entry, uniform: Uniform, count: int, shape: tuple[int, int, int]) -> list[np.ndarray]:
    """For each of the entry's operations, what is drawn for ``count`` images of this shape, as ``Operation`` lists."""
    step, (_, height, width) = entry.step, shape
    if isinstance(step, Resizing):
        boxes, size = step._boxes(uniform, height, width)
        return [*[boxes.astype(np.int32)] * step._random, np.array([size], np.float32)]
    if isinstance(step, Warp):
        maps = step._maps(uniform, height, width).reshape(-1, 2, 3)
        maps[..., 2] -= maps[..., :2] @ np.array([width / 2, height / 2], np.float32)  # Ours count from the middle.
        return [maps]
    assert step is not None
    images = Images(np.broadcast_to(np.uint8(0), (count, *shape)))  # Crops and flips only note what they pick.
    step._apply(images, uniform)
    picked = [np.broadcast_to(each, (count, each.shape[1])) for each in images._picked or map(_all, shape[1:])]
    if isinstance(step, Flip):
        return [np.stack([each[:, 0] > each[:, -1] for each in picked], 1).astype(np.int32)]
    starts = [np.where(each.max(1) < 0, -each.shape[1], each.max(1) - each.argmax(1)) for each in picked]
    return [np.column_stack([*starts, np.broadcast_to(images.size, (count, 2))]).astype(np.int32)]


def _all(length: int) -> np.ndarray:
    return np.arange(length)[None]


def _moves_of(entry: Entry, is_converted: bool, is_shifted: bool) -> list[Operation] | None:
    """The operations that do what the entry does, or None if there are none.

    Operations run on the stored bytes, even if the entry stands after a conversion to floats (``is_converted``) or
    after a Normalize (``is_shifted``). So an entry is refused if its fill would mean another colour there.
    """
    step = entry.step
    if isinstance(step, Flip):
        return [Operation("flip")]
    if isinstance(step, Resizing) and step._blends():
        return [
            *[Operation("box")] * step._random,
            Operation("resize", True, bool(step.antialias or entry.on_pictures)),
        ]
    if (
        not isinstance(step, Warp | Pad | RandomCrop | CenterCrop)
        or getattr(step, "padding_mode", "constant") != "constant"
    ):
        return None
    fills = set(step._colours()) or {0.0}
    if len(fills) > 1 or is_shifted or (is_converted and any(fills)):
        return None
    return [Operation("warp" if isinstance(step, Warp) else "crop", step._blends(), fill=fills.pop())]


def operations_of(steps: tuple[Step, ...], images: Field) -> Operations | None:
    """Turns as many of a column's steps as possible into operations. None unless they transform uint8 images."""
    runs = [step for step in steps if isinstance(step, Run)]
    if not runs or images.dtype != torch.uint8 or len(images.shape) != 3:
        return None
    entries, moves = tuple(entry for run in runs for entry in run.entries), list[Operation]()
    counts = [0]  # counts[n] is the number of moves in the first n entries, for as long as the images are uint8
    dtype, mean, std, is_shifted = images.dtype, np.zeros(1), np.ones(1), False
    for entry in entries:
        step = entry.step
        if isinstance(step, Conversion) and (target := step._target(dtype))[0] in (dtype, torch.float32, torch.float16):
            dtype, std = target[0], std * (Cast.WHITE if target[1] and dtype == torch.uint8 != target[0] else 1)
        elif isinstance(step, Normalize):
            mean, std, is_shifted = mean + std * np.array(step.mean), std * np.array(step.std), True
        elif (found := _moves_of(entry, dtype != torch.uint8, is_shifted)) is not None:
            moves += found
        else:
            break
        counts += [len(moves)] * (dtype == torch.uint8)
    else:
        output = output_of(entries, replace(images, name=IMAGE))
        shift = None if dtype == torch.uint8 else tuple(mean)
        done = replace(output, dtype=torch.uint8 if dtype == torch.uint8 else torch.float32)
        return Operations(entries, tuple(moves), shift, tuple(std), done, () if done.dtype == dtype else (Cast(dtype),))
    # An entry has no operations. Our own steps take over at the last point before it where the images are uint8.
    # If the pipeline may be tried again on another kind of image (Run.otherwise), they run all of it.
    taken = 0 if runs[0].otherwise else min(len(counts) - 1, len(runs[0].entries) - 1)
    rest = (replace(runs[0], entries=runs[0].entries[taken:]), *runs[1:])
    return Operations(
        entries[:taken],
        tuple(moves[: counts[taken]]),
        None,
        (),
        output_of(entries[:taken], replace(images, name=IMAGE)),
        rest,
    )
