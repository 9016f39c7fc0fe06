"""The charts of a run folder."""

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
    """Draw up to 48 test images, each with the model's prediction."""
    chosen = torch.linspace(0, len(test) - 1, min(48, len(test))).long().tolist()
    images, labels = zip(*(test[index] for index in chosen), strict=True)
    confidences, guesses = model.network(torch.stack(images)).softmax(1).max(1)
    pairs = [(model.classes[guess], model.classes[label]) for guess, label in zip(guesses, labels, strict=True)]
    captions = [guess if guess == label else f"{guess} ({label})" for guess, label in pairs]
    title = "Test images, with prediction and confidence. Wrong ones are red, with the label in brackets."
    wrong = [guess != label for guess, label in pairs]
    notes = [f"{confidence:.0%}" for confidence in confidences]
    write_png(contact_sheet(torch.stack(images), captions, title, wrong, notes=notes), path)


def draw_curves(history: list[dict[str, Any]], best_epoch: int | None, path: Path) -> None:
    """Draw the loss and the validation accuracy over the epochs."""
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
    """Draw the confusion matrix. Of very many classes, it shows those that take part in the most mistakes."""
    from matplotlib.colors import PowerNorm

    count = len(answers.classes)
    is_wrong = answers.labels != answers.guesses
    mistakes = np.bincount(np.concatenate([answers.labels[is_wrong], answers.guesses[is_wrong]]), minlength=count)
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES])
    matrix = np.zeros((len(shown) + 1, len(shown) + 1))  # The last row and column are for the rest.
    places = np.full(count, -1)
    places[shown] = np.arange(len(shown))
    np.add.at(matrix, (places[answers.labels], places[answers.guesses]), 1)
    shares = np.ma.masked_equal(matrix, 0)[:-1, :-1] / np.maximum(1, matrix.sum(1, keepdims=True)[:-1])
    names = [shortened(answers.classes[label], 16) for label in shown]
    longest_name = max(map(len, names))

    side = max(5.0, 1.5 + 0.15 * len(shown)) + 0.07 * longest_name
    figure = new_figure(side + 1, side)
    axes = figure.add_subplot()
    drawn = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.4, 0, 1))
    text_style = {"fontsize": 8, "fontfamily": CLASS_FONT, "parse_math": False}
    axes.set_xticks(range(len(names)), names, rotation=90 if longest_name > 2 else 0, **text_style)
    axes.set_yticks(range(len(names)), names, **text_style)
    title = "Test images"
    if count > len(shown):
        title += f", for the {len(shown)} most confused of {count:,} classes"
    axes.set(xlabel="prediction", ylabel="label", title=title)
    bar = figure.colorbar(drawn, shrink=0.7, ticks=[0.01, 0.05, 0.2, 0.5, 1], label="share of the label's images")
    bar.ax.yaxis.set_major_formatter("{x:.0%}")
    write_png(figure, path)
