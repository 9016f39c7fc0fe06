"""A loader's ``batch_transform``: a custom function of a whole batch of images, called on the caller's thread."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..base import rng
from ..datasets.adapters.queries import bare_pipeline_in, gives_views, place_of_images
from ..datasets.transforming import aliases_of
from ..table.field import IMAGE
from ..transforms.adapters.libraries import flattened, is_ours
from ..transforms.engine.extra_fields import check_batch_transform
from ..transforms.ops.containers import call_in_order
from .execution.tasks import Task
from .sampling.order import derive_seed


def check_for_dataset(dataset: Any, function: Callable[..., Any], has_default_collate: bool) -> None:
    """Raise if ``function`` cannot be the batch transform of this dataset.

    With ``has_default_collate``, batches have the same structure as the dataset's samples.
    """
    pipeline = bare_pipeline_in(dataset)
    if pipeline is not None and IMAGE in pipeline.fields:
        check_batch_transform(function, pipeline.table, aliases_of(pipeline))
    elif pipeline is not None and has_default_collate:
        raise ValueError('batch_transform is called on the field "image", which this dataset\'s fields= leaves out.')
    else:
        check_batch_transform(function, None, {})


def _takes_generator(function: Callable[..., Any]) -> bool:
    try:
        return "generator" in inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):  # Built-in functions have no signature.
        return False


class BatchTransform:
    """A ``batch_transform`` for one pass. It finds the images in each batch, and seeds the function if it can."""

    def __init__(
        self, function: Callable[..., Any], dataset: Any, device: torch.device, has_default_collate: bool
    ) -> None:
        self._function = function
        self._place = place_of_images(dataset)
        self._device = device
        self._takes_generator = _takes_generator(function)
        self._parts = list(flattened(function))
        self._has_views = has_default_collate and gives_views(dataset)
        self.takes_seed = self._takes_generator or any(map(is_ours, self._parts))

    def _on_images(self, images: Any, task: Task, number: int, *view: int) -> Any:
        if self._takes_generator:
            seed = derive_seed(*task.seed, task.positions[number], *view)
            return self._function(images, generator=torch.Generator(self._device).manual_seed(seed))
        if not self.takes_seed:
            return self._function(images)
        count = 1
        if isinstance(images, torch.Tensor) and images.ndim > 3:
            count = len(images)
        seed = derive_seed(*task.rng_key, "batch_transform", *view)
        seeds = rng.seeds_at(seed, task.starts[number] + np.arange(count))
        return call_in_order(self._parts, images, seeds)

    def _on_field(self, field: Any, task: Task, number: int) -> Any:
        if self._has_views and isinstance(field, list):
            return [self._on_images(images, task, number, view) for view, images in enumerate(field)]
        return self._on_images(field, task, number)

    def __call__(self, batch: Any, task: Task, number: int) -> Any:
        """Return ``batch``, which is batch ``number`` of ``task``, with its images transformed."""
        place = self._place
        if isinstance(batch, list | tuple):
            batch = list(batch)
            if not isinstance(place, int) or place >= len(batch):
                place = 0
            if self._has_views and not isinstance(batch[place], list):  # The batch is just the list of views.
                return self._on_field(batch, task, number)
        elif not (isinstance(batch, dict) and isinstance(place, str) and place in batch):
            return self._on_images(batch, task, number)
        batch[place] = self._on_field(batch[place], task, number)
        return batch
