"""What the other packages ask of a dataset. ``adapters`` has the answers for each kind, and describes them."""

import os
from typing import TYPE_CHECKING, Any

from torch.utils.data import Subset

from ...base.errors import printable
from ...table.field import IMAGE, role_of
from ...transforms.adapters.libraries import in_order
from ...transforms.ops.containers import Views
from ..base import PipelineDataset, Transform
from ..padding import Path
from ..pipeline import Pipeline
from .kinds import adapter_for

if TYPE_CHECKING:
    from ...schema.schema import Schema


def refuse_path(dataset: object) -> None:
    """A string has a length and items, and so would pass for a dataset."""
    if isinstance(dataset, str | bytes | os.PathLike):
        raise TypeError(printable(f"{dataset!r} is a path, not a dataset. Open it with open_dataset or FrameDataset."))


def schema_of(dataset: PipelineDataset) -> "Schema":
    return dataset._schema


def opened_in(dataset: Any, subclasses: bool = True) -> list["Schema"]:
    return adapter_for(dataset).schemas(subclasses)


def ours_under(dataset: Any) -> PipelineDataset | None:
    """One of our datasets, or the one under any number of ``Subset``s."""
    if type(dataset) is Subset:
        return ours_under(dataset.dataset)
    return dataset if isinstance(dataset, PipelineDataset) else None


def parts_of(dataset: Any) -> dict[Any, Any] | None:
    return adapter_for(dataset).parts()


def leaves_of(dataset: Any) -> list[Any]:
    """The datasets under any of torch's own."""
    parts = parts_of(dataset)
    return [dataset] if parts is None else [leaf for part in parts.values() for leaf in leaves_of(part)]


def pipeline_of(dataset: Any, ignore_transforms: bool = False) -> Pipeline | None:
    return adapter_for(dataset).pipeline(ignore_transforms)


def gives_samples_of_pipeline(dataset: Any) -> bool:
    return adapter_for(dataset).gives_samples_of_pipeline()


def why_no_pipeline(dataset: Any) -> str:
    return adapter_for(dataset).why_no_pipeline()


def with_transform(dataset: Any, transform: Transform) -> Any:
    return adapter_for(dataset).with_transform(transform)


def transform_of(dataset: Any) -> Transform:
    if (ours := _first_of_ours(dataset)) is None:
        return getattr(dataset, "transform", None)
    return ours._of_whole_sample if ours.transform is None else ours.transform


def paths_to(role: str, dataset: Any) -> list[Path]:
    return adapter_for(dataset).paths_to(role)


def place_of_images(dataset: Any) -> int | str:
    """Where a sample that is a tuple or a dict has its image. Unless ``fields=`` says otherwise, that is first."""
    return next((path[0] for path in paths_to(IMAGE, dataset) if len(path) == 1), 0)


def _first_part(dataset: Any) -> Any:
    while parts := parts_of(dataset):
        dataset = next(iter(parts.values()))
    return dataset


def _first_of_ours(dataset: Any) -> PipelineDataset | None:
    return first if isinstance(first := _first_part(dataset), PipelineDataset) else None


def gives_views(dataset: Any) -> bool:
    transform = getattr(_first_part(dataset), "transform", None)
    steps = list(in_order(transform)) if callable(transform) else []
    return bool(steps) and type(steps[-1]) is Views


def bare_pipeline_in(dataset: Any) -> Pipeline | None:
    """Without its transforms: the pipeline of the first of our datasets, which has the image of ``place_of_images``."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    ours = _first_of_ours(dataset)
    return None if ours is None else ours._bare


def name_of_images(pipeline: Pipeline) -> str:
    """The field that DALI and ``apply`` work on: the images, or else the first."""
    names = pipeline.packer.names
    return next((name for name in names if role_of(name) == IMAGE), names[0])
