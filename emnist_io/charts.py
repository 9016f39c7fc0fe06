"""Contact sheets and bar charts, drawn without a screen."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from .base.errors import printable
from .storage.atomic import atomic_file
from .storage.paths import PathLike

_TEXT_COLOR = "#222222"
_WRONG_COLOR = "#c62828"
_BAR_COLOR = "#a9b0b8"
_HIGHLIGHT_COLOR = "#1f6fb2"
CLASS_FONT = "DejaVu Sans Mono"  # in which I, l and 1 differ, and so do O and 0


def write_png(figure: Any, path: PathLike, overwrite: bool = True) -> None:
    with atomic_file(path, overwrite) as partial:
        figure.savefig(partial, format="png", dpi=110)


def shortened(text: str, most: int) -> str:
    """Return the text made printable, and with its middle left out if it has more than ``most`` characters.

    matplotlib takes many seconds to lay out a very long text.
    """
    text = printable(text)
    if len(text) <= most:
        return text
    head = text[: most * 2 // 3 - 3]
    tail = text[-(most // 3) :]
    return f"{head}...{tail}"


def new_figure(width: float, height: float) -> Any:
    """Return a matplotlib figure of this size in inches, which needs no screen."""
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def _mask_colors(mask: torch.Tensor) -> np.ndarray:
    """Return a layer to draw over an image: clear where the mask is 0, and elsewhere a color for each value."""
    from matplotlib import colormaps

    planes = np.ceil(np.nan_to_num(mask.double().numpy())).reshape(-1, *mask.shape[-2:])
    values = np.tensordot(np.arange(1, len(planes) + 1), planes, 1).astype(np.int64)
    colors = colormaps["hsv"](values * 0.618034 % 1)  # The golden ratio keeps neighboring values far apart.
    colors[..., 3] = np.where(values != 0, 0.45, 0.0)
    return colors


def _scaled_for_display(images: Iterable[torch.Tensor]) -> list[np.ndarray]:
    """Return the images as (H, W, C) in 0..1, all on one scale. Images that are in that range already keep it."""
    arrays = [np.nan_to_num(image.double().numpy().transpose(1, 2, 0)) for image in images]
    minimum = min(array.min() for array in arrays)
    maximum = max(array.max() for array in arrays)
    low = 0
    high = 1
    if minimum < 0 or maximum > 1:
        # Detectors mark their gaps with an extreme value, which must not set the scale.
        inner = np.concatenate([array[(minimum < array) & (array < maximum)] for array in arrays])
        if inner.size and np.ptp(inner):
            low, high = np.percentile(inner, (0, 99.5))
        else:
            low = minimum
            high = maximum
    return [np.clip((array - low) / max(high - low, 1e-12), 0, 1) for array in arrays]


def contact_sheet(
    images: Iterable[torch.Tensor],
    captions: Sequence[str],
    title: str,
    wrong: Sequence[bool] = (),
    masks: Sequence[torch.Tensor] = (),
    notes: Sequence[str] = (),
) -> Any:
    """Return a figure with the images in a grid, each under its caption. An image is (C, H, W), in any range.

    Captions marked ``wrong`` are red. ``masks`` are drawn over the images, and ``notes`` are a second line of the
    captions.
    """
    arrays = _scaled_for_display(images)
    columns = min(8, len(arrays))
    rows = math.ceil(len(arrays) / columns)
    side = max(1.0, min(4.0, 6 / columns))
    row_height = side + 0.25
    if notes:
        row_height += 0.17
    figure = new_figure(max(6.0, side * columns), row_height * rows + 0.4)
    figure.suptitle(shortened(title, 110), fontsize=11, parse_math=False)
    for number, (array, caption) in enumerate(zip(arrays, captions, strict=True)):
        axes = figure.add_subplot(rows, columns, number + 1)
        pixels = array[..., :3] if array.shape[2] >= 3 else array[..., 0]
        axes.imshow(pixels, cmap="gray", vmin=0, vmax=1)
        if len(masks):
            axes.imshow(_mask_colors(masks[number]), interpolation="nearest")
        lines = [caption]
        if number < len(notes):
            lines.append(notes[number])
        axes.set_title(
            "\n".join(shortened(line, int(12 * side)) for line in lines),
            fontsize=10,
            fontfamily=CLASS_FONT,
            color=_WRONG_COLOR if wrong and wrong[number] else _TEXT_COLOR,
            pad=3,
            parse_math=False,
        )
        axes.set_axis_off()
    return figure


def _bar_colors(names: Iterable[str], highlighted: Sequence[str]) -> list[str]:
    return [_HIGHLIGHT_COLOR if name in highlighted else _BAR_COLOR for name in names]


def bar_chart(panels: Mapping[str, Mapping[str, float]], highlighted: Sequence[str], title: str, unit: str) -> Any:
    """Return a figure with one panel of horizontal bars for each key, on a shared logarithmic axis."""
    names = list(dict.fromkeys(name for bars in panels.values() for name in bars))
    values = [value for bars in panels.values() for value in bars.values()]
    figure = new_figure(3.2 + 3.0 * len(panels), 1.3 + 0.27 * len(names))
    figure.suptitle(shortened(title, 110), fontsize=11, parse_math=False)
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (heading, bars) in zip(all_axes, panels.items(), strict=True):
        colors = _bar_colors(bars, highlighted)
        drawn = axes.barh([names.index(name) for name in bars], list(bars.values()), color=colors)
        axes.bar_label(drawn, [f"{value:,.0f}" for value in bars.values()], padding=3, fontsize=8)
        axes.set(xscale="log", xlim=(min(values) / 3, max(values) * 12), ylim=(len(names) - 0.4, -0.6))
        axes.set_yticks(range(len(names)), names, fontsize=9)
        axes.set_title(heading, fontsize=10)
        axes.set_xlabel(f"{unit} (log scale)", fontsize=9)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def shares_chart(shares: Mapping[str, float], highlighted: Sequence[str], title: str, footnote: str) -> Any:
    """Return a figure with a horizontal bar for each share of a whole."""
    lines = textwrap.wrap(printable(footnote), 105)
    figure = new_figure(8, 1.0 + 0.35 * len(shares) + 0.18 * len(lines))
    axes = figure.add_subplot()
    colors = _bar_colors(shares, highlighted)
    drawn = axes.barh(list(shares), list(shares.values()), color=colors)
    axes.bar_label(drawn, [f"{share:.1%}" for share in shares.values()], padding=3, fontsize=9)
    axes.set(xlim=(0, 1.1), xticks=[], ylim=(len(shares) - 0.4, -0.6))
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(title, fontsize=11)
    figure.supxlabel("\n".join(lines), fontsize=9, parse_math=False)
    return figure
