"""A loader's ``batch_transform``: the user's function of a whole batch's images, called on the caller's thread."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from ..base import draws
from ..datasets.planning import has_masks, lacks_images, place_of_images
from ..transforms.planning import check_batch_transform
from ..transforms.reading import has_our_steps
from .executor import Task
from .order import derive_seed


def check_for(dataset: Any, function: Callable[..., Any], own_layout: bool) -> None:
    """``own_layout`` says that batches are laid out as the dataset's samples are, with no ``collate_fn`` between."""
    if own_layout and lacks_images(dataset):
        raise ValueError('batch_transform is called on the field "image", which this dataset\'s fields= leaves out.')
    check_batch_transform(function, has_masks(dataset))


def _takes_generator(function: Callable[..., Any]) -> bool:
    try:
        return "generator" in inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):  # Built-in functions have no signature.
        return False


class BatchTransform:
    """Calls the function on the images of each batch of one pass, with the random numbers that it can take."""

    def __init__(self, function: Callable[..., Any], dataset: Any, device: torch.device) -> None:
        self._function, self._place, self._device = function, place_of_images(dataset), device
        self._takes_generator, self._takes_seeds = _takes_generator(function), has_our_steps(function)

    def __call__(self, batch: Any, task: Task, number: int) -> Any:
        place, extra, offer = self._place, {}, None
        if self._takes_generator:
            seed = derive_seed(*task.seed, task.positions[number])
            extra["generator"] = torch.Generator(self._device).manual_seed(seed)
        if self._takes_seeds:
            places = np.arange(task.starts[number], task.starts[number] + task.sizes[number])
            offer = draws.Offer(draws.seeds_at(derive_seed(*task.draws, "batch_transform"), places))
        if isinstance(batch, list | tuple):
            batch, place = list(batch), place if isinstance(place, int) and place < len(batch) else 0
        elif not (isinstance(batch, dict) and isinstance(place, str) and place in batch):
            with offer or nullcontext():
                return self._function(batch, **extra)
        with offer or nullcontext():
            batch[place] = self._function(batch[place], **extra)
        return batch
