"""One adapter for each kind of dataset. It says what such a dataset is made of, and whether a pipeline can read it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torch.utils.data import ConcatDataset, StackDataset, Subset, TensorDataset

from ...base.errors import data_error
from ...base.patches import has_patches
from ...table.field import IMAGE
from ...transforms.engine.casting import Cast
from ..base import PipelineDataset, Transform
from ..combining import end_to_end, of_array, side_by_side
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
    """For a dataset that we know nothing of, and for a bare array or tensor. It is the base of all others."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.name = type(dataset).__name__

    def parts(self) -> dict[Any, Any] | None:
        """The datasets that it is made of, if it is one of torch's own. A subclass may do anything, and has none."""
        return None

    def pipeline(self, ignore_transforms: bool = False) -> Pipeline | None:
        """The pipeline that gives its samples. None if the dataset's own code decides what they are."""
        return of_array(self.dataset)

    def why_no_pipeline(self) -> str:
        """In words for the user. Any remedy follows a semicolon."""
        attribute = transform_attribute(self.dataset)
        before = f"self.{attribute}" if attribute else "its transform"
        transform = f"dataset.{attribute}" if attribute else "..."
        return (
            f"{self.name} is a custom dataset; to batch its transforms, have __getitem__ return the image's path, or "
            f"the image as it is before {before}, and load open_dataset(dataset, transform={transform})"
        )

    def gives_samples_of_pipeline(self) -> bool:
        """Whether a ``collate_fn`` gets from the pipeline just what it gets from the dataset."""
        return False

    def schemas(self, subclasses: bool = True) -> list["Schema"]:
        """The files that were opened, if all its samples come from such.

        Without ``subclasses``, a subclass that decides what a sample is does not count.
        """
        return []

    def labelled_schemas(self, ignore_transforms: bool) -> list["Schema"]:
        """Those whose labels are still the numbers of their classes."""
        return []

    def paths_to(self, role: str) -> list[Path]:
        """Where a sample has its images or its masks, as far as that is known."""
        return []

    def class_names(self, key: str) -> list[str] | None:
        """Its ``classes``, or the names in Hugging Face's ``features`` for the label at ``key``."""
        features = getattr(self.dataset, "features", None)
        names = getattr(features.get(key), "names", None) if isinstance(features, Mapping) else None
        names = getattr(self.dataset, "classes", None) if names is None else names
        return [str(name) for name in names] if isinstance(names, list | tuple) and names else None

    def with_transform(self, transform: Transform) -> Any:
        raise TypeError(f"A {self.name} cannot be given a transform here. Give it one where it is made.")

    def as_stored(self) -> Any:
        """The dataset whose samples ``convert`` writes."""
        return self.dataset


class _Torchvision(Adapter):
    def pipeline(self, ignore_transforms: bool = False) -> Pipeline | None:
        return torchvision_datasets.pipeline_of_torchvisions(self.dataset, ignore_transforms)

    def paths_to(self, role: str) -> list[Path]:
        return [(0,)] if role == IMAGE else []

    def why_no_pipeline(self) -> str:
        return f"{self.name} {torchvision_datasets.refusal(self.dataset)}"

    def gives_samples_of_pipeline(self) -> bool:
        """Not if it would leave a PIL image where the pipeline casts one."""
        pipeline = self.pipeline()
        of_images = [step for step in pipeline.steps if IMAGE in step.names] if pipeline else []
        return bool(of_images) and not isinstance(of_images[-1], Cast)


class _Ours(Adapter):
    dataset: PipelineDataset

    def pipeline(self, ignore_transforms: bool = False) -> Pipeline | None:
        if ignore_transforms:
            return None if self.dataset._overrides() else self.dataset._bare
        return None if self.dataset._overrides("__getitems__") else self.dataset._pipeline()

    def paths_to(self, role: str) -> list[Path]:
        packing = self.dataset._bare.packing
        return [()] if packing == role else [(place,) for place, name in places_in(packing).items() if name == role]

    def why_no_pipeline(self) -> str:
        return f"{self.name} has a __getitem__, __getitems__ or __len__ of its own"

    def gives_samples_of_pipeline(self) -> bool:
        return not self.dataset._overrides()

    def with_transform(self, transform: Transform) -> Any:
        return self.dataset.with_transform(transform)


class _OpenedFiles(_Ours):
    def schemas(self, subclasses: bool = True) -> list["Schema"]:
        return [self.dataset._schema] if subclasses or not self.dataset._overrides() else []

    def labelled_schemas(self, ignore_transforms: bool) -> list["Schema"]:
        dataset = self.dataset
        if not dataset._has_stored_labels or dataset._overrides("__getitems__"):
            return []
        may_align = dataset.target_transform is not None or dataset._of_whole_sample is not None
        return [dataset._schema] if dataset._schema.class_names and (ignore_transforms or not may_align) else []


class _OpenedCustom(_Ours):
    dataset: CustomDataset

    def class_names(self, key: str) -> list[str] | None:
        return adapter_for(self.dataset.dataset).class_names(key)

    def as_stored(self) -> Any:
        return self.dataset.as_stored()


class _Composite(Adapter):
    """Base of those for torch's datasets that are made of others."""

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
            if (pipeline := adapter_for(part).pipeline(ignore_transforms)) is None:
                return None
            pipelines[key] = pipeline
        whole = self._combined(pipelines) if pipelines else None
        return whole if whole and whole.table.count == len(self.dataset) else None

    def _why_parts_do_not_fit(self) -> str:
        return f"the parts of the {self.name} differ in their fields, dtypes or shapes"

    def why_no_pipeline(self) -> str:
        if has_patches(type(self.dataset)):
            return f"{self.name} has been patched"
        lacking = next((part for part in self._adapters() if part.pipeline() is None), None)
        return lacking.why_no_pipeline() if lacking else self._why_parts_do_not_fit()


class _Stack(_Composite):
    def paths_to(self, role: str) -> list[Path]:
        return [(key, *path) for key, part in self.parts().items() for path in adapter_for(part).paths_to(role)]

    def _combined(self, pipelines: dict[Any, Pipeline]) -> Pipeline | None:
        return side_by_side(pipelines, as_dict=isinstance(self.dataset.datasets, dict))


class _Tensors(_Composite):
    def parts(self) -> dict[Any, Any]:
        return dict(enumerate(self.dataset.tensors))

    def _combined(self, pipelines: dict[Any, Pipeline]) -> Pipeline | None:
        return side_by_side(pipelines, as_dict=False)


class _OfWholeSamples(_Composite):
    """Base of those whose samples are their parts' samples."""

    def _like(self, parts: list[Any]) -> Any:
        """The same dataset of other parts."""
        raise NotImplementedError

    def paths_to(self, role: str) -> list[Path]:
        return self._adapters()[0].paths_to(role)

    def gives_samples_of_pipeline(self) -> bool:
        return all(part.gives_samples_of_pipeline() for part in self._adapters())

    def schemas(self, subclasses: bool = True) -> list["Schema"]:
        of_parts = [part.schemas(subclasses) for part in self._adapters()]
        return [schema for schemas in of_parts for schema in schemas] if all(of_parts) else []

    def labelled_schemas(self, ignore_transforms: bool) -> list["Schema"]:
        return [schema for part in self._adapters() for schema in part.labelled_schemas(ignore_transforms)]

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
        return None if rows is None else replace(pipelines[0], table=pipelines[0].table.choose(rows))

    def _why_parts_do_not_fit(self) -> str:
        return "the Subset's indices are not all numbers of rows"

    def class_names(self, key: str) -> list[str] | None:
        return adapter_for(self.dataset.dataset).class_names(key)


class _Concatenation(_OfWholeSamples):
    def _like(self, parts: list[Any]) -> Any:
        return ConcatDataset(parts)

    def _combined(self, pipelines: dict[Any, Pipeline]) -> Pipeline | None:
        return end_to_end(list(pipelines.values()))

    def pipeline(self, ignore_transforms: bool = False) -> Pipeline | None:
        _refuse_unlike_classes(self.labelled_schemas(ignore_transforms))
        return super().pipeline(ignore_transforms)


def _refuse_unlike_classes(schemas: list["Schema"]) -> None:
    fullest = max(schemas, key=lambda schema: len(schema.class_names), default=None)
    for schema in schemas:
        assert fullest is not None
        for label, (name, other) in enumerate(zip(schema.class_names, fullest.class_names, strict=False)):
            if name != other:
                problem = f"the label {label} is {name!r} here, but {other!r} in {fullest.where}."
                remedy = "Open each part of the ConcatDataset with the same classes=, which lists all their names."
                raise data_error(schema.paths[0], None, f"{problem} {remedy}")


_OF_TORCH: dict[type, type[Adapter]] = {
    Subset: _Subset,
    ConcatDataset: _Concatenation,
    StackDataset: _Stack,
    TensorDataset: _Tensors,
}


def adapter_for(dataset: Any) -> Adapter:
    if isinstance(dataset, CustomDataset):
        return _OpenedCustom(dataset)
    if isinstance(dataset, PipelineDataset):
        return _OpenedFiles(dataset)
    if torchvision_datasets.is_torchvisions(dataset):
        return _Torchvision(dataset)
    return _OF_TORCH.get(type(dataset), Adapter)(dataset)
