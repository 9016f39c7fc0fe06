"""The base class of this library's datasets. Indexing one runs a pipeline."""

import copy
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from torch.utils.data import Dataset

from ..base.snapshot import Snapshot
from ..table.cached import cached
from ..table.field import IMAGE, LABEL, ROLES, SIZE, Field, listing
from ..transforms.adapters.from_torchvision import add_to_snapshots
from ..transforms.engine.padding import with_sizes
from ..transforms.engine.step import Step
from .indices import as_one_index
from .packing import Packing, names_in
from .pipeline import Pipeline
from .preloading import fill_caches
from .transforming import transformed

if TYPE_CHECKING:  # A loader of tensors imports no schema.
    from ..schema.schema import Schema

CACHES = ("auto", "none", "host", "device")

Transform = Callable[[Any], Any] | None
Fields = str | Sequence[str] | Mapping[str, str]


def _packing_and_names(fields: Any) -> tuple[Packing, list[Any]]:
    if isinstance(fields, str):
        return fields, [fields]
    if isinstance(fields, Mapping):
        return dict(fields), list(fields.values())
    if isinstance(fields, Sequence):
        return tuple(fields), list(fields)
    return (), []


def as_packing(fields: Fields) -> Packing:
    """Validate ``fields=``. One name gives bare values, a sequence of names tuples, and a mapping dicts."""
    packing, names = _packing_and_names(fields)
    if not names or not all(isinstance(name, str) and name.strip("/") for name in names):
        raise ValueError(f'fields must be names, such as ("image", "label") or {{"x": "image"}}, not {fields!r:.80}.')
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"fields names {name!r} twice. Ask for it once, and clone it where you need a copy.")
    if SIZE in names and IMAGE not in names:
        raise ValueError(f'"{SIZE}" is the size of the image, so fields must name "{IMAGE}" too.')
    return packing


class _Transformed(NamedTuple):
    """A dataset's transforms as they were last read, and their pipeline."""

    transforms: tuple[Any, ...]
    settings: Snapshot
    pipeline: Pipeline


class PipelineDataset(Dataset[Any]):
    """A dataset whose samples are those of a pipeline."""

    transform: Transform = None
    target_transform: Transform = None
    _of_whole_sample: Callable[..., Any] | None = None  # transforms=, a name that users' subclasses often take
    _transformed: _Transformed | None = None
    _fills_cache = False
    _has_stored_labels = False  # whether the labels are those of the files, and so of ``classes``

    def __init__(self, schema: "Schema", cache: str, steps: tuple[Step, ...], packing: Packing) -> None:
        """Build the pipeline without transforms, in which ``steps`` convert the stored values to tensors."""
        self._schema = schema
        self._fills_cache = cache == "host"
        if SIZE in names_in(packing):
            steps = tuple(with_sizes(steps))
        self._bare = Pipeline(cached(schema.table.only(names_in(packing)), cache), steps, packing)

    def _offered(self) -> dict[str, Field]:
        """Return the fields that the data has, whether or not ``fields=`` asked for them."""
        raise NotImplementedError

    @functools.cached_property
    def fields(self) -> dict[str, Field]:
        """A dict of every name that ``fields=`` can take.

        Each value has a ``dtype``, a ``shape`` with None for an axis that varies, and a ``kind``, which is "array",
        "picture", "text", "bytes" or "json".
        """
        offered = self._offered() | self._schema.table.fields | self._bare.fields
        return {name: offered[name] for name in (*ROLES, *offered) if name in offered}

    def _others(self) -> str:
        """Describe the delivered fields for the repr, unless they are the usual ones."""
        if self._bare.packer.names in ([IMAGE], [IMAGE, LABEL]):
            return ""
        return f"; fields {listing(self._bare.fields)}"

    def __len__(self) -> int:
        return self._bare.table.count

    def _overrides(self, *methods: str) -> bool:
        """Return whether a subclass decides what a sample is, so that running the pipeline alone would be wrong."""
        for name in ("__getitem__", "__len__", *methods):
            owner = next(cls for cls in type(self).__mro__ if name in vars(cls))
            if owner is not PipelineDataset:
                return True
        return False

    def _pipeline(self) -> Pipeline:
        """Return the pipeline with the current transforms, any part of which may have changed since the last call."""
        if self.transform is None and self.target_transform is None and self._of_whole_sample is None:
            self._transformed = None  # That frees its cache.
            return self._bare
        transforms = self.transform, self.target_transform, self._of_whole_sample
        known = self._transformed
        if known is None or any(map(operator.is_not, transforms, known.transforms)) or known.settings.has_changed():
            settings = Snapshot()
            add_to_snapshots(transforms, settings, settings)
            known = _Transformed(transforms, settings, self._with_transforms(*transforms))
            self._transformed = known
        return known.pipeline

    def _with_transforms(self, transform: Any, target_transform: Any, transforms: Any) -> Pipeline:
        return transformed(self._bare, transform, target_transform, transforms)

    def _prepare(self) -> None:
        """Raise if the transforms cannot work. With cache="host", also read all that they need."""
        pipeline = self._pipeline()
        if self._fills_cache:
            fill_caches(pipeline)

    def with_transform(self, transform: Transform) -> Self:
        """Return a copy of the dataset with another ``transform``. The two share their open files and their cache."""
        other = copy.copy(self)
        other.transform = transform
        other._prepare()
        return other

    def __getitem__(self, index: Any) -> Any:
        return self._pipeline().item(index)

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Any]:
        if self._overrides() or (len(indices) and as_one_index(indices[0]) is None):
            return [self[index] for index in indices]
        pipeline = self._pipeline()
        batch = pipeline.compute(indices)
        if self._overrides("__getitems__"):
            return pipeline.packer.samples(batch)
        return pipeline.for_collate(batch)
