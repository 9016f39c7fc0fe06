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

_INK, _OURS, _OTHER, _WRONG = "#222222", "#1f6fb2", "#a9b0b8", "#c62828"
CLASS_FONT = "DejaVu Sans Mono"  # in which I, l and 1 differ, and so do O and 0


def write_png(figure: Any, path: PathLike, overwrite: bool = True) -> None:
    with atomic_file(path, overwrite) as partial:
        figure.savefig(partial, format="png", dpi=110)


def shortened(text: str, most: int) -> str:
    """The text made printable, and with its middle left out if it has more than ``most`` characters.

    matplotlib takes many seconds to lay out a very long text.
    """
    text = printable(text)
    return text if len(text) <= most else f"{text[: most * 2 // 3 - 3]}...{text[-(most // 3) :]}"


def new_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def _mask_colors(mask: torch.Tensor) -> np.ndarray:
    """A layer to draw over an image: clear where the mask is 0, and elsewhere a color for each value."""
    from matplotlib import colormaps

    planes = np.ceil(np.nan_to_num(mask.double().numpy())).reshape(-1, *mask.shape[-2:])
    values = np.tensordot(np.arange(1, len(planes) + 1), planes, 1).astype(np.int64)
    colors = colormaps["hsv"](values * 0.618034 % 1)  # The golden ratio keeps neighboring values far apart.
    colors[..., 3] = 0.45 * (values != 0)
    return colors


def contact_sheet(
    images: Iterable[torch.Tensor],
    captions: Sequence[str],
    title: str,
    wrong: Sequence[bool] = (),
    masks: Sequence[torch.Tensor] = (),
    notes: Sequence[str] = (),
) -> Any:
    """A figure with the images in a grid, each under its caption. An image is (C, H, W), with values in any range.

    Captions marked ``wrong`` are red. ``masks`` are drawn over the images, and ``notes`` are a second line of the
    captions.
    """
    values = [np.nan_to_num(image.double().numpy().transpose(1, 2, 0)) for image in images]
    low, high, least, most = 0, 1, min(each.min() for each in values), max(each.max() for each in values)
    if least < 0 or most > 1:
        # Detectors mark their gaps with an extreme value, which must not set the scale.
        inner = np.concatenate([each[(least < each) & (each < most)] for each in values])
        low, high = np.percentile(inner, (0, 99.5)) if inner.size and np.ptp(inner) else (least, most)
    values = [np.clip((each - low) / max(high - low, 1e-12), 0, 1) for each in values]
    columns = min(8, len(values))
    rows, side = math.ceil(len(values) / columns), max(1.0, min(4.0, 6 / columns))
    figure = new_figure(max(6.0, side * columns), (side + 0.25 + 0.17 * bool(notes)) * rows + 0.4)
    figure.suptitle(shortened(title, 110), fontsize=11, parse_math=False)
    for number, (picture, caption) in enumerate(zip(values, captions, strict=True)):
        axes = figure.add_subplot(rows, columns, number + 1)
        axes.imshow(picture[..., :3] if picture.shape[2] >= 3 else picture[..., 0], cmap="gray", vmin=0, vmax=1)
        if len(masks):
            axes.imshow(_mask_colors(masks[number]), interpolation="nearest")
        axes.set_title(
            "\n".join(shortened(line, int(12 * side)) for line in (caption, *notes[number : number + 1])),
            fontsize=10,
            fontfamily=CLASS_FONT,
            color=_WRONG if wrong and wrong[number] else _INK,
            pad=3,
            parse_math=False,
        )
        axes.set_axis_off()
    return figure


def bar_chart(panels: Mapping[str, Mapping[str, float]], highlighted: Sequence[str], title: str, unit: str) -> Any:
    """One panel of horizontal bars for each key, on a shared logarithmic axis."""
    names = list(dict.fromkeys(name for bars in panels.values() for name in bars))
    values = [value for bars in panels.values() for value in bars.values()]
    figure = new_figure(3.2 + 3.0 * len(panels), 1.3 + 0.27 * len(names))
    figure.suptitle(shortened(title, 110), fontsize=11, parse_math=False)
    for axes, (heading, bars) in zip(
        figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], panels.items(), strict=True
    ):
        colors = [_OURS if name in highlighted else _OTHER for name in bars]
        drawn = axes.barh([names.index(name) for name in bars], list(bars.values()), color=colors)
        axes.bar_label(drawn, [f"{value:,.0f}" for value in bars.values()], padding=3, fontsize=8)
        axes.set(xscale="log", xlim=(min(values) / 3, max(values) * 12), ylim=(len(names) - 0.4, -0.6))
        axes.set_yticks(range(len(names)), names, fontsize=9)
        axes.set_title(heading, fontsize=10)
        axes.set_xlabel(f"{unit} (log scale)", fontsize=9)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def shares_chart(shares: Mapping[str, float], highlighted: Sequence[str], title: str, footnote: str) -> Any:
    """A horizontal bar for each share of a whole."""
    lines = textwrap.wrap(printable(footnote), 105)
    figure = new_figure(8, 1.0 + 0.35 * len(shares) + 0.18 * len(lines))
    axes = figure.add_subplot()
    colors = [_OURS if name in highlighted else _OTHER for name in shares]
    drawn = axes.barh(list(shares), list(shares.values()), color=colors)
    axes.bar_label(drawn, [f"{share:.1%}" for share in shares.values()], padding=3, fontsize=9)
    axes.set(xlim=(0, 1.1), xticks=[], ylim=(len(shares) - 0.4, -0.6))
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(title, fontsize=11)
    figure.supxlabel("\n".join(lines), fontsize=9, parse_math=False)
    return figure
