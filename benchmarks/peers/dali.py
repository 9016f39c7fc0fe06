"""DALI's own pipelines, on its CPU backend."""

import io
import tarfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from .. import recipe_book as book
from ..harness import Run
from ..stores import Stores

_SMALL_SAMPLES = 10_240


def _scaled(dali: Any, images: Any, mirror: bool = True, is_gray: bool = False, **crop: Any) -> Any:
    mean, std = (book.GRAY_MEAN, book.GRAY_STD) if is_gray else (book.MEAN, book.STD)
    flipped = dali.fn.random.coin_flip() if mirror else 0
    return dali.fn.crop_mirror_normalize(
        images, mean=[255 * value for value in mean], std=[255 * value for value in std], mirror=flipped, **crop
    )


def _affine(dali: Any, images: Any) -> list[Any]:
    fn = dali.fn
    center = (14, 14)
    scale = fn.random.uniform(range=(0.9, 1.1))
    motion = fn.transforms.rotation(angle=fn.random.uniform(range=(-10, 10)), center=center)
    motion = fn.transforms.scale(motion, scale=fn.stack(scale, scale), center=center)
    motion = fn.transforms.translation(motion, offset=fn.random.uniform(range=(-2.8, 2.8), shape=2))
    moved = fn.warp_affine(images, motion, fill_value=0, inverse_map=False, interp_type=dali.types.INTERP_NN)
    return [_scaled(dali, moved, mirror=False, is_gray=True)]


def _padded_crop(dali: Any, images: Any) -> Any:
    corner = dali.fn.random.uniform(values=list(range(-4, 5)), shape=2, dtype=dali.types.INT32)
    return dali.fn.slice(images, start=corner, shape=(32, 32), axes=(0, 1), out_of_bounds_policy="pad")


def _trivial(dali: Any, images: Any) -> list[Any]:
    from nvidia.dali.auto_aug import trivial_augment

    return [_scaled(dali, trivial_augment.trivial_augment_wide(_padded_crop(dali, images), fill_value=0))]


def _learned(dali: Any, images: Any) -> list[Any]:
    from nvidia.dali.auto_aug import auto_augment

    return [_scaled(dali, auto_augment.auto_augment(_padded_crop(dali, images), "reduced_cifar10", fill_value=0))]


def _view(dali: Any, images: Any, side: int) -> Any:
    """Return one SimCLR view. A skipped transform gets neutral amounts, which is quicker than DALI's branches."""
    fn = dali.fn
    is_changed = fn.random.coin_flip(probability=0.8)
    is_colored = fn.random.coin_flip(probability=0.8)
    brightness, contrast, saturation = (1 + is_changed * fn.random.uniform(range=(-0.4, 0.4)) for _ in range(3))
    amounts = {"brightness": brightness, "contrast": contrast, "saturation": saturation * is_colored}
    view = fn.random_resized_crop(images, size=side)
    view = fn.color_twist(view, hue=is_changed * fn.random.uniform(range=(-36, 36)), **amounts)
    if side > 32:
        window = 1 + 22 * fn.random.coin_flip()
        view = fn.gaussian_blur(view, sigma=fn.random.uniform(range=(0.1, 2)), window_size=window)
    return _scaled(dali, view)


def _cropped(dali: Any, encoded: Any, mode: str) -> list[Any]:
    images = dali.fn.decoders.image_random_crop(encoded, output_type=dali.types.RGB, random_area=(0.08, 1.0))
    return [_scaled(dali, dali.fn.resize(images, size=(224, 224), interp_type=getattr(dali.types, mode)))]


def _validation(dali: Any, encoded: Any) -> list[Any]:
    return [_scaled(dali, dali.fn.resize(dali.fn.decoders.image(encoded), resize_shorter=256), False, crop=(224, 224))]


def _views(dali: Any, encoded: Any) -> list[Any]:
    images = dali.fn.decoders.image(encoded)
    return [_view(dali, images, 224) for _ in range(2)]


GRAPHS: dict[str, Callable[[Any, Any], list[Any]]] = {
    book.AFFINE: _affine,
    book.CIFAR: lambda dali, images: [_scaled(dali, _padded_crop(dali, images))],
    book.TRIVIAL: _trivial,
    book.LEARNED: _learned,
    book.SMALL_VIEWS: lambda dali, images: [_view(dali, images, 32) for _ in range(2)],
    book.IMAGENET: lambda dali, encoded: _cropped(dali, encoded, "INTERP_LINEAR"),
    book.BICUBIC: lambda dali, encoded: _cropped(dali, encoded, "INTERP_CUBIC"),
    book.VALIDATION: _validation,
    book.VIEWS: _views,
}


def on_recipe(stores: Stores, name: str, threads: int) -> Run:
    """Return an epoch of a recipe. Small images are fed from RAM in batches, so that DALI's readers do not slow it."""
    from nvidia import dali

    data = book.RECIPES[name].data
    size = book.BATCHES[data]
    if data == "jpegs":
        count = len(stores.jpeg_paths())
        pixels = None
    else:
        count = _SMALL_SAMPLES
        pixels = book.small_images(stores, data)[0].copy()

    def graph() -> Any:
        if pixels is None:
            images, _ = dali.fn.readers.file(file_root=str(stores.jpeg_folder()), shuffle_after_epoch=True)
        else:
            images = dali.fn.external_source(lambda: pixels[torch.randint(len(pixels), (size,)).numpy()], layout="HWC")
        return tuple(GRAPHS[name](dali, images))

    make = dali.pipeline_def(enable_conditionals=name in (book.TRIVIAL, book.LEARNED))(graph)
    pipeline = make(
        batch_size=size,
        num_threads=threads,
        device_id=None,
        prefetch_queue_depth=1,
        exec_pipelined=False,
        exec_async=False,
    )

    def run() -> float:  # It does not prefetch, as it would then work during the others' turns.
        for _ in range(count // size):
            for output in pipeline.run():
                torch.from_dlpack(output.as_tensor())
        return count // size * size

    return run


def indexed_shards(stores: Stores, encoding: str) -> tuple[list[str], list[str]]:
    """Return copies of the shards and the indexes that DALI's docs ask for.

    DALI cannot batch text labels, so the copies have binary ones.
    """
    folder = stores.folder / f"dali-{encoding}"
    shards = stores.shards(encoding)
    names = [str(folder / Path(shard).name) for shard in shards]
    if not folder.exists():
        folder.mkdir()
        for shard, name in zip(shards, names, strict=True):
            data = bytearray(Path(shard).read_bytes())
            lines = []
            with tarfile.open(fileobj=io.BytesIO(data)) as archive:
                members = archive.getmembers()
            for image, label in zip(members[::2], members[1::2], strict=True):
                value = int(data[label.offset_data : label.offset_data + label.size]).to_bytes(8, "little")
                label.size = 8
                data[label.offset : label.offset_data + 8] = label.tobuf(tarfile.USTAR_FORMAT) + value
                lines.append(
                    f"{encoding} {image.offset_data} {image.size} {image.name} cls {label.offset_data} 8 {label.name}"
                )
            Path(name).write_bytes(data)
            Path(name + ".idx").write_text("\n".join([f"v1.2 {len(lines)}", *lines, ""]))
    return names, [name + ".idx" for name in names]


def from_shards(encoding: str, stores: Stores, size: int, threads: int) -> Callable[[], Iterable[Any]]:
    from nvidia.dali import Pipeline, fn, types
    from nvidia.dali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

    paths, indexes = indexed_shards(stores, encoding)
    pipeline = Pipeline(size, threads, None)
    with pipeline:
        data, label = fn.readers.webdataset(
            paths=paths,
            index_paths=indexes,
            ext=[encoding, "cls"],
            dtypes=[types.UINT8, types.INT64],
            missing_component_behavior="error",
            random_shuffle=True,
            pad_last_batch=True,
            name="reader",
        )
        image = fn.decoders.numpy(data) if encoding == "npy" else fn.decoders.image(data, output_type=types.GRAY)
        pipeline.set_outputs(image, label)
    options = {"reader_name": "reader", "last_batch_policy": LastBatchPolicy.PARTIAL, "auto_reset": True}
    batches = DALIGenericIterator(pipeline, ["x", "y"], **options)

    def epoch() -> Iterator[Any]:
        return ((batch["x"], batch["y"]) for (batch,) in batches)

    return epoch
