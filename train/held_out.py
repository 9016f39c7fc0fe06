"""Keeps the validation and test data apart from the training data, down to copies of an image."""

import logging
from typing import Any

import numpy as np
from torch.utils.data import Subset

from emnist_io.datasets.files.duplicates import fingerprints
from emnist_io.datasets.files.images import ImageDataset
from emnist_io.loading.sampling import order

_BY_CHANCE = 0.01  # Public datasets have a few images in both parts. A larger share is more likely a mistake.


class Division:
    """The rows of ``whole`` that are left for training. ``copies`` is the setting of that name."""

    def __init__(self, whole: ImageDataset, path: str, copies: str | None) -> None:
        self._whole = whole
        self._path = path
        self._copies = copies
        self._fingerprints = fingerprints(whole)
        self._held: dict[str, np.ndarray] = {}  # the fingerprints of each part that is held out
        self.rows = np.arange(len(whole))

    @property
    def training(self) -> Any:
        if len(self.rows) == len(self._whole):
            return self._whole
        return Subset(self._whole, self.rows.tolist())

    def _without_copies(self, held: np.ndarray, part: str) -> np.ndarray:
        """Part the training data from images with the fingerprints ``held``. Return the places of those that stay."""
        trained = self._fingerprints[self.rows]
        if self._copies == "train":
            places = np.flatnonzero(~np.isin(held, trained))
            if not len(places):  # A run that was started so must still resume.
                logging.getLogger("emnist_io").warning(f"Each {part} image is trained on, so that score means nothing.")
                places = np.arange(len(held))
        else:
            places = np.arange(len(held))
            self.rows = self.rows[~np.isin(trained, held)]
        if not len(self.rows):
            raise ValueError(f"{self._path} has too few different images to keep the {part} data apart.")
        self._held[part] = held[places]
        return places

    def set_aside(self, rows: np.ndarray) -> None:
        """Take these rows out of the training data."""
        self.rows = np.setdiff1d(self.rows, rows)

    def hold_out(self, rows: np.ndarray, part: str) -> Subset[Any]:
        """Take these rows out of the training data, and return them as the part of this name."""
        self.set_aside(rows)
        places = self._without_copies(self._fingerprints[rows], part)
        return Subset(self._whole, rows[places].tolist())

    def hold_out_some(self, count: int, seed: int, part: str) -> Subset[Any]:
        """Hold out ``count`` samples that the seed picks, and their copies."""
        rows = np.sort(self.rows[order.permutation(len(self.rows), seed, 0)[:count]])
        if self._copies != "train":
            rows = self.rows[np.isin(self._fingerprints[self.rows], self._fingerprints[rows])]
        return self.hold_out(rows, part)

    def keep_apart(self, dataset: ImageDataset, path: str, part: str) -> Any:
        """Hold out data from other files. Raise if it overlaps the training data or another part that is held out."""
        held = fingerprints(dataset)
        other_parts = {"training": self._fingerprints[self.rows], **self._held}
        for other, other_fingerprints in other_parts.items():
            shared = int(np.isin(held, other_fingerprints).sum())
            is_settled = other == "training" and self._copies is not None
            if shared > _BY_CHANCE * len(held) and not is_settled:
                message = (
                    f"{path} overlaps the {other} data: {shared:,} of its {len(held):,} images are in both, so a "
                    f"{part} score would mean nothing."
                )
                if other == "training":
                    message += " To train without those images, pass --copies hold-out."
                raise ValueError(message)
        places = self._without_copies(held, part)
        if len(places) == len(held):
            return dataset
        return Subset(dataset, places.tolist())
