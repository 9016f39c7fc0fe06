"""Find the pipeline behind a dataset. The other packages look inside datasets through this module alone."""

import os
from dataclasses import replace
from typing import Any

from torch.utils.data import ConcatDataset, StackDataset, Subset, TensorDataset

from ..base.errors import data_error
from ..base.patches import has_patches
from ..schema.schema import Schema
from ..table.field import IMAGE, role_of
from ..transforms.casting import Cast
from ..transforms.containers import Views
from ..transforms.libraries import in_order
from .base import PipelineDataset, Transform
from .combining import end_to_end, of_array, side_by_side
from .images import ImageDataset
from .indices import rows_of_subset
from .packing import places_in
from .pipeline import Pipeline
from .torchvision_datasets import is_torchvisions, pipeline_of_torchvisions, refusal


def refuse_path(dataset: object) -> None:
    """A string has a length and items, and so would pass for a dataset."""
    if isinstance(dataset, str | bytes | os.PathLike):
        raise TypeError(f"{dataset!r} is a path, not a dataset. Open it with open_dataset or FrameDataset.")


def schema_of(dataset: PipelineDataset) -> Schema:
    return dataset._schema


def opened_in(dataset: Any, subclasses: bool = True) -> list[Schema]:
    """What was opened, for one of our datasets, or ``Subset``s and ``ConcatDataset``s of them. Else it is empty.

    Without ``subclasses``, a subclass that decides what a sample is does not count as ours.
    """
    if type(dataset) is Subset:
        return opened_in(dataset.dataset, subclasses)
    if type(dataset) is ConcatDataset:
        found = [opened_in(part, subclasses) for part in dataset.datasets]
        return [each for some in found for each in some] if all(found) else []
    return (
        [dataset._schema] if isinstance(dataset, PipelineDataset) and (subclasses or not dataset._overrides()) else []
    )


def ours_under(dataset: Any) -> PipelineDataset | None:
    """One of our datasets, or the one under any number of ``Subset``s."""
    if type(dataset) is Subset:
        return ours_under(dataset.dataset)
    return dataset if isinstance(dataset, PipelineDataset) else None


def parts_of(dataset: Any) -> dict[Any, Any] | None:
    """What one of torch's own datasets is made of. A subclass may do anything, and so does not count."""
    if type(dataset) is Subset:
        return {0: dataset.dataset}
    if type(dataset) is TensorDataset:
        return dict(enumerate(dataset.tensors))
    if type(dataset) in (ConcatDataset, StackDataset):
        return dataset.datasets if isinstance(dataset.datasets, dict) else dict(enumerate(dataset.datasets))
    return None


def leaves_of(dataset: Any) -> list[Any]:
    """The datasets under any of torch's own."""
    parts = parts_of(dataset)
    return [dataset] if parts is None else [leaf for part in parts.values() for leaf in leaves_of(part)]


def _labelled_in(dataset: Any, ignore_transforms: bool) -> list[Schema]:
    """Of our datasets under ``Subset``s and ``ConcatDataset``s, those whose labels are still their classes' numbers."""
    if type(dataset) in (Subset, ConcatDataset):
        return [each for part in (parts_of(dataset) or {}).values() for each in _labelled_in(part, ignore_transforms)]
    if not isinstance(dataset, ImageDataset) or dataset._overrides("__getitems__") or dataset._is_relabelled:
        return []
    may_align = dataset.target_transform is not None or dataset._of_whole_sample is not None
    return [dataset._schema] if dataset._schema.class_names and (ignore_transforms or not may_align) else []


def _refuse_unlike_classes(dataset: ConcatDataset[Any], ignore_transforms: bool) -> None:
    schemas = _labelled_in(dataset, ignore_transforms)
    fullest = max(schemas, key=lambda schema: len(schema.class_names), default=None)
    for schema in schemas:
        assert fullest is not None
        for label, (name, other) in enumerate(zip(schema.class_names, fullest.class_names, strict=False)):
            if name != other:
                problem = f"the label {label} is {name!r} here, but {other!r} in {fullest.where}."
                remedy = "Open each part of the ConcatDataset with the same classes=, which lists all their names."
                raise data_error(schema.paths[0], None, f"{problem} {remedy}")


def pipeline_of(dataset: Any, ignore_transforms: bool = False) -> Pipeline | None:
    """The pipeline that gives this dataset's samples. None if the dataset's own Python code decides what they are."""
    if isinstance(dataset, PipelineDataset):
        if ignore_transforms:
            return None if dataset._overrides() else dataset._bare
        return None if dataset._overrides("__getitems__") else dataset._pipeline()
    if is_torchvisions(dataset):
        return pipeline_of_torchvisions(dataset, ignore_transforms)
    if (parts := parts_of(dataset)) is None:
        return of_array(dataset)
    if has_patches(type(dataset)):
        return None
    if type(dataset) is ConcatDataset:
        _refuse_unlike_classes(dataset, ignore_transforms)
    pipelines = {key: found for key, part in parts.items() if (found := pipeline_of(part, ignore_transforms))}
    if len(pipelines) < len(parts) or not pipelines:
        return None
    whole: Pipeline | None
    if type(dataset) is Subset:
        rows = rows_of_subset(dataset)
        whole = None if rows is None else replace(pipelines[0], table=pipelines[0].table.choose(rows))
    elif type(dataset) is ConcatDataset:
        whole = end_to_end(list(pipelines.values()))
    else:
        whole = side_by_side(pipelines, as_dict=isinstance(getattr(dataset, "datasets", None), dict))
    return whole if whole and whole.table.count == len(dataset) else None


def gives_samples_of_pipeline(dataset: Any) -> bool:
    """Whether a ``collate_fn`` gets from the pipeline just what it gets from the dataset."""
    if type(dataset) in (Subset, ConcatDataset):
        return all(map(gives_samples_of_pipeline, (parts_of(dataset) or {}).values()))
    if is_torchvisions(dataset):  # It would leave a PIL image where the pipeline casts one.
        pipeline = pipeline_of(dataset)
        of_images = [step for step in pipeline.steps if IMAGE in step.names] if pipeline else []
        return bool(of_images) and not isinstance(of_images[-1], Cast)
    return isinstance(dataset, PipelineDataset) and not dataset._overrides()


def why_no_pipeline(dataset: Any) -> str:
    """Why ``pipeline_of`` gives None for this dataset, in words for the user."""
    name = type(dataset).__name__
    if isinstance(dataset, PipelineDataset):
        return f"{name} has a __getitem__, __getitems__ or __len__ of its own"
    if is_torchvisions(dataset):
        return f"{name} {refusal(dataset)}"
    if (parts := parts_of(dataset)) is None:
        return f"{name} is not one of our datasets; convert() can write its samples in one of our formats"
    if has_patches(type(dataset)):
        return f"{name} has been patched"
    if lacking := [part for part in parts.values() if pipeline_of(part) is None]:
        return why_no_pipeline(lacking[0])
    if type(dataset) is Subset:
        return "the Subset's indices are not all numbers of rows"
    return f"the parts of the {name} differ in their fields, dtypes or shapes"


def with_transform(dataset: Any, transform: Transform) -> Any:
    """``PipelineDataset.with_transform``, also through any ``Subset`` and ``ConcatDataset``."""
    if type(dataset) is Subset:
        return Subset(with_transform(dataset.dataset, transform), dataset.indices)
    if type(dataset) is ConcatDataset:
        return ConcatDataset([with_transform(part, transform) for part in dataset.datasets])
    if not isinstance(dataset, PipelineDataset):
        raise TypeError(f"A {type(dataset).__name__} cannot be given a transform here. Give it one where it is made.")
    return dataset.with_transform(transform)


def transform_of(dataset: Any) -> Transform:
    if (ours := _first_of_ours(dataset)) is None:
        return getattr(dataset, "transform", None)
    return ours._of_whole_sample if ours.transform is None else ours.transform


def place_of(role: str, dataset: Any) -> int | str | None:
    """Where a sample that is a tuple or a dict has this field, if ``fields=`` says so."""
    while type(dataset) in (Subset, ConcatDataset):
        dataset = dataset.dataset if type(dataset) is Subset else dataset.datasets[0]
    places = places_in(dataset._bare.packing) if isinstance(dataset, PipelineDataset) else {}
    return next((place for place, name in places.items() if name == role), None)


def place_of_images(dataset: Any) -> int | str:
    """Unless ``fields=`` says otherwise, the image is first."""
    return place_of(IMAGE, dataset) or 0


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
