"""Datasets of labeled images, one class for each format."""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch

from ...base import limits
from ...base.errors import DataError, data_error
from ...base.keywords import explains_unknown_arguments
from ...formats import arrays
from ...formats.registry import FORMATS, IN_MEMORY, format_of
from ...schema import external
from ...schema.classes import renumbered
from ...schema.opening import OnQuestion, offered, open_schema, refuse
from ...schema.options import MASK_NAMES, Options, is_external
from ...schema.scale import refuse_rounding
from ...schema.schema import Schema
from ...storage.paths import Paths, expand, isfile
from ...storage.urls.access import accessing
from ...table.field import IMAGE, LABEL, MASK, Field, field_name, in_words, numpy_dtype, storable
from ...table.in_memory import InMemory
from ...table.labels import current_labels, labels_sharing, largest_label
from ...table.table import Table, typed
from ...transforms.engine.casting import Cast
from ..base import Fields, PipelineDataset, Transform, as_packing
from ..packing import names_in
from .arguments import Location, check_values, checked_classes, checked_label, checked_shape
from .training_classes import remember_classes, unlike_training

IMAGE_AND_LABEL = (IMAGE, LABEL)


def _ignore(question: DataError) -> None:
    pass


class ImageDataset(PipelineDataset):
    """A map-style dataset of images, with their labels, masks and extra fields.

    Each format has a subclass. ``open_dataset`` picks the right one, and describes the arguments.
    """

    _format: ClassVar[str]
    _is_recognized = False  # whether `open_dataset` chose the class, and not the user
    _questions: list[DataError] | None = None  # what the data leaves open, if that is collected and not raised
    _has_stored_labels = True
    _targets_of_subclass: Any = None  # what a subclass that makes its own samples has set ``targets`` to

    @explains_unknown_arguments
    def __init__(
        self,
        path: Paths,
        *,
        fields: Fields = IMAGE_AND_LABEL,
        images: Location = None,
        labels: Location = None,
        label: str | Sequence[str] | None = None,
        masks: Location = None,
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
        encoding: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        packing = as_packing(fields)
        with accessing(storage_options) as self._access:
            self._options = Options(
                fields=tuple(names_in(packing)),
                images=external.without_secrets(images),
                labels=external.without_secrets(labels),
                masks=external.without_secrets(masks),
                label=checked_label(label),
                classes=checked_classes(classes),
                split=split,
                transpose=transpose,
                shape=checked_shape(shape),
                mode=mode,
                exif=exif,
                dtype=dtype,
                pixels=pixels,
                encoding=encoding,
                cache=cache,
                array=arrays.column_of(path, "A dataset") if self._format == IN_MEMORY else None,
                by_emnist_class=not self._is_recognized,
            )
            check_values(self._options)
            self._refuse_names_for_other_formats()
            paths = [arrays.NAME] if self._format == IN_MEMORY else expand(path)
            schema = self._open(paths)
        self._dtype = dtype or torch.float32
        if self._questions is None and IMAGE in schema.table.fields and self._dtype.is_floating_point:
            refuse_rounding(schema.paths[0], (schema.table.fields[IMAGE], schema.images), dtype)
        super().__init__(schema, cache, self._image_steps(schema), packing)
        self.transform = transform
        self.target_transform = target_transform
        self._of_whole_sample = transforms
        self._prepare()
        remember_classes(self)

    @classmethod
    def _recognized(cls, path: Any, questions: list[DataError] | None, options: dict[str, Any]) -> Self:
        """Open files whose format was detected. What they leave open is appended to ``questions``, or else raised."""
        dataset = cls.__new__(cls)
        dataset._is_recognized = True
        dataset._questions = questions
        cls.__init__(dataset, path, **options)
        return dataset

    def _refuse_names_for_other_formats(self) -> None:
        options = self._options
        arguments = FORMATS[self._format].arguments
        if options.label is not None and "label" not in arguments and not is_external(options.labels):
            raise TypeError(f"{type(self).__name__} takes no argument 'label'.")
        if options.images_name is not None and "images" not in arguments:
            problem = f"images={options.images!r} is no file, and {self._format} has no names for images= to pick from."
            raise ValueError(problem)

    def _open(self, paths: list[str]) -> Schema:
        self._refuse_other_format(paths[0])
        on_question = refuse if self._questions is None else self._questions.append
        schema = open_schema(paths, self._format, self._options, on_question)
        if not self._options.classes:
            mismatch = unlike_training(schema, self._options.labels)
            if mismatch:
                on_question(mismatch)
        return schema

    def _open_fields(self, names: Iterable[str], on_question: OnQuestion) -> Schema:
        options = replace(self._options, fields=tuple(names))
        with accessing(self._access):
            return open_schema(self._schema.paths, self._format, options, on_question)

    def _image_steps(self, schema: Schema) -> tuple[Cast, ...]:
        """Return the steps that convert the stored images to ``dtype``. Raise if that would lose values."""
        if IMAGE not in schema.table.fields:
            return ()
        dtype = self._dtype
        read_dtype = schema.table.fields[IMAGE].dtype
        if read_dtype == dtype:
            return ()
        stored = numpy_dtype(read_dtype)
        if schema.stored == torch.uint8 and read_dtype == torch.int16:  # Bytes that are not pixels are read as int16.
            stored = np.dtype(np.uint8)
        if not dtype.is_floating_point and not np.can_cast(stored, numpy_dtype(dtype)):
            problem = f"holds {stored} values that dtype={dtype} cannot keep. Use torch.float32."
            raise data_error(schema.paths[0], None, problem)
        return (Cast(dtype, stored=read_dtype),)

    def _with(self, role: str, on_question: OnQuestion = _ignore) -> Schema:
        """Return a schema that has the image, label or mask. If ``fields=`` left that role out, it is opened now."""
        if role in self._schema.table.fields:
            return self._schema
        return self._open_fields([*self._schema.table.fields, role], on_question)

    def _reopened(self, names: list[str]) -> Self:
        """Return a dataset of the same files with these fields, and with no cache or transform."""
        other = copy.copy(self)
        vars(other).pop("fields", None)
        schema = self._open_fields(names, _ignore)
        PipelineDataset.__init__(other, schema, "none", self._image_steps(schema), tuple(names))
        return other

    def _offered(self) -> dict[str, Field]:
        with accessing(self._access):
            return self._with_roles(offered(self._options, self._schema))

    def _with_roles(self, fields: dict[str, Field]) -> dict[str, Field]:
        """Add the image, label and mask to ``fields``, where ``fields=`` left them out but the data has them."""
        for role in (IMAGE, LABEL, MASK):
            if role in self._schema.table.fields:
                continue
            if role == MASK and fields.keys().isdisjoint(map(field_name, MASK_NAMES)):
                continue
            with suppress(DataError):  # A role that cannot be found is not on offer.
                schema = self._with(role)
                if role == IMAGE:
                    fields[role] = replace(schema.table.fields[role], dtype=self._dtype)
                elif role == MASK or schema.labeled:
                    fields[role] = schema.table.fields[role]
        return fields

    def _refuse_other_format(self, first: str) -> None:
        """Raise if the first file has another format than this class reads."""
        can_detect = self._format in ("csv", "hdf5", "idx") or (self._format != IN_MEMORY and isfile(first))
        if not can_detect:
            return
        detected = format_of(first)
        # A file that fits no format counts as CSV, so that is believed only if its suffix agrees.
        named_csv = self._format != "files" and first.lower().endswith(FORMATS["csv"].suffixes)
        if detected != self._format and (detected != "csv" or named_csv):
            problem = f"is {detected}, not {self._format}. open_dataset picks the format by content."
            raise data_error(first, None, problem)

    def _schema_with_labels(self) -> Schema:
        if LABEL in self._schema.table.fields:
            return self._schema
        return self._unasked_labels

    @functools.cached_property
    def classes(self) -> list[str]:
        """The class names, in the order of their labels. If the data has no names, they are the labels as strings."""
        schema = self._schema_with_labels()
        if schema.has_targets:
            raise DataError(
                "labels= has floats or rows, which are no classes. For classes, pass whole numbers or names."
            )
        if schema.corrupt_classes:
            raise schema.corrupt_classes
        count = largest_label(schema.table.columns[LABEL]) + 1
        if not schema.classes and count > max(limits.CLASSES, schema.table.count):
            problem = f"has the label {count - 1:,}, which is too large to count classes by. It may be an id."
            raise data_error(schema.paths[0], None, f"{problem} If it is a class, list all of them in classes=.")
        return schema.classes or [str(label) for label in range(count)]

    @functools.cached_property
    def _unasked_labels(self) -> Schema:
        return self._with(LABEL, refuse)

    @property
    def targets(self) -> torch.Tensor:
        """All labels as one tensor, before any ``target_transform``. No image is read for it.

        To relabel the samples, change it in place or assign to it, as in torchvision.
        """
        if self._targets_of_subclass is not None:
            return self._targets_of_subclass
        schema = self._schema_with_labels()
        return torch.from_numpy(current_labels(schema.table.columns[LABEL]))  # type: ignore[arg-type]

    @targets.setter
    def targets(self, targets: Any) -> None:
        labels = np.asarray(storable(targets) if isinstance(targets, torch.Tensor) else targets, order="C")
        fits = hasattr(self, "_bare") and labels.shape == (self._bare.table.count,) and labels.dtype.kind in "biu"
        if self._overrides():
            self._targets_of_subclass = targets
        elif self._schema.has_targets and labels.shape == tuple(self.targets.shape):
            self._relabel(InMemory(labels.astype(self._schema.labels.dtype, copy=False)))
            return
        elif not fits:
            raise ValueError(
                f"targets needs {len(self):,} whole numbers, not {labels.dtype} of shape {labels.shape}. To keep only "
                "some samples, use torch's Subset. For labels of another kind, use target_transform."
            )
        if fits:
            self._has_stored_labels = False
            self._relabel(labels_sharing(labels.astype(np.int64), labels))

    def _relabel(self, labels: InMemory) -> None:
        vars(self).pop("_transformed", None)
        if LABEL not in self._schema.table.fields:
            self._unasked_labels = replace(self._with(LABEL), table=Table.of({LABEL: typed(labels)}))
            return
        self._schema = replace(self._schema, table=self._schema.table.with_column(LABEL, labels), labeled=True)
        self._bare = replace(self._bare, table=self._bare.table.with_column(LABEL, labels))

    def _with_classes(self, classes: list[str], whose: str) -> Self:
        """Return a copy with each label changed to its name's index in ``classes``. ``whose`` is for error messages."""
        other = copy.copy(self)
        schema = self._schema
        vars(other).pop("classes", None)
        other._options = replace(self._options, classes=tuple(classes))
        other._schema = replace(schema, classes=classes)
        other._relabel(InMemory(renumbered(schema.paths[0], schema.labels, schema.classes, classes, whose)))
        return other

    def __repr__(self) -> str:
        table = self._bare.table
        notes = list(self._schema.notes)
        what = "samples"
        if field := table.fields.get(IMAGE):
            kind = "pixels" if field.dtype == torch.uint8 else f"{numpy_dtype(field.dtype)} values"
            what = f"images of ({in_words(field.shape, ', ')}) {kind}"
            notes.append(table.columns[IMAGE].method)
        return f"{type(self).__name__}({self._schema.where}: {len(self):,} {what}; {'; '.join(notes)}{self._others()})"


class EmnistCSVDataset(ImageDataset):
    """A dataset of CSV files, plain or gzipped, with one image per row. It takes the arguments of ``open_dataset``.

    Here ``label=`` is "first", "last", "none" or a column's name.
    """

    _format = "csv"


class EmnistHDF5Dataset(ImageDataset):
    """A dataset of HDF5 files, written by this library or any other. It takes the arguments of ``open_dataset``.

    Here ``images=``, ``labels=`` and ``masks=`` name arrays by their paths in the file.
    """

    _format = "hdf5"


class EmnistFilesDataset(ImageDataset):
    """A dataset of a folder with one file per sample. It takes the arguments of ``open_dataset``.

    The files are images, .npy arrays or CSV files of one row. They may also be .npy files with many samples each.
    """

    _format = "files"


class EmnistTarDataset(ImageDataset):
    """A dataset of WebDataset tar shards, with random access. It takes the arguments of ``open_dataset``."""

    _format = "tar"


class EmnistIDXDataset(ImageDataset):
    """A dataset of NIST's and MNIST's IDX files, plain or gzipped. It takes the arguments of ``open_dataset``.

    ``path`` is the file of images. The file of labels is found beside it, unless you pass ``label="none"``.
    """

    _format = "idx"


class NpzDataset(ImageDataset):
    """A dataset of .npz archives, compressed or not. ``images=``, ``labels=`` and ``masks=`` name their arrays."""

    _format = "npz"


class ParquetDataset(ImageDataset):
    """A dataset of Parquet files, with encoded images as Hugging Face stores them, or with columns of numbers."""

    _format = "parquet"


class SavedDataset(ImageDataset):
    """A dataset of a file of saved tensors. ``images=``, ``labels=`` and ``masks=`` name the tensors."""

    _format = "saved"


class ArrayDataset(ImageDataset):
    """A dataset of images in an array, which ``open_dataset`` takes instead of a path. The array is not copied."""

    _format = IN_MEMORY
