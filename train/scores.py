"""What a model's answers on a dataset come to."""

from dataclasses import dataclass
from typing import Any

import numpy as np

_PAIRS = 10  # how many pairs of classes most_confused lists


@dataclass(frozen=True)
class Answers:
    """A model's answers on one dataset. The arrays have an entry for each sample.

    No confusion matrix is kept, as that would be too large for very many classes.
    """

    labels: np.ndarray
    guesses: np.ndarray
    losses: np.ndarray
    classes: list[str]

    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        """Return for each class the number of its samples, and how many of them were right."""
        right = self.labels[self.labels == self.guesses]
        return np.bincount(self.labels, minlength=len(self.classes)), np.bincount(right, minlength=len(self.classes))

    def summary(self) -> dict[str, float]:
        """Return the mean loss, the accuracy, and the mean accuracy of the classes that have samples."""
        totals, right = self.counts()
        has_samples = totals > 0
        return {
            "loss": float(self.losses.mean()),
            "accuracy": int(right.sum()) / int(totals.sum()),
            "class_mean_accuracy": float(np.mean(right[has_samples] / totals[has_samples])),
        }

    def by_class(self) -> list[dict[str, Any]]:
        """Return each class's name, number of samples and accuracy. The accuracy is None for a class with no sample."""
        totals, rights = self.counts()
        rows = []
        for name, total, right in zip(self.classes, totals.tolist(), rights.tolist(), strict=True):
            accuracy = right / total if total else None
            rows.append({"class": name, "samples": total, "accuracy": accuracy})
        return rows

    def most_confused(self) -> list[dict[str, Any]]:
        """Return the commonest mistakes: each a class, what it was taken for, and how often."""
        wrong = np.stack([self.labels, self.guesses], 1)[self.labels != self.guesses]
        pairs, counts = np.unique(wrong, axis=0, return_counts=True)
        rows = []
        for index in np.argsort(-counts, kind="stable")[:_PAIRS]:
            label, guess = pairs[index]
            rows.append({"class": self.classes[label], "taken_for": self.classes[guess], "count": int(counts[index])})
        return rows
