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
        """For each class, its samples and how many of them were right."""
        right = self.labels[self.labels == self.guesses]
        return np.bincount(self.labels, minlength=len(self.classes)), np.bincount(right, minlength=len(self.classes))

    def summary(self) -> dict[str, float]:
        seen, right = self.counts()
        return {
            "loss": float(self.losses.mean()),
            "accuracy": int(right.sum()) / int(seen.sum()),
            "class_mean_accuracy": float(np.mean(right[seen > 0] / seen[seen > 0])),
        }

    def by_class(self) -> list[dict[str, Any]]:
        """Each class's name, number of samples and accuracy. The accuracy is None for a class with no sample."""
        rows = zip(self.classes, *(each.tolist() for each in self.counts()), strict=True)
        return [{"class": name, "samples": n, "accuracy": right / n if n else None} for name, n, right in rows]

    def most_confused(self) -> list[dict[str, Any]]:
        wrong = np.stack([self.labels, self.guesses], 1)[self.labels != self.guesses]
        pairs, counts = np.unique(wrong, axis=0, return_counts=True)
        return [
            {"class": self.classes[pairs[at, 0]], "taken_for": self.classes[pairs[at, 1]], "count": int(counts[at])}
            for at in np.argsort(-counts, kind="stable")[:_PAIRS]
        ]
