"""``CustomDataset``, which ``open_dataset`` returns for any map-style dataset."""

import copy
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from ...base.choices import MODES
from ...base.errors import check_choice
from ...storage.sample_cache import SampleCache
from ...table.cached_images import CachedImages, ImageCaches
from ...table.column import spread
from ...table.encoded_images import LARGE_IMAGE
from ...table.field import ANYTHING, IMAGE, MASK, Field, listing
from ...table.in_memory import RowNumbers
from ...table.table import FieldColumn, Table, numbered
from ...transforms import Compose
from ...transforms.adapters.from_torchvision import read
from ...transforms.adapters.libraries import flattened, is_albumentations, is_library_transform, moves_pixels, name_of
from ...transforms.engine import extra_fields
from ...transforms.engine.casting import Cast
from ...transforms.engine.custom_code import TAKING_ARRAYS
from ...transforms.engine.large_images import LoadLargeImages
from ...transforms.engine.load_planning import steps_until_small
from ...transforms.engine.planning import takes_image_and_mask
from ..base import Fields, PipelineDataset, Transform, as_packing
from ..packing import names_in
from ..pipeline import Pipeline
from ..transforming import transformed
from . import hugging_face
from .encoded import Encoded, form_of_encoded
from .forms import Form, Pixels, form_of_decoded, kind_of, loaded
from .get_items import GetItems, items_of
from .layout import Layout, Place, is_encoded
from .masks import Masks
from .own_transform import refuse_second_transform

_WRAPPER_ATTRIBUTES = ("dataset", "transform", "target_transform")  # These are not forwarded to the user's dataset.


class _Returned(RowNumbers):
    """A placeholder column for a field that ``__getitem__`` returns. Its rows are only the samples' indices."""

    in_memory = False

    def __init__(self, count: int, method: str, size: int = 256, caches: Sequence[SampleCache] = ()) -> None:
        super().__init__(count)
        self.method = method
        self._size = size
        self._caches = list(caches)

    @property
    def row_bytes(self) -> int:
        return self._size

    def caches(self) -> list[SampleCache]:
        return self._caches

    def name_of(self, row: int) -> str:
        return f"sample {row}"


@contextmanager
def _preserving_rng() -> Iterator[None]:
    """Restore the global RNGs on exit, so that inspecting a few samples does not change the script's random numbers."""
    torch_state = torch.get_rng_state()
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        yield
    finally:
        torch.set_rng_state(torch_state)
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _with_inner_datasets(dataset: Any) -> list[Any]:
    """Return the dataset and all that its attributes hold, at any depth, as far as they have a ``__dict__``."""
    datasets = [dataset]
    for outer in datasets:  # The list grows.
        for value in getattr(outer, "__dict__", {}).values():
            is_parts = isinstance(value, list | tuple) and value and isinstance(value[0], torch.utils.data.Dataset)
            candidates = value if is_parts else [value]
            for inner in candidates:
                if isinstance(inner, torch.utils.data.Dataset) and not any(inner is known for known in datasets):
                    datasets.append(inner)
    return [part for part in datasets if hasattr(part, "__dict__")]


@contextmanager
def _leaving_files_closed(dataset: Any) -> Iterator[None]:
    """Restore a dataset's attributes on exit, if any that was None or missing has been set.

    Many classes open a file in their first ``__getitem__``, so that each worker process gets a handle of its own.
    """
    saved = [(part, dict(vars(part))) for part in _with_inner_datasets(dataset)]
    try:
        yield
    finally:
        for part, attributes in saved:
            if any(value is not None and attributes.get(name) is None for name, value in vars(part).items()):
                vars(part).clear()
                vars(part).update(attributes)


def _extra_field(name: str, value: Any) -> Field:
    shape = (None, None) if extra_fields.has_two_axes(value) else ()
    return Field(name, None, shape, ANYTHING, None)


class CustomDataset(PipelineDataset):
    """A wrapper that decodes and transforms a map-style dataset's images in batches.

    ``open_dataset`` describes the arguments. Other attributes, such as ``classes`` or ``set_epoch``, are forwarded to
    ``dataset``.
    """

    def __init__(
        self,
        dataset: Any,
        *,
        fields: Fields | None = None,
        images: Place = None,
        masks: Place = None,
        mode: str | None = None,
        exif: bool | None = None,
        dtype: torch.dtype | None = None,
        transform: Transform = None,
        target_transform: Transform = None,
        transforms: Callable[..., Any] | None = None,
        cache: str = "auto",
    ) -> None:
        check_choice("cache", cache, ("auto", "none"))
        check_choice("mode", mode, (None, *MODES))
        check_choice("exif", exif, (None, True, False))
        if not isinstance(dtype, torch.dtype | None):
            raise TypeError(f"dtype must be a torch dtype such as torch.float32, not {dtype!r}.")
        if not len(dataset):
            raise ValueError(f"The {type(dataset).__name__} has no samples.")
        self.dataset = dataset
        self._source = dataset
        if undecoded := hugging_face.undecoded(dataset, images, masks):
            self._source = undecoded.dataset
            images = undecoded.images
            if mode is None and undecoded.mode in MODES:
                mode = undecoded.mode
            exif = exif is not False  # Hugging Face applies the EXIF orientation by default.
        self._mode = mode
        self._dtype = dtype
        self._has_cache = cache == "auto"
        with _preserving_rng(), _leaving_files_closed(dataset):
            self._look_at_samples(images, masks, bool(exif))
        if fields is None:
            self._packing = self._layout.packing
        else:
            self._packing = self._checked_packing(fields)
        self._count = -1
        self.transform = transform
        self.target_transform = target_transform
        self._of_whole_sample = transforms
        self._prepare()

    def _look_at_samples(self, images: Place, masks: Place, exif: bool) -> None:
        """Learn the layout from the first sample, and how to decode encoded images from a few more."""
        (self._first_sample,) = items_of(self._source, [0])
        self._layout = Layout.of(self._first_sample, images, masks)
        self._first = {name: values[0] for name, values in self._layout.fields_of([self._first_sample], [0]).items()}
        self._encoded: Encoded | None = None
        if is_encoded(self._first[IMAGE]):
            indices = spread(len(self._source)).tolist()
            samples = [self._first_sample]
            if len(indices) > 1:
                samples += items_of(self._source, indices[1:])
            examples = dict(zip(indices, self._layout.fields_of(samples, indices)[IMAGE], strict=True))
            examples = {index: image for index, image in examples.items() if is_encoded(image)}
            self._encoded = form_of_encoded(examples, self._mode, exif)
        elif exif:
            raise ValueError("exif= is for images that we decode. Return each image's path from __getitem__.")
        for value in self._first.values():
            if isinstance(value, Image.Image):
                loaded(value, 0)  # Its file must not stay open, for worker processes to share.

    def _checked_packing(self, fields: Fields) -> Any:
        packing = as_packing(fields)
        offered = self._offered()
        for name in names_in(packing):
            if name not in offered:
                raise ValueError(f"fields= names {name!r}, but a sample has {listing(offered)}.")
        if IMAGE not in names_in(packing):
            raise ValueError(f'fields= must name "{IMAGE}".')
        return packing

    def _offered(self) -> dict[str, Field]:
        special = {name: field for name, (field, _) in numbered(0).items()}
        return {name: _extra_field(name, value) for name, value in self._first.items()} | special

    @property
    def fields(self) -> dict[str, Field]:
        return self._offered() | self._bare.fields

    @property
    def _bare(self) -> Pipeline:  # type: ignore[override]
        """The pipeline without transforms. It and the caches are made anew if the dataset's length has changed."""
        count = len(self._source)
        if count != self._count:
            self._count = count
            self._transformed = None
            self._caches: ImageCaches | None = None
            if self._has_cache and self._encoded:
                self._caches = ImageCaches(_Returned(count, "decoded"), "auto")
            self._mask_cache: SampleCache | None = None
            if self._has_cache and is_encoded(self._first.get(MASK)):
                self._mask_cache = SampleCache(count, is_charged=True)
            self._without_transforms = self._with_transforms(None, None, None)
        return self._without_transforms

    def _pipeline(self) -> Pipeline:
        _ = self._bare  # This drops the transformed pipeline if the dataset's length has changed.
        return super()._pipeline()

    def _form_for(self, transform: Any, is_whole_sample: bool) -> Form:
        """Return the form in which the images are handed to this transform."""
        if self._encoded:
            return self._encoded
        first = None if is_whole_sample else next(flattened(transform), None)
        is_custom = first is not None and not is_library_transform(first) and isinstance(read(first), str)
        takes_arrays = first is not None and name_of(first) in TAKING_ARRAYS
        image = self._first[IMAGE]
        if is_albumentations(first) and not isinstance(image, np.ndarray):
            is_custom = not isinstance(image, Image.Image)
        return form_of_decoded(image, self._mode, is_custom or is_whole_sample, takes_arrays, LARGE_IMAGE)

    def _table_for(self, form: Form, masks: Masks | None) -> Table:
        """Return the table of placeholder columns that the steps are planned for."""
        method = f"a sample at a time by {type(self.dataset).__name__}.__getitem__"
        columns: dict[str, FieldColumn] = numbered(self._count)
        columns |= {name: (self._offered()[name], _Returned(self._count, method)) for name in self._first}
        columns[IMAGE] = form.field, _Returned(self._count, f"{method}, as {kind_of(self._first[IMAGE])}", form.size)
        if masks:
            caches = [masks.cache] if masks.cache else []
            columns[MASK] = masks.field, _Returned(self._count, method, masks.size, caches)
        table = Table.of({name: columns[name] for name in names_in(self._packing)})
        if form.field.kind == "picture" or (isinstance(form, Pixels) and form.is_large):
            return replace(table, encoded_images=table.columns[IMAGE], image_caches=self._caches)
        return table

    def _with_transforms(self, transform: Any, target_transform: Any, transforms: Any) -> Pipeline:
        is_whole_sample = transforms is not None and not takes_image_and_mask(transforms)
        if transform is None and transforms is None:
            transform = Compose([])
        given = transform if transforms is None else transforms
        if not is_whole_sample and next(flattened(given), None) is not None:
            refuse_second_transform(self.dataset, self._first[IMAGE], given)
        form = self._form_for(given, is_whole_sample)
        masks = None
        if MASK in names_in(self._packing):
            masks = Masks.like(self._first[MASK], self._mask_cache)
        table = self._table_for(form, masks)
        cast = Cast(self._dtype or torch.get_default_dtype(), stored=form.field.dtype)
        planned = transformed(Pipeline(table, (cast,), self._packing), transform, target_transform, transforms)

        if masks:
            masks = replace(masks, is_deferred=planned.table.columns[MASK].is_deferred, as_given=is_whole_sample)
        mover = None
        if not is_whole_sample and moves_pixels(given) is not False:
            mover = given
        return self._with_get_items(planned, table, form, masks, mover)

    def _with_get_items(self, planned: Pipeline, table: Table, form: Form, masks: Masks | None, mover: Any) -> Pipeline:
        """Put the step that calls ``__getitem__`` before the steps that were planned for ``table``."""
        images = planned.table.columns[IMAGE]
        if isinstance(form, Encoded) and isinstance(images, CachedImages):
            form = replace(form, cached=images)
            method = table.columns[IMAGE].method
            table = table.with_column(IMAGE, _Returned(self._count, method, form.size, images.caches()))
        inner_steps = 0 if isinstance(form, Encoded) else self._steps_until_small(planned)
        get_items = GetItems(
            dataset=self._source,
            layout=self._layout,
            fields=tuple(name for name in table.columns if name in self._first),
            kinds={role: kind_of(self._first[role]) for role in (IMAGE, MASK) if role in table.columns},
            form=form,
            masks=masks,
            mover=mover,
            first_sample=self._first_sample,
            steps=planned.steps[:inner_steps],
        )
        table = replace(table, encoded_images=None, image_caches=None)
        return Pipeline(table, (get_items, *planned.steps[inner_steps:]), planned.packing)

    @staticmethod
    def _steps_until_small(planned: Pipeline) -> int:
        if isinstance(planned.steps[0], LoadLargeImages):
            return 1
        return steps_until_small(planned.steps, planned.table.fields)

    def as_stored(self) -> "CustomDataset":
        """Return a copy of the dataset that has no transforms, and leaves 8-bit images unscaled."""
        other = copy.copy(self)
        other.transform = None
        other.target_transform = None
        other._of_whole_sample = None
        other._dtype = torch.uint8
        other._has_cache = False
        other._count = -1
        return other

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in _WRAPPER_ATTRIBUTES:
            raise AttributeError(name)
        return getattr(self.dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_ours = name.startswith("_") or name in _WRAPPER_ATTRIBUTES or not hasattr(self.dataset, name)
        if is_ours:
            super().__setattr__(name, value)
        else:
            setattr(self.dataset, name, value)

    def __repr__(self) -> str:
        what = f"{len(self):,} samples, whose image is {kind_of(self._first[IMAGE])}"
        return f"CustomDataset({type(self.dataset).__name__}: {what})"


def is_custom_dataset(source: Any) -> bool:
    """Return whether ``open_dataset`` has been given samples, and not paths or an array."""
    if isinstance(source, list | tuple):
        return bool(source) and isinstance(source[0], tuple | list | Mapping | Image.Image | np.ndarray | torch.Tensor)
    if isinstance(source, torch.utils.data.Dataset):
        return True
    is_map_style = hasattr(type(source), "__getitem__") and hasattr(type(source), "__len__")
    is_column = any(hasattr(source, name) for name in ("dtype", "dtypes"))
    return is_map_style and not is_column and not isinstance(source, str | bytes | Mapping | Sequence)
