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
from .arguments import Location
from .images import IMAGE_AND_LABEL, ImageDataset

_CLASSES = {cls._format: cls for cls in ImageDataset.__subclasses__()}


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
    """Open images, with their labels, masks and extra fields, as a map-style dataset.

    The format is detected from the files' contents. ``data[i]`` is ``(image, label)``, where the image is a tensor of
    shape (C, H, W). Indexing with a slice or a list returns a whole batch. Print the dataset to see how the files were
    read.

    You can also pass a custom dataset, to have its images decoded and transformed in batches. Its ``__getitem__`` must
    return the image before any transform, or the image's path. The samples keep their structure. Only ``images``,
    ``masks``, ``fields``, ``mode``, ``exif``, ``dtype``, the transforms and ``cache="none"`` apply to such a dataset.

    Args:
        path: A file, a folder or a URL. A glob, a brace pattern or a sequence of paths, such as a DataFrame column, is
            read as one dataset, in that order. You can also pass an array of images: a NumPy array, a tensor, or
            anything else with a shape, a dtype and indexing, such as a Zarr array or an h5py dataset, which is not
            loaded whole. Or pass any map-style dataset, such as a custom one or one from Hugging Face.
        fields: What a sample holds. A tuple of names gives tuples, a dict of names gives dicts with its keys, and a
            single name gives that value alone. The default is ``("image", "label")``. "mask" is the image's mask,
            "__index__" the sample's index, "__key__" its file name, and "__size__" the image's height and width after
            the transform. Any other name selects an extra field of the data, which is returned as stored.
        images: Where the images are, if that cannot be detected: a name in the data, another file, or an array. For
            a custom dataset it is a position or a key in the sample, by default 0 or "image".
        labels: Where the labels are: a name in the data, another file, or an array. Labels may be numbers or class
            names. The file may be a table that names the samples, and its other columns then become fields. "parent"
            makes each innermost folder a class, and "none" gives every sample the label -1. An array can label the
            rows of a file or a list of paths, but not a folder, which has no order. Finding no labels is an error.
            In-memory floats or rows, for regression or multi-label targets, are returned as they are.
        label: The column that holds the labels, in the data or in the table that ``labels`` names. For a text table
            it may be a list of one-hot columns.
        masks: Where the masks are: a name in the data, another file, an array, a list of paths in the images' order, a
            folder of files with the images' names, or a suffix such as "_mask.png". To get the masks, also put "mask"
            in ``fields``. For a custom dataset it is a position or a key in the sample.
        classes: The class names, in the order of their labels. Classes that have names in the data are matched by
            name. Pass the training data's ``classes`` when you open validation data.
        split: Treat the data as this EMNIST split, whatever the file is called.
        transpose: Whether to swap rows and columns. By default, only files that have EMNIST's published names, and
            MATLAB arrays, are transposed, which makes them upright.
        shape: The shape of one stored image: (H, W), (C, H, W), or (H, W, C) with up to 4 channels. It overrides any
            detected shape. Images are always returned as (C, H, W).
        mode: "RGB", "L" or "RGBA" converts every encoded image, as Pillow's ``convert`` does. By default, images keep
            their channels if the few that are inspected first agree. Otherwise they become RGB, or grayscale if none
            has color. An image that the conversion would turn white or black is an error.
        exif: If True, each encoded image and its mask are turned as the EXIF orientation says. It is off by default,
            as in torchvision, except for Hugging Face's Parquet files, as in ``datasets``.
        dtype: The dtype of the images, by default ``torch.float32``. For a floating-point dtype, pixels are divided by
            255. Values that are not pixels keep their scale. Integers that the default dtype would round are an error.
        pixels: Whether the values are pixels, which means whole numbers in 0..255. By default, uint8 data counts as
            pixels, and so do such numbers in a CSV file or in EMNIST. For any other data, pass this argument.
        encoding: The text encoding of a CSV file or a label table that is not UTF-8 or UTF-16, such as "cp1252".
        transform: A function that is called on each image. As with torchvision's datasets, it gets a PIL image for
            8-bit pixels with 1, 3 or 4 channels. Otherwise it gets a (C, H, W) tensor of the stored values. The
            transforms in ``emnist_io.transforms``, and torchvision's of the same names, run on whole batches instead.
            These, all of torchvision's v2 transforms and all of Albumentations' move the mask along with the image.
        target_transform: A function that is called on each label.
        transforms: A function of the whole sample, instead of ``transform`` and ``target_transform``. It gets a tuple's
            fields as separate arguments, or a dict as one argument, and returns the sample. The image is passed as for
            ``transform``, and the other fields as ``data[i]`` returns them.
        cache: "auto", the default, keeps samples that are costly to decode in RAM, within a memory budget. "none"
            caches no samples, "host" reads everything into RAM now, and "device" keeps everything on the loader's GPU.
        storage_options: For URLs, the options of the fsspec driver, such as credentials, an endpoint or HTTP headers.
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
    """Open a dataset for a command that can do without some answers, such as the labels or the pixel scale.

    Missing labels are -1, and values of an unknown scale are kept as stored. ``open_questions`` lists the errors that
    ``open_dataset`` would have raised.
    """
    return _open_files(path, [], options)


def open_questions(dataset: PipelineDataset) -> list[DataError]:
    """Return the errors that ``open_as_found`` collected instead of raising them."""
    if not isinstance(dataset, ImageDataset):
        return []
    return dataset._questions or []


def raise_questions(dataset: ImageDataset, matters: Callable[[DataError], bool]) -> None:
    """Raise the first of the dataset's open questions for which ``matters`` is true."""
    for question in filter(matters, open_questions(dataset)):
        refuse(question)
