"""Opens a dataset of whichever format the files have."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import IterableDataset

from ...base.errors import DataError
from ...base.keywords import explains_unknown_arguments, given_keywords
from ...formats import arrays
from ...formats.registry import IN_MEMORY, common_format
from ...schema.opening import refuse
from ...storage.paths import expand
from ...storage.urls.access import accessing
from ..base import Fields, PipelineDataset, Transform
from ..custom.dataset import CustomDataset, is_custom_dataset
from .images import IMAGE_AND_LABEL, ImageDataset, Location

_CLASSES = {each._format: each for each in ImageDataset.__subclasses__()}


@explains_unknown_arguments
def open_dataset(
    path: Any,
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
) -> Any:
    """Open images and what goes with them, in any format. The format is recognized from the files' contents.

    ``data[i]`` is ``(image, label)``, where the image is a tensor of shape (C, H, W). A slice or a list of indices
    gives a whole batch. Print the dataset to see how the files were read.

    It also takes a custom dataset, whose ``__getitem__`` then returns the image before any transform, or its path. The
    samples keep their layout. Such a dataset takes ``images``, ``masks``, ``fields``, ``mode``, ``exif``, ``dtype``,
    the transforms, and ``cache="none"``.

    Args:
        path: A file, a folder or a URL. A glob, a brace pattern or a sequence of them, such as a DataFrame's column, is
            read as one dataset, in that order. An array of images may take the place of the path: NumPy's, a tensor,
            or any other that has a shape, a dtype and indexing, such as Zarr's or h5py's, which is not loaded whole.
            So may any map-style dataset, such as one of your own or Hugging Face's.
        fields: What a sample holds. A tuple of names gives tuples, a dict of names gives dicts with its keys, and one
            name gives bare values. The default is ``("image", "label")``. "mask" is the image's mask, "__index__" the
            sample's number, "__key__" its file's name, and "__size__" the image's height and width after the
            transform. Any other name is one in the data, and comes as stored.
        images: Where the images are, if that cannot be detected: a name in the data, another file, or an array. In
            a custom dataset's sample it is a position or a key, by default 0 or "image".
        labels: Where the labels are: a name in the data, another file, or an array. They may be numbers or names. The
            file may be a table that names the samples, and its other columns then become fields. "parent" makes each
            innermost folder a class, and "none" gives each sample the label -1. An array goes with the rows of a
            file or with a list of paths, but not with a folder, which has no order. If no labels are found, that is an
            error. Floats or rows in memory, for regression or several labels, come as they are.
        label: The column that has the labels, in the data or in the table that ``labels`` names. In a table of text
            it may be a list of one-hot columns.
        masks: Where the masks are: a name in the data, another file, an array, a list of paths in the images' order, a
            folder of files with the images' names, or a suffix such as "_mask.png". To get the masks, also put "mask"
            in ``fields``. In a custom dataset's sample it is a position or a key.
        classes: The names of the classes, in the order of their labels. Classes that have names in the data are matched
            by name. Pass the training data's ``classes`` when you open validation data.
        split: Treat the data as this EMNIST split, whatever the file is called.
        transpose: Whether to swap rows and columns. By default, only files with the names under which EMNIST is
            published, and MATLAB's arrays, are turned upright.
        shape: The shape of one stored image, which overrules anything that is detected: (H, W), (C, H, W), or
            (H, W, C) with up to 4 channels. Images are delivered as (C, H, W) in any case.
        mode: "RGB", "L" or "RGBA" converts every picture as Pillow's ``convert`` does. By default, pictures keep their
            channels if the first few that are looked at agree. Otherwise they become RGB, or gray if none has colors.
            A picture that converting would turn white or black is an error.
        exif: True turns each picture, and its mask, as its EXIF orientation says. As in torchvision, it is off
            by default, except for Hugging Face's Parquet files, as in ``datasets``.
        dtype: The dtype of the images, by default ``torch.float32``. For a floating-point dtype, pixels are divided by
            255. Values that are not pixels keep their scale. Whole numbers that the default would round are an error.
        pixels: Whether the values are pixels, which means whole numbers in 0..255. By default uint8 is, and so are
            such numbers in a CSV file and in EMNIST. In any other type they need this argument.
        encoding: The encoding of a CSV file or a table of labels that is not UTF-8 or UTF-16, such as "cp1252".
        transform: Called on each image, which it gets as from torchvision's datasets: a PIL image for 8-bit pixels with
            1, 3 or 4 channels, and otherwise a (C, H, W) tensor of the stored values. The steps of
            ``emnist_io.transforms``, and torchvision's of the same names, run on whole batches instead. Those, any step
            of torchvision's v2 and any of Albumentations' move the mask too.
        target_transform: Called on each label.
        transforms: A function of the whole sample, in the place of ``transform`` and ``target_transform``. It gets the
            fields of a tuple as its arguments, or a dict as one argument, and returns the sample. The image comes as
            for ``transform``, and the other fields as ``data[i]`` gives them.
        cache: The default, "auto", keeps samples that are costly to decode in RAM, within a budget. "none" keeps no
            samples, "host" reads everything into RAM now, and "device" keeps everything on the loader's GPU.
        storage_options: For URLs, the options of fsspec's driver, such as credentials, an endpoint or HTTP headers.
    """
    options = given_keywords(open_dataset, locals())
    if arrays.is_array(path):
        return _open_files(path, None, options)
    if hasattr(path, "columns") and hasattr(path, "to_numpy"):
        raise TypeError(
            'open_dataset takes no DataFrame. For files, pass its columns: open_dataset(df["path"], '
            'labels=df["label"]). For pixels, pass an array: open_dataset(df[pixel_columns].to_numpy(), labels=...).'
        )
    if isinstance(path, PipelineDataset):
        raise TypeError(f"This {type(path).__name__} is open already. For another transform, call its with_transform.")
    if isinstance(path, IterableDataset):
        raise TypeError("open_dataset takes map-style datasets. Pass an IterableDataset to Loader as it is.")
    if is_custom_dataset(path):
        return CustomDataset(path, **options)
    if isinstance(path, Mapping):
        raise TypeError(f"open_dataset takes one dataset, not a {type(path).__name__}. Pass one of its values.")
    return _open_files(path, None, options)


def _open_files(path: Any, questions: list[DataError] | None, options: dict[str, Any]) -> ImageDataset:
    if arrays.is_array(path):
        return _CLASSES[IN_MEMORY]._recognized(path, questions, options)
    with accessing(options.pop("storage_options", None)):
        paths = expand(path)
        return _CLASSES[common_format(paths)]._recognized(paths, questions, options)


def open_as_found(path: Any, **options: Any) -> ImageDataset:
    """``open_dataset`` for a command that can do without some answers. ``open_questions`` lists what it would raise.

    Missing labels are -1, and values of an unknown scale are kept as stored.
    """
    return _open_files(path, [], options)


def open_questions(dataset: PipelineDataset) -> list[DataError]:
    return dataset._questions or [] if isinstance(dataset, ImageDataset) else []


def raise_questions(dataset: ImageDataset, matters: Callable[[DataError], bool]) -> None:
    for question in filter(matters, open_questions(dataset)):
        refuse(question)
