"""A loader's ``batch_transform``: the user's function of a whole batch's images, called on the caller's thread."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..base import rng
from ..datasets.adapters.queries import bare_pipeline_in, gives_views, place_of_images
from ..datasets.transforming import aliases_of
from ..table.field import IMAGE
from ..transforms.adapters.libraries import in_order, is_ours
from ..transforms.engine.extra_fields import check_batch_transform
from ..transforms.ops.containers import call_in_order
from .execution.tasks import Task
from .sampling.order import derive_seed


def check_for(dataset: Any, function: Callable[..., Any], own_layout: bool) -> None:
    """``own_layout`` says that batches are laid out as the dataset's samples are, with no ``collate_fn`` between."""
    bare = bare_pipeline_in(dataset)
    if bare is not None and IMAGE in bare.fields:
        check_batch_transform(function, bare.table, aliases_of(bare))
    elif bare is not None and own_layout:
        raise ValueError('batch_transform is called on the field "image", which this dataset\'s fields= leaves out.')
    else:
        check_batch_transform(function, None, {})


def _takes_generator(function: Callable[..., Any]) -> bool:
    try:
        return "generator" in inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):  # Built-in functions have no signature.
        return False


class BatchTransform:
    """Calls the function on the images of each batch of one pass, with the random numbers that it can take."""

    def __init__(self, function: Callable[..., Any], dataset: Any, device: torch.device, own_layout: bool) -> None:
        """``own_layout`` is as for ``check_for``."""
        self._function, self._place, self._device = function, place_of_images(dataset), device
        self._takes_generator = _takes_generator(function)
        self._parts = list(in_order(function))
        self._has_views = own_layout and gives_views(dataset)
        self.takes_seed = self._takes_generator or any(map(is_ours, self._parts))

    def _on_images(self, images: Any, task: Task, number: int, *view: int) -> Any:
        if self._takes_generator:
            seed = derive_seed(*task.seed, task.positions[number], *view)
            return self._function(images, generator=torch.Generator(self._device).manual_seed(seed))
        if not self.takes_seed:
            return self._function(images)
        count = len(images) if isinstance(images, torch.Tensor) and images.ndim > 3 else 1
        seeds = rng.seeds_at(derive_seed(*task.draws, "batch_transform", *view), task.starts[number] + np.arange(count))
        return call_in_order(self._parts, images, seeds)

    def _on_field(self, field: Any, task: Task, number: int) -> Any:
        if self._has_views and isinstance(field, list):
            return [self._on_images(images, task, number, view) for view, images in enumerate(field)]
        return self._on_images(field, task, number)

    def __call__(self, batch: Any, task: Task, number: int) -> Any:
        """``batch`` is the task's batch of that number."""
        place = self._place
        if isinstance(batch, list | tuple):
            batch = list(batch)
            place = place if isinstance(place, int) and place < len(batch) else 0
            if self._has_views and not isinstance(batch[place], list):  # It has the views, and no other field.
                return self._on_field(batch, task, number)
        elif not (isinstance(batch, dict) and isinstance(place, str) and place in batch):
            return self._on_images(batch, task, number)
        batch[place] = self._on_field(batch[place], task, number)
        return batch
