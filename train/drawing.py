"""The pictures of a run folder."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from emnist_io.charts import CLASS_FONT, contact_sheet, new_figure, shortened, write_png

from .checkpoints import Model
from .scores import Answers

_MOST_CLASSES = 64  # in the confusion matrix
_CURVES = {
    "Loss": {"train_loss": "training", "val_loss": "validation"},
    "Validation accuracy": {"val_accuracy": "over the samples", "val_class_mean_accuracy": "mean over the classes"},
}


def draw_predictions(model: Model, test: Any, path: Path) -> None:
    chosen = torch.linspace(0, len(test) - 1, min(48, len(test))).long().tolist()
    images, labels = zip(*(test[index] for index in chosen), strict=True)
    confidences, guesses = model.network(torch.stack(images)).softmax(1).max(1)
    pairs = [(model.classes[guess], model.classes[label]) for guess, label in zip(guesses, labels, strict=True)]
    captions = [guess if guess == label else f"{guess} ({label})" for guess, label in pairs]
    title = "Test images, with prediction and confidence. Wrong ones are red, with the label in brackets."
    wrong, notes = [guess != label for guess, label in pairs], [f"{each:.0%}" for each in confidences]
    write_png(contact_sheet(torch.stack(images), captions, title, wrong, notes=notes), path)


def draw_curves(history: list[dict[str, Any]], best_epoch: int | None, path: Path) -> None:
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    figure = new_figure(9, 3.6)
    for axes, (title, lines) in zip(figure.subplots(1, 2, sharex=True), _CURVES.items(), strict=True):
        for key, label in lines.items():
            if points := [(row["epoch"], row[key]) for row in history if row.get(key) is not None]:
                axes.plot(*zip(*points, strict=True), marker="o", markersize=4, label=label)
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
        if not axes.lines:
            axes.text(0.5, 0.5, "not measured", ha="center", transform=axes.transAxes)
            continue
        if best_epoch:
            axes.axvline(best_epoch, color="grey", linestyle=":", label="best.ckpt")
        axes.legend(frameon=False, fontsize=9)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    write_png(figure, path)


def draw_confusion(answers: Answers, path: Path) -> None:
    """Of very many classes it shows those that take part in the most mistakes."""
    from matplotlib.colors import PowerNorm

    count, is_wrong = len(answers.classes), answers.labels != answers.guesses
    mistakes = np.bincount(np.concatenate([answers.labels[is_wrong], answers.guesses[is_wrong]]), minlength=count)
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES])
    places, matrix = np.full(count, -1), np.zeros((len(shown) + 1,) * 2)  # The last row and column are for the rest.
    places[shown] = np.arange(len(shown))
    np.add.at(matrix, (places[answers.labels], places[answers.guesses]), 1)
    shares = np.ma.masked_equal(matrix, 0)[:-1, :-1] / np.maximum(1, matrix.sum(1, keepdims=True)[:-1])
    names = [shortened(answers.classes[each], 16) for each in shown]
    side = max(5.0, 1.5 + 0.15 * len(shown)) + 0.07 * max(map(len, names))
    figure = new_figure(side + 1, side)
    axes, text = figure.add_subplot(), {"fontsize": 8, "fontfamily": CLASS_FONT, "parse_math": False}
    drawn = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.4, 0, 1))
    axes.set_xticks(range(len(names)), names, rotation=90 * (max(map(len, names)) > 2), **text)
    axes.set_yticks(range(len(names)), names, **text)
    which = f", for the {len(shown)} most confused of {count:,} classes" * (count > len(shown))
    axes.set(xlabel="prediction", ylabel="label", title=f"Test images{which}")
    bar = figure.colorbar(drawn, shrink=0.7, ticks=[0.01, 0.05, 0.2, 0.5, 1], label="share of the label's images")
    bar.ax.yaxis.set_major_formatter("{x:.0%}")
    write_png(figure, path)
