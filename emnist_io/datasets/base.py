"""What all of our datasets have in common: indexing them runs a pipeline."""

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


def as_packing(fields: Fields) -> Packing:
    """A checked ``fields=``: one name gives bare values, a sequence of names tuples, and a mapping dicts."""
    packing: Any = fields if isinstance(fields, str) else dict(fields) if isinstance(fields, Mapping) else None
    packing = tuple(fields) if packing is None and isinstance(fields, Sequence) else packing
    names = (
        [packing]
        if isinstance(packing, str)
        else list(packing.values() if isinstance(packing, dict) else packing or ())
    )
    if not names or not all(isinstance(name, str) and name.strip("/") for name in names):
        raise ValueError(f'fields must be names, such as ("image", "label") or {{"x": "image"}}, not {fields!r:.80}.')
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"fields names {twice!r} twice. Ask for it once, and clone it where you need a copy.")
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
        """``steps`` make tensors of the stored values if there is no transform."""
        self._schema = schema
        self._fills_cache = cache == "host"
        if SIZE in names_in(packing):
            steps = tuple(with_sizes(steps))
        self._bare = Pipeline(cached(schema.table.only(names_in(packing)), cache), steps, packing)

    def _offered(self) -> dict[str, Field]:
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
        """For the repr: the fields that are delivered, unless they are the usual ones."""
        is_usual = self._bare.packer.names in ([IMAGE], [IMAGE, LABEL])
        return "" if is_usual else f"; fields {listing(self._bare.fields)}"

    def __len__(self) -> int:
        return self._bare.table.count

    def _overrides(self, *methods: str) -> bool:
        """Whether a user's subclass decides what a sample is, so that running the pipeline alone would be wrong."""
        owners = (
            next(c for c in type(self).__mro__ if name in vars(c)) for name in ("__getitem__", "__len__", *methods)
        )
        return any(owner is not PipelineDataset for owner in owners)

    def _pipeline(self) -> Pipeline:
        """The pipeline with the transforms as they are now. Any part of them may have changed since the last call."""
        if self.transform is None and self.target_transform is None and self._of_whole_sample is None:
            self._transformed = None  # That frees its cache.
            return self._bare
        transforms = self.transform, self.target_transform, self._of_whole_sample
        known = self._transformed
        if known is None or any(map(operator.is_not, transforms, known.transforms)) or known.settings.has_changed():
            settings = Snapshot()
            add_to_snapshots(transforms, settings, settings)
            known = self._transformed = _Transformed(transforms, settings, self._with_transforms(*transforms))
        return known.pipeline

    def _with_transforms(self, transform: Any, target_transform: Any, transforms: Any) -> Pipeline:
        return transformed(self._bare, transform, target_transform, transforms)

    def _prepare(self) -> None:
        """Raises if the transforms cannot work. With cache="host", it reads all that they need."""
        pipeline = self._pipeline()
        if self._fills_cache:
            fill_caches(pipeline)

    def with_transform(self, transform: Transform) -> Self:
        """The same samples with another ``transform``. The two datasets share their open files and their cache."""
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
        return pipeline.packer.samples(batch) if self._overrides("__getitems__") else pipeline.for_collate(batch)
