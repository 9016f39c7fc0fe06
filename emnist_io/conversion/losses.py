"""What a conversion could lose: a field, the names of classes or files, or the very data that it reads."""

import os
from dataclasses import dataclass
from typing import Any

from torch.utils.data import ConcatDataset

from ..datasets.adapters.queries import opened_in, schema_of
from ..datasets.files.images import ImageDataset
from ..datasets.files.unused_fields import first_omission
from ..datasets.pipeline import Pipeline
from ..formats.content import Content
from ..schema.schema import are_numbers
from ..transforms.engine.extra_fields import field_on_image
from .content import is_any_rotated

FIELDS_HINT = 'pass fields=("image", "label") (--fields image,label)'


@dataclass(frozen=True)
class Whole:
    """A dataset whose fields nobody has chosen, so that all that its files hold is to be written."""

    dataset: ImageDataset


def check_whole(content: Content, pipeline: Pipeline, format: str, may_be_rotated: bool) -> None:
    """Refuse a format that has no place for the classes' names, or for the images' orientation.

    ``may_be_rotated`` says that encoded images are written as arrays, and that their EXIF tags are not checked yet.
    """
    # EMNIST's classes need no place, as split= gives them back.
    if format == "csv" and content.labeled and not content.split and not are_numbers(content.classes):
        remedy = f'Write "hdf5" or "tar". For the labels as numbers alone, {FIELDS_HINT}.'
        raise ValueError(f"CSV cannot hold the names of the classes. {remedy}")
    if may_be_rotated and pipeline.table.encoded_images and is_any_rotated(pipeline.table.encoded_images):
        remedy = f"Drop encoding=, or open them with exif=True (--exif). For the pixels as they lie, {FIELDS_HINT}."
        raise ValueError(f"Arrays cannot hold the EXIF orientation that some of the images have. {remedy}")


def check_resize(pipeline: Pipeline) -> None:
    """Refuse to resize images if a field such as boxes would no longer fit them."""
    if field := field_on_image(pipeline.table, {}):
        raise ValueError(f"resize= would not fit {field}. Drop resize=, or leave that field out of fields=.")


def _is_within(path: str, dest: str) -> bool:
    return f"{os.path.realpath(path)}/".startswith(f"{os.path.realpath(dest)}/")


def _loss_in(dataset: Any, dest: str) -> str:
    """Return in words what ``dest`` holds and ``dataset`` does not give, or "" if ``dataset`` gives all of it."""
    if type(dataset) is ConcatDataset:
        return min((_loss_in(part, dest) for part in dataset.datasets), key=len)
    if not isinstance(dataset, ImageDataset) or not any(_is_within(dest, path) for path in schema_of(dataset).paths):
        return "samples that the source may lack"
    return first_omission(dataset)


def check_in_place(dataset: Any, dest: str, changes_images: bool) -> None:
    """Refuse to replace data that the source reads with less than that data."""
    source_paths = [path for schema in opened_in(dataset) for path in (*schema.paths, *schema.external_paths)]
    if not os.path.exists(dest) or not any(_is_within(path, dest) for path in source_paths):
        return
    if changes_images:
        loss = "images that this conversion changes"
    else:
        loss = _loss_in(dataset, dest)
    if loss:
        raise FileExistsError(f"{dest} holds {loss}, so it is not replaced. Write to another name.")
