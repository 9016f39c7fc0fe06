"""What ``open_dataset`` makes of any map-style dataset."""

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
from ...table.column import RowNumbers, spread
from ...table.encoded_images import LARGE_IMAGE
from ...table.field import ANYTHING, IMAGE, MASK, Field, listing
from ...table.table import FieldColumn, Table, numbered
from ...transforms import Compose
from ...transforms.adapters.from_torchvision import read
from ...transforms.adapters.libraries import in_order, is_albumentations, is_stock, moves_pixels, name_of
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

_OWN = ("dataset", "transform", "target_transform")  # attributes that are not those of the user's dataset


class _Returned(RowNumbers):
    """Stands for a field that ``__getitem__`` gives. Its rows are only the samples' indices."""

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
def _leaving_generators() -> Iterator[None]:
    """Looking at a few samples must not change the random numbers that the script draws next."""
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        random.setstate(states[1])
        np.random.set_state(states[2])


def _with_inner_datasets(dataset: Any) -> list[Any]:
    datasets = [dataset]
    for each in datasets:  # The list grows.
        for value in getattr(each, "__dict__", {}).values():
            is_parts = isinstance(value, list | tuple) and value and isinstance(value[0], torch.utils.data.Dataset)
            for inner in value if is_parts else [value]:
                if isinstance(inner, torch.utils.data.Dataset) and not any(inner is known for known in datasets):
                    datasets.append(inner)
    return [each for each in datasets if hasattr(each, "__dict__")]


@contextmanager
def _leaving_files_closed(dataset: Any) -> Iterator[None]:
    """Many classes open a file in their first ``__getitem__``, so that each worker process gets one of its own."""
    saved = [(each, dict(vars(each))) for each in _with_inner_datasets(dataset)]
    try:
        yield
    finally:
        for each, attributes in saved:
            if any(value is not None and attributes.get(name) is None for name, value in vars(each).items()):
                vars(each).clear()
                vars(each).update(attributes)


def _field_of_other(name: str, value: Any) -> Field:
    return Field(name, None, (None, None) if extra_fields.has_two_axes(value) else (), ANYTHING, None)


class CustomDataset(PipelineDataset):
    """A map-style dataset whose images we decode and transform in batches. ``open_dataset`` describes the arguments.

    Its attributes, such as ``classes`` or ``set_epoch``, are those of ``dataset``.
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
        if found := hugging_face.undecoded(dataset, images, masks):
            self._source = found.dataset
            images = found.images
            mode = mode or (found.mode if found.mode in MODES else None)
            exif = exif is not False  # as the library does
        self._mode = mode
        self._dtype = dtype
        self._has_cache = cache == "auto"
        with _leaving_generators(), _leaving_files_closed(dataset):
            self._look_at_samples(images, masks, bool(exif))
        self._packing = self._layout.packing if fields is None else self._checked_packing(fields)
        self._count = -1
        self.transform = transform
        self.target_transform = target_transform
        self._of_whole_sample = transforms
        self._prepare()

    def _look_at_samples(self, images: Place, masks: Place, exif: bool) -> None:
        (self._first_sample,) = items_of(self._source, [0])
        self._layout = Layout.of(self._first_sample, images, masks)
        self._first = {name: values[0] for name, values in self._layout.fields_of([self._first_sample], [0]).items()}
        self._encoded: Encoded | None = None
        if is_encoded(self._first[IMAGE]):
            indices = spread(len(self._source)).tolist()
            samples = [self._first_sample, *(items_of(self._source, indices[1:]) if indices[1:] else ())]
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
        return {name: _field_of_other(name, value) for name, value in self._first.items()} | special

    @property
    def fields(self) -> dict[str, Field]:
        return self._offered() | self._bare.fields

    @property
    def _bare(self) -> Pipeline:  # type: ignore[override]
        """The pipeline without transforms. It and the caches are made anew if the dataset's length has changed."""
        if (count := len(self._source)) != self._count:
            self._count = count
            self._transformed = None
            pictures = _Returned(count, "decoded")
            self._caches = ImageCaches(pictures, "auto") if self._has_cache and self._encoded else None
            has_mask_files = self._has_cache and is_encoded(self._first.get(MASK))
            self._mask_cache = SampleCache(count, is_charged=True) if has_mask_files else None
            self._without_transforms = self._with_transforms(None, None, None)
        return self._without_transforms

    def _pipeline(self) -> Pipeline:
        _ = self._bare
        return super()._pipeline()

    def _form_for(self, transform: Any, is_whole_sample: bool) -> Form:
        if self._encoded:
            return self._encoded
        first = None if is_whole_sample else next(in_order(transform), None)
        is_custom = first is not None and not is_stock(first) and isinstance(read(first), str)
        takes_arrays = first is not None and name_of(first) in TAKING_ARRAYS
        image = self._first[IMAGE]
        if is_albumentations(first) and not isinstance(image, np.ndarray):
            is_custom = not isinstance(image, Image.Image)
        return form_of_decoded(image, self._mode, is_custom or is_whole_sample, takes_arrays, LARGE_IMAGE)

    def _table_for(self, form: Form, masks: Masks | None) -> Table:
        """What the steps are planned for."""
        method = f"a sample at a time by {type(self.dataset).__name__}.__getitem__"
        columns: dict[str, FieldColumn] = numbered(self._count)
        columns |= {name: (self._offered()[name], _Returned(self._count, method)) for name in self._first}
        columns[IMAGE] = form.field, _Returned(self._count, f"{method}, as {kind_of(self._first[IMAGE])}", form.size)
        if masks:
            columns[MASK] = masks.field, _Returned(self._count, method, masks.size, [*filter(None, [masks.cache])])
        table = Table.of({name: columns[name] for name in names_in(self._packing)})
        if form.field.kind == "picture" or (isinstance(form, Pixels) and form.is_large):
            return replace(table, encoded_images=table.columns[IMAGE], image_caches=self._caches)
        return table

    def _with_transforms(self, transform: Any, target_transform: Any, transforms: Any) -> Pipeline:
        is_whole_sample = transforms is not None and not takes_image_and_mask(transforms)
        if transform is None and transforms is None:
            transform = Compose([])
        given = transform if transforms is None else transforms
        if not is_whole_sample and next(in_order(given), None) is not None:
            refuse_second_transform(self.dataset, self._first[IMAGE], given)
        form = self._form_for(given, is_whole_sample)
        masks = Masks.like(self._first[MASK], self._mask_cache) if MASK in names_in(self._packing) else None
        table = self._table_for(form, masks)
        cast = Cast(self._dtype or torch.get_default_dtype(), stored=form.field.dtype)
        planned = transformed(Pipeline(table, (cast,), self._packing), transform, target_transform, transforms)

        images = planned.table.columns[IMAGE]
        if isinstance(form, Encoded) and isinstance(images, CachedImages):
            form = replace(form, cached=images)
            method = table.columns[IMAGE].method
            table = table.with_column(IMAGE, _Returned(self._count, method, form.size, images.caches()))
        if masks:
            masks = replace(masks, is_deferred=planned.table.columns[MASK].is_deferred, as_given=is_whole_sample)
        count = 0 if isinstance(form, Encoded) else self._steps_until_small(planned)
        get_items = GetItems(
            self._source,
            self._layout,
            tuple(name for name in table.columns if name in self._first),
            {role: kind_of(self._first[role]) for role in (IMAGE, MASK) if role in table.columns},
            form,
            masks,
            None if is_whole_sample or moves_pixels(given) is False else given,
            self._first_sample,
            planned.steps[:count],
        )
        table = replace(table, encoded_images=None, image_caches=None)
        return Pipeline(table, (get_items, *planned.steps[count:]), planned.packing)

    @staticmethod
    def _steps_until_small(planned: Pipeline) -> int:
        if isinstance(planned.steps[0], LoadLargeImages):
            return 1
        return steps_until_small(planned.steps, planned.table.fields)

    def as_stored(self) -> "CustomDataset":
        """The same samples with no transform, and with 8-bit images as they are."""
        other = copy.copy(self)
        other.transform = other.target_transform = other._of_whole_sample = None
        other._dtype = torch.uint8
        other._has_cache = False
        other._count = -1
        return other

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in _OWN:
            raise AttributeError(name)
        return getattr(self.dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_ours = name.startswith("_") or name in _OWN or not hasattr(self.dataset, name)
        if is_ours:
            super().__setattr__(name, value)
        else:
            setattr(self.dataset, name, value)

    def __repr__(self) -> str:
        what = f"{len(self):,} samples, whose image is {kind_of(self._first[IMAGE])}"
        return f"CustomDataset({type(self.dataset).__name__}: {what})"


def is_custom_dataset(source: Any) -> bool:
    """Whether ``open_dataset`` has been given samples, and not paths or an array."""
    if isinstance(source, list | tuple):
        return bool(source) and isinstance(source[0], tuple | list | Mapping | Image.Image | np.ndarray | torch.Tensor)
    if isinstance(source, torch.utils.data.Dataset):
        return True
    is_map_style = hasattr(type(source), "__getitem__") and hasattr(type(source), "__len__")
    is_column = any(hasattr(source, name) for name in ("dtype", "dtypes"))
    return is_map_style and not is_column and not isinstance(source, str | bytes | Mapping | Sequence)
