"""Datasets of labelled images, one class for each format."""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch

from ..base import limits
from ..base.choices import MODES
from ..base.errors import DataError, check_choice, data_error
from ..emnist import splits
from ..formats import arrays
from ..formats.listing import field_name
from ..formats.registry import FORMATS, format_of
from ..schema import outside
from ..schema.classes import renumbered
from ..schema.opening import MASK_NAMES, offered, open_schema
from ..schema.options import Options
from ..schema.readers import IN_MEMORY, arguments_of
from ..schema.scale import refuse_rounding
from ..schema.schema import Schema
from ..storage.paths import expand, isfile
from ..storage.remote.access import accessing
from ..table.column import InMemory
from ..table.field import IMAGE, LABEL, MASK, Field, in_words, numpy_dtype, storable
from ..table.labels import current_labels, labels_sharing
from ..table.table import Table, typed
from ..transforms.casting import Cast
from .base import CACHES, Fields, PipelineDataset, Transform, as_packing
from .packing import names_in

_CHECKED = "_checked"  # the argument with which `open_as_found` switches off the checks

# What to do without an argument that torchvision's datasets have.
_INSTEAD = {
    "train": " Pass the path of the training data or of the test data.",
    "download": " It opens files that are there already.",
    "loader": ' To get what ImageFolder\'s loader gives, pass mode="RGB".',
}


def _checked_classes(classes: Any) -> tuple[str, ...] | None:
    if classes is None:
        return None
    names = (
        ()
        if isinstance(classes, str | Mapping | set) or not isinstance(classes, Iterable)
        else tuple(map(str, classes))
    )
    if not names or len(set(names)) < len(names):
        raise ValueError(
            f"classes must be a list of different names, in the order of their labels, not {classes!r:.80}."
        )
    return names


def _checked_label(label: Any) -> dict[str, Any]:
    """The fields of ``Options`` for label=."""
    if label is None or isinstance(label, str):
        return {"label": label}
    if not isinstance(label, list | tuple) or len(label) < 2 or not all(isinstance(name, str) for name in label):
        raise ValueError(f"label must be a column's name, or a list of one-hot columns, not {label!r:.80}.")
    return {"one_hot": tuple(label)}


class ImageDataset(PipelineDataset):
    """Images and what goes with them. Each format has a subclass, and ``open_dataset`` describes the arguments."""

    _format: ClassVar[str]
    _is_relabelled = False  # by the user, so that the labels may no longer be those of ``classes``
    _targets_of_subclass: Any = None  # what a subclass that makes its own samples has set ``targets`` to

    def __init__(
        self,
        path: Any,
        *,
        fields: Fields = (IMAGE, LABEL),
        images: Any = None,
        labels: Any = None,
        masks: Any = None,
        classes: Sequence[str] | None = None,
        split: str | None = None,
        transpose: bool | None = None,
        shape: Sequence[int] | None = None,
        mode: str | None = None,
        exif: bool | None = None,
        dtype: torch.dtype | None = None,
        transform: Transform = None,
        target_transform: Transform = None,
        transforms: Callable[..., Any] | None = None,
        cache: str = "auto",
        pixels: bool | None = None,
        storage_options: Mapping[str, Any] | None = None,
        **format_options: Any,
    ) -> None:
        check_choice("cache", cache, CACHES)
        if split is not None:
            splits.check_split(split)
        if not isinstance(dtype, torch.dtype | None):
            raise TypeError(f"dtype must be a torch dtype such as torch.float32, not {dtype!r}.")
        check_choice("transpose", transpose, (None, True, False))
        check_choice("mode", mode, (None, *MODES))
        check_choice("exif", exif, (None, True, False))
        check_choice("pixels", pixels, (None, True, False))
        if shape is not None and (np.shape(shape) not in ((2,), (3,)) or min(shape) < 1):
            raise ValueError(f"shape must be (height, width) or (channels, height, width), not {shape!r}.")
        is_checked = format_options.pop(_CHECKED, True)
        with accessing(storage_options) as self._access:
            images, labels, masks = map(outside.without_secrets, (images, labels, masks))
            takes_label = "label" in arguments_of(self._format) or outside.is_file_or_array(labels)
            for name in format_options.keys() - ({"label"} if takes_label else set()):
                raise TypeError(f"{type(self).__name__} takes no argument {name!r}.{_INSTEAD.get(name, '')}")
            if isinstance(images, str) and not (
                outside.is_file_or_array(images) or "images" in arguments_of(self._format)
            ):
                raise ValueError(
                    f"images={images!r} is no file, and {self._format} has no names for images= to pick from."
                )
            packing = as_packing(fields)
            array = arrays.column_of(path, "A dataset") if self._format == IN_MEMORY else None
            paths = expand(path) if array is None else [arrays.NAME]
            self._refuse_other_format(paths[0])
            self._options = Options(
                split=split,
                transpose=transpose,
                shape=tuple(shape) if shape else None,
                cache=cache,
                pixels=pixels,
                images=images,
                labels=labels,
                masks=masks,
                classes=_checked_classes(classes),
                mode=mode,
                exif=exif,
                dtype=dtype,
                array=array,
                **_checked_label(format_options.get("label")),
            )
            schema, self._dtype = (
                open_schema(paths, self._format, self._options, names_in(packing)),
                dtype or torch.float32,
            )
        if is_checked:
            schema.check()
            if IMAGE in schema.table.fields and self._dtype.is_floating_point:
                refuse_rounding(schema.paths[0], (schema.table.fields[IMAGE], schema.images), dtype)
        super().__init__(schema, cache, self._image_steps(schema), packing)
        self.transform, self.target_transform, self._of_whole_sample = transform, target_transform, transforms
        self._prepare()

    def _image_steps(self, schema: Schema) -> tuple[Cast, ...]:
        dtype = self._dtype
        found = schema.table.fields[IMAGE].dtype if IMAGE in schema.table.fields else dtype
        if found == dtype:
            return ()
        # Bytes that are not pixels travel as int16.
        stored = np.dtype(np.uint8) if (schema.stored, found) == (torch.uint8, torch.int16) else numpy_dtype(found)
        if not dtype.is_floating_point and not np.can_cast(stored, numpy_dtype(dtype)):
            problem = f"holds {stored} values that dtype={dtype} cannot keep. Use torch.float32."
            raise data_error(schema.paths[0], None, problem)
        return (Cast(dtype, stored=found),)

    def _with(self, role: str) -> Schema:
        """The contents with the image, label or mask. If ``fields=`` left that role out, it is looked for now."""
        if role in self._schema.table.fields:
            return self._schema
        with accessing(self._access):
            return open_schema(self._schema.paths, self._format, self._options, [*self._schema.table.fields, role])

    def _reopened(self, names: list[str]) -> Self:
        """The same files with these fields, and with no cache or transform."""
        other = copy.copy(self)
        vars(other).pop("fields", None)
        with accessing(self._access):
            schema = open_schema(self._schema.paths, self._format, self._options, names)
        PipelineDataset.__init__(other, schema, "none", self._image_steps(schema), tuple(names))
        return other

    def _offered(self) -> dict[str, Field]:
        with accessing(self._access):
            return self._with_roles(offered(self._options, self._schema))

    def _with_roles(self, fields: dict[str, Field]) -> dict[str, Field]:
        for role in (IMAGE, LABEL, MASK):
            if role not in self._schema.table.fields and (
                role != MASK or fields.keys() & {*map(field_name, MASK_NAMES)}
            ):
                with suppress(DataError):  # A role that cannot be found is not on offer.
                    found = self._with(role)
                    if role != LABEL or found.labelled:
                        field = found.table.fields[role]
                        fields[role] = replace(field, dtype=self._dtype) if role == IMAGE else field
        return fields

    def _refuse_other_format(self, first: str) -> None:
        if self._format in ("csv", "hdf5", "idx") or (self._format != IN_MEMORY and isfile(first)):
            found = format_of(first)
            # A file that fits no format counts as CSV, so that is believed only if its suffix agrees.
            named_csv = self._format != "files" and first.lower().endswith(FORMATS["csv"].suffixes)
            if found != self._format and (found != "csv" or named_csv):
                raise data_error(
                    first, None, f"is {found}, not {self._format}. open_dataset picks the format by content."
                )

    @functools.cached_property
    def classes(self) -> list[str]:
        """The name of each class, in the order of the labels. If the data has no names, these are numbers as text."""
        schema = self._schema if LABEL in self._schema.table.fields else self._unasked_labels
        if schema.has_targets:
            raise DataError(
                "labels= has floats or rows, which are no classes. For classes, pass whole numbers or names."
            )
        if schema.class_fault:
            raise DataError(schema.class_fault)
        count = int(schema.labels.max()) + 1
        if not schema.classes and count > max(limits.CLASSES, schema.table.count):
            problem = f"has the label {count - 1:,}, which is too large to count classes by. It may be an id."
            raise data_error(schema.paths[0], None, f"{problem} If it is a class, list all of them in classes=.")
        return schema.classes or [str(label) for label in range(count)]

    @functools.cached_property
    def _unasked_labels(self) -> Schema:
        schema = self._with(LABEL)
        schema.check()
        return schema

    @property
    def targets(self) -> torch.Tensor:
        """All labels as one tensor, before any ``target_transform``. No image is read for it.

        To relabel the samples, change it in place or assign to it, as in torchvision.
        """
        if self._targets_of_subclass is not None:
            return self._targets_of_subclass
        schema = self._schema if LABEL in self._schema.table.fields else self._unasked_labels
        return torch.from_numpy(current_labels(schema.table.columns[LABEL]))  # type: ignore[arg-type]

    @targets.setter
    def targets(self, targets: Any) -> None:
        labels = np.asarray(storable(targets) if isinstance(targets, torch.Tensor) else targets, order="C")
        fits = hasattr(self, "_bare") and labels.shape == (self._bare.table.count,) and labels.dtype.kind in "biu"
        if self._overrides():
            self._targets_of_subclass = targets
        elif self._schema.has_targets and labels.shape == tuple(self.targets.shape):
            return self._relabel(InMemory(labels.astype(self._schema.labels.dtype, copy=False)))
        elif not fits:
            raise ValueError(
                f"targets needs {len(self):,} whole numbers, not {labels.dtype} of shape {labels.shape}. To keep only "
                "some samples, use torch's Subset. For labels of another kind, use target_transform."
            )
        if fits:
            self._is_relabelled = True
            self._relabel(labels_sharing(labels.astype(np.int64), labels))

    def _relabel(self, labels: InMemory) -> None:
        vars(self).pop("_transformed", None)
        if LABEL not in self._schema.table.fields:
            self._unasked_labels = replace(self._with(LABEL), table=Table.of({LABEL: typed(labels)}))
            return
        self._schema = replace(self._schema, table=self._schema.table.with_column(LABEL, labels), labelled=True)
        self._bare = replace(self._bare, table=self._bare.table.with_column(LABEL, labels))

    def _with_classes(self, classes: list[str], whose: str) -> Self:
        """The same samples, with each label changed to its name's place in ``classes``. ``whose`` is for errors."""
        other, schema = copy.copy(self), self._schema
        vars(other).pop("classes", None)
        other._options = replace(self._options, classes=tuple(classes))
        other._schema = replace(schema, classes=classes)
        other._relabel(InMemory(renumbered(schema.paths[0], schema.labels, schema.classes, classes, whose)))
        return other

    def __repr__(self) -> str:
        what, found, table = "samples", list(self._schema.notes), self._bare.table
        if field := table.fields.get(IMAGE):
            kind = "pixels" if field.dtype == torch.uint8 else f"{numpy_dtype(field.dtype)} values"
            what = f"images of ({in_words(field.shape, ', ')}) {kind}"
            found.append(table.columns[IMAGE].method)
        return f"{type(self).__name__}({self._schema.where}: {len(self):,} {what}; {'; '.join(found)}{self._others()})"


class EmnistCSVDataset(ImageDataset):
    """CSV with one image in each row, plain or gzipped. It takes the arguments of ``open_dataset``.

    Here ``label=`` is "first", "last", "none" or a column's name.
    """

    _format = "csv"


class EmnistHDF5Dataset(ImageDataset):
    """HDF5, ours or other people's. It takes the arguments of ``open_dataset``.

    Here ``images=``, ``labels=`` and ``masks=`` name arrays by their paths in the file.
    """

    _format = "hdf5"


class EmnistFilesDataset(ImageDataset):
    """A folder with a file for each sample. It takes the arguments of ``open_dataset``.

    The files are pictures, .npy arrays or CSV files of one row. They may also be .npy files with many samples each.
    """

    _format = "files"


class EmnistTarDataset(ImageDataset):
    """WebDataset shards, read in any order. It takes the arguments of ``open_dataset``."""

    _format = "tar"


class EmnistIDXDataset(ImageDataset):
    """The IDX files of NIST and MNIST, plain or gzipped. It takes the arguments of ``open_dataset``.

    ``path`` is the file of images. The file of labels is found beside it, unless you pass ``label="none"``.
    """

    _format = "idx"


class NpzDataset(ImageDataset):
    """NumPy's .npz archives, compressed or not. ``images=``, ``labels=`` and ``masks=`` name their arrays."""

    _format = "npz"


class ParquetDataset(ImageDataset):
    """Parquet, with pictures as Hugging Face stores them or with columns of numbers."""

    _format = "parquet"


class SavedDataset(ImageDataset):
    """A file of saved tensors. ``images=``, ``labels=`` and ``masks=`` name them."""

    _format = "saved"


class ArrayDataset(ImageDataset):
    """Images in an array, which ``open_dataset`` takes in the place of a path. They are not copied."""

    _format = IN_MEMORY
