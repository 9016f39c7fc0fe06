"""One adapter for each kind of dataset. It says what such a dataset is made of, and whether a pipeline can read it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import ConcatDataset, StackDataset, Subset, TensorDataset

from ...base.errors import data_error
from ...base.patches import has_patches
from ...table.field import IMAGE
from ...transforms.engine.casting import Cast
from ..base import PipelineDataset, Transform
from ..combining import concatenated, from_array, stacked_pipelines
from ..custom.dataset import CustomDataset
from ..custom.own_transform import transform_attribute
from ..indices import rows_of_subset
from ..packing import places_in
from ..padding import Path
from ..pipeline import Pipeline
from . import torchvision_datasets

if TYPE_CHECKING:
    from ...schema.schema import Schema


class Adapter:
    """The adapter for an unknown dataset, and for a bare array or tensor. It is the base class of all others."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.name = type(dataset).__name__

    def parts(self) -> dict[Any, Any] | None:
        """Return the datasets inside one of torch's wrappers, or None. A subclass may do anything, so it has none."""
        return None

    def pipeline(self, ignore_transforms: bool = False) -> Pipeline | None:
        """Return the pipeline that gives the samples, or None if custom code decides what they are."""
        return from_array(self.dataset)

    def why_no_pipeline(self) -> str:
        """Explain to the user why there is no pipeline. Any remedy follows a semicolon."""
        if isinstance(self.dataset, torch.Tensor):
            return "the tensor needs a gradient, or is not a dense one on the CPU"
        if attribute := transform_attribute(self.dataset):
            before = f"self.{attribute}"
            transform = f"dataset.{attribute}"
        else:
            before = "its transform"
            transform = "..."
        return (
            f"{self.name} is a custom dataset; to batch its transforms, have __getitem__ return the image's path, or "
            f"the image as it is before {before}, and load open_dataset(dataset, transform={transform})"
        )

    def gives_samples_of_pipeline(self) -> bool:
        """Return whether a ``collate_fn`` would get the same samples from the pipeline as from the dataset."""
        return False

    def schemas(self, subclasses: bool = True) -> list["Schema"]:
        """Return the schemas of the opened files, if all samples come from files that this library opened.

        Without ``subclasses``, a subclass that decides what a sample is does not count.
        """
        return []

    def labeled_schemas(self, ignore_transforms: bool) -> list["Schema"]:
        """Return the schemas whose labels are still the numbers of their classes."""
        return []

    def paths_to(self, role: str) -> list[Path]:
        """Return where a sample has its images or its masks, as far as that is known."""
        return []

    def class_names(self, key: str) -> list[str] | None:
        """Return the names in Hugging Face's ``features`` for the label at ``key``, or else ``dataset.classes``."""
        names = None
        features = getattr(self.dataset, "features", None)
        if isinstance(features, Mapping):
            names = getattr(features.get(key), "names", None)
        if names is None:
            names = getattr(self.dataset, "classes", None)
        if not isinstance(names, list | tuple) or not names:
            return None
        return [str(name) for name in names]

    def with_transform(self, transform: Transform) -> Any:
        raise TypeError(f"A {self.name} cannot be given a transform here. Give it one where it is made.")

    def as_stored(self) -> Any:
        """Return the dataset whose samples ``convert`` writes."""
        return self.dataset


class _Torchvision(Adapter):
    """The adapter for torchvision's datasets, such as ``MNIST`` and ``ImageFolder``."""

    def pipeline(self, ignore_transforms: bool = False) -> Pipeline | None:
        return torchvision_datasets.pipeline_of_torchvisions(self.dataset, ignore_transforms)

    def paths_to(self, role: str) -> list[Path]:
        return [(0,)] if role == IMAGE else []

    def why_no_pipeline(self) -> str:
        return f"{self.name} {torchvision_datasets.refusal(self.dataset)}"

    def gives_samples_of_pipeline(self) -> bool:
        pipeline = self.pipeline()
        if pipeline is None:
            return False
        image_steps = [step for step in pipeline.steps if IMAGE in step.names]
        # Where the pipeline ends by casting a PIL image, the dataset would return the PIL image.
        return bool(image_steps) and not isinstance(image_steps[-1], Cast)


class _Ours(Adapter):
    """Base class of the adapters for this library's datasets."""

    dataset: PipelineDataset

    def pipeline(self, ignore_transforms: bool = False) -> Pipeline | None:
        if ignore_transforms:
            return None if self.dataset._overrides() else self.dataset._bare
        if self.dataset._overrides("__getitems__"):
            return None
        return self.dataset._pipeline()

    def paths_to(self, role: str) -> list[Path]:
        packing = self.dataset._bare.packing
        if packing == role:
            return [()]
        return [(place,) for place, name in places_in(packing).items() if name == role]

    def why_no_pipeline(self) -> str:
        return f"{self.name} has a __getitem__, __getitems__ or __len__ of its own"

    def gives_samples_of_pipeline(self) -> bool:
        return not self.dataset._overrides()

    def with_transform(self, transform: Transform) -> Any:
        return self.dataset.with_transform(transform)


class _OpenedFiles(_Ours):
    """The adapter for ``FrameDataset``, and for what ``open_dataset`` returns for files or an array."""

    def schemas(self, subclasses: bool = True) -> list["Schema"]:
        if not subclasses and self.dataset._overrides():
            return []
        return [self.dataset._schema]

    def labeled_schemas(self, ignore_transforms: bool) -> list["Schema"]:
        dataset = self.dataset
        if not dataset._has_stored_labels or dataset._overrides("__getitems__"):
            return []
        may_relabel = dataset.target_transform is not None or dataset._of_whole_sample is not None
        if not dataset._schema.class_names or (may_relabel and not ignore_transforms):
            return []
        return [dataset._schema]


class _OpenedCustom(_Ours):
    """The adapter for what ``open_dataset`` returns for a custom dataset."""

    dataset: CustomDataset

    def class_names(self, key: str) -> list[str] | None:
        return adapter_for(self.dataset.dataset).class_names(key)

    def as_stored(self) -> Any:
        return self.dataset.as_stored()


class _Composite(Adapter):
    """Base class of the adapters for torch's datasets that are made of others."""

    def parts(self) -> dict[Any, Any]:
        parts = self.dataset.datasets
        return parts if isinstance(parts, dict) else dict(enumerate(parts))

    def _adapters(self) -> list[Adapter]:
        return [adapter_for(part) for part in self.parts().values()]

    def _combined(self, pipelines: dict[Any, Pipeline]) -> Pipeline | None:
        raise NotImplementedError

    def pipeline(self, ignore_transforms: bool = False) -> Pipeline | None:
        if has_patches(type(self.dataset)):
            return None
        pipelines = {}
        for key, part in self.parts().items():
            pipeline = adapter_for(part).pipeline(ignore_transforms)
            if pipeline is None:
                return None
            pipelines[key] = pipeline
        if not pipelines:
            return None
        combined = self._combined(pipelines)
        if combined is None or combined.table.count != len(self.dataset):
            return None
        return combined

    def _why_parts_do_not_fit(self) -> str:
        return f"the parts of the {self.name} differ in their fields, dtypes or shapes"

    def why_no_pipeline(self) -> str:
        if has_patches(type(self.dataset)):
            return f"{self.name} has been patched"
        for part in self._adapters():
            if part.pipeline() is None:
                return part.why_no_pipeline()
        return self._why_parts_do_not_fit()


class _Stack(_Composite):
    def paths_to(self, role: str) -> list[Path]:
        return [(key, *path) for key, part in self.parts().items() for path in adapter_for(part).paths_to(role)]

    def _combined(self, pipelines: dict[Any, Pipeline]) -> Pipeline | None:
        return stacked_pipelines(pipelines, as_dict=isinstance(self.dataset.datasets, dict))


class _Tensors(_Composite):
    def parts(self) -> dict[Any, Any]:
        return dict(enumerate(self.dataset.tensors))

    def _combined(self, pipelines: dict[Any, Pipeline]) -> Pipeline | None:
        return stacked_pipelines(pipelines, as_dict=False)


class _OfWholeSamples(_Composite):
    """Base class of the adapters for ``Subset`` and ``ConcatDataset``, whose samples are those of their parts."""

    def _like(self, parts: list[Any]) -> Any:
        """Return a dataset like this one, made of other parts."""
        raise NotImplementedError

    def paths_to(self, role: str) -> list[Path]:
        return self._adapters()[0].paths_to(role)

    def gives_samples_of_pipeline(self) -> bool:
        return all(part.gives_samples_of_pipeline() for part in self._adapters())

    def schemas(self, subclasses: bool = True) -> list["Schema"]:
        schemas_of_parts = [part.schemas(subclasses) for part in self._adapters()]
        if not all(schemas_of_parts):
            return []
        return [schema for schemas in schemas_of_parts for schema in schemas]

    def labeled_schemas(self, ignore_transforms: bool) -> list["Schema"]:
        return [schema for part in self._adapters() for schema in part.labeled_schemas(ignore_transforms)]

    def with_transform(self, transform: Transform) -> Any:
        return self._like([part.with_transform(transform) for part in self._adapters()])

    def as_stored(self) -> Any:
        return self._like([part.as_stored() for part in self._adapters()])


class _Subset(_OfWholeSamples):
    def parts(self) -> dict[Any, Any]:
        return {0: self.dataset.dataset}

    def _like(self, parts: list[Any]) -> Any:
        return Subset(parts[0], self.dataset.indices)

    def _combined(self, pipelines: dict[Any, Pipeline]) -> Pipeline | None:
        rows = rows_of_subset(self.dataset)
        if rows is None:
            return None
        return replace(pipelines[0], table=pipelines[0].table.choose(rows))

    def _why_parts_do_not_fit(self) -> str:
        return "the Subset's indices are not all numbers of rows"

    def class_names(self, key: str) -> list[str] | None:
        return adapter_for(self.dataset.dataset).class_names(key)


class _Concatenation(_OfWholeSamples):
    def _like(self, parts: list[Any]) -> Any:
        return ConcatDataset(parts)

    def _combined(self, pipelines: dict[Any, Pipeline]) -> Pipeline | None:
        return concatenated(list(pipelines.values()))

    def pipeline(self, ignore_transforms: bool = False) -> Pipeline | None:
        _refuse_unlike_classes(self.labeled_schemas(ignore_transforms))
        return super().pipeline(ignore_transforms)


def _refuse_unlike_classes(schemas: list["Schema"]) -> None:
    """Raise if the parts of a ``ConcatDataset`` use one label for different classes."""
    if not schemas:
        return
    fullest = max(schemas, key=lambda schema: len(schema.class_names))
    for schema in schemas:
        for label, (name, other) in enumerate(zip(schema.class_names, fullest.class_names, strict=False)):
            if name != other:
                problem = f"the label {label} is {name!r} here, but {other!r} in {fullest.where}."
                remedy = "Open each part of the ConcatDataset with the same classes=, which lists all their names."
                raise data_error(schema.paths[0], None, f"{problem} {remedy}")


_TORCH_ADAPTERS: dict[type, type[Adapter]] = {
    Subset: _Subset,
    ConcatDataset: _Concatenation,
    StackDataset: _Stack,
    TensorDataset: _Tensors,
}


def adapter_for(dataset: Any) -> Adapter:
    """Return the adapter for a dataset of any kind."""
    if isinstance(dataset, CustomDataset):
        return _OpenedCustom(dataset)
    if isinstance(dataset, PipelineDataset):
        return _OpenedFiles(dataset)
    if torchvision_datasets.is_from_torchvision(dataset):
        return _Torchvision(dataset)
    return _TORCH_ADAPTERS.get(type(dataset), Adapter)(dataset)
