"""What the other packages ask about a dataset. The adapters in ``kinds`` answer, and document each question."""

import os
from typing import TYPE_CHECKING, Any

from torch.utils.data import Subset

from ...base.errors import printable
from ...table.field import IMAGE, role_of
from ...transforms.adapters.libraries import flattened
from ...transforms.ops.containers import Views
from ..base import PipelineDataset, Transform
from ..padding import Path
from ..pipeline import Pipeline
from .kinds import adapter_for

if TYPE_CHECKING:
    from ...schema.schema import Schema


def refuse_path(dataset: object) -> None:
    """Raise if a path is given as a dataset. A string has a length and items, and so would pass for one."""
    if isinstance(dataset, str | bytes | os.PathLike):
        raise TypeError(printable(f"{dataset!r} is a path, not a dataset. Open it with open_dataset or FrameDataset."))


def schema_of(dataset: PipelineDataset) -> "Schema":
    return dataset._schema


def opened_in(dataset: Any, subclasses: bool = True) -> list["Schema"]:
    """Return the schemas of the opened files behind a dataset. See ``Adapter.schemas``."""
    return adapter_for(dataset).schemas(subclasses)


def ours_under(dataset: Any) -> PipelineDataset | None:
    """Return the ``PipelineDataset`` under any number of ``Subset``s, or None if there is none."""
    if type(dataset) is Subset:
        return ours_under(dataset.dataset)
    return dataset if isinstance(dataset, PipelineDataset) else None


def parts_of(dataset: Any) -> dict[Any, Any] | None:
    return adapter_for(dataset).parts()


def leaves_of(dataset: Any) -> list[Any]:
    """Return the innermost datasets under any of torch's wrappers."""
    parts = parts_of(dataset)
    if parts is None:
        return [dataset]
    return [leaf for part in parts.values() for leaf in leaves_of(part)]


def pipeline_of(dataset: Any, ignore_transforms: bool = False) -> Pipeline | None:
    return adapter_for(dataset).pipeline(ignore_transforms)


def gives_samples_of_pipeline(dataset: Any) -> bool:
    return adapter_for(dataset).gives_samples_of_pipeline()


def why_no_pipeline(dataset: Any) -> str:
    return adapter_for(dataset).why_no_pipeline()


def with_transform(dataset: Any, transform: Transform) -> Any:
    return adapter_for(dataset).with_transform(transform)


def transform_of(dataset: Any) -> Transform:
    """Return a dataset's ``transform``, or the ``transforms`` of one of this library's datasets."""
    ours = _first_of_ours(dataset)
    if ours is None:
        return getattr(dataset, "transform", None)
    if ours.transform is None:
        return ours._of_whole_sample
    return ours.transform


def paths_to(role: str, dataset: Any) -> list[Path]:
    return adapter_for(dataset).paths_to(role)


def place_of_images(dataset: Any) -> int | str:
    """Return the position or key of the image in a tuple or dict sample. It is 0 unless ``fields=`` says otherwise."""
    return next((path[0] for path in paths_to(IMAGE, dataset) if len(path) == 1), 0)


def _first_part(dataset: Any) -> Any:
    while parts := parts_of(dataset):
        dataset = next(iter(parts.values()))
    return dataset


def _first_of_ours(dataset: Any) -> PipelineDataset | None:
    first = _first_part(dataset)
    return first if isinstance(first, PipelineDataset) else None


def gives_views(dataset: Any) -> bool:
    """Return whether a dataset's transform ends in ``Views``."""
    transform = getattr(_first_part(dataset), "transform", None)
    if not callable(transform):
        return False
    transforms = list(flattened(transform))
    return bool(transforms) and type(transforms[-1]) is Views


def bare_pipeline_in(dataset: Any) -> Pipeline | None:
    """Return the pipeline, without transforms, of the first of our datasets. ``place_of_images`` finds its image."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    ours = _first_of_ours(dataset)
    return None if ours is None else ours._bare


def name_of_images(pipeline: Pipeline) -> str:
    """Return the name of the field that DALI and ``apply`` work on: the images, or else the first."""
    names = pipeline.packer.names
    return next((name for name in names if role_of(name) == IMAGE), names[0])
