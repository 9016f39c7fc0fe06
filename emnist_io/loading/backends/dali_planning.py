"""Chooses the steps of a pipeline that DALI takes over."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch

from ...base.errors import DataError
from ...datasets.adapters.queries import name_of_images
from ...datasets.combining import InPart
from ...datasets.custom.encoded import Encoded
from ...datasets.custom.forms import Form
from ...datasets.custom.get_items import GetItems
from ...datasets.packing import refuse_unlike
from ...datasets.pipeline import Pipeline
from ...table.column import Column, spread
from ...table.field import ANYTHING, IMAGE, MASK, Field, numpy_dtype, role_of
from ...transforms.engine.batched import BatchedTransform
from ...transforms.engine.casting import Cast, ToPIL
from ...transforms.engine.large_images import without_deferring
from ...transforms.engine.step import Fields, Step, output_of
from ...transforms.ops.alpha import has_alpha
from ...transforms.ops.geometry import Crop, Geometry
from ...transforms.ops.warp_geometry import Affine
from ..device.cuda import Cuda
from ..execution.runners import Backend
from .dali_graph import Graph, Pipelines, can_do
from .dali_step import DaliStep

_ANY_SIDE = 1 << 12  # stands for a side that varies, when only the kind of a step's geometry matters
_NO_SEEDS = np.empty(0, np.uint64)


@dataclass(frozen=True)
class _Work:
    """Some steps as DALI does them: first the moves, on the stored bytes, and then ``(image - mean) / std``."""

    steps: tuple[Step, ...] = ()
    moves: tuple[Geometry, ...] = ()
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def _keeps_its_meaning(self, geometry: Geometry, image: Field) -> bool:
        """A move that stands after a conversion is done before it, where its fill could mean another color."""
        if not isinstance(geometry, Crop | Affine) or image.dtype == torch.uint8:
            return True
        return not any(self.mean) and not any(geometry.fill[IMAGE])

    def then(self, step: Step, fields: Fields) -> "_Work | None":
        """With one more step, which is given these fields. None if DALI cannot do it."""
        image = fields[IMAGE]
        if isinstance(step, BatchedTransform) and step.is_geometric:
            if step.draws_size or has_alpha(image):
                return None
            moves = step.draw(_NO_SEEDS, replace(image, shape=tuple(side or _ANY_SIDE for side in image.shape)))
            if not all(can_do(move) and self._keeps_its_meaning(move, image) for move in moves):
                return None
            return replace(self, steps=(*self.steps, step), moves=(*self.moves, *moves))
        scaling = step.scaling(image)
        if scaling is None or step.output(fields)[IMAGE].dtype == torch.float64:
            return None
        mean = np.add(self.mean, np.multiply(self.std, scaling.shift))
        std = np.multiply(self.std, scaling.divisor)
        return replace(self, steps=(*self.steps, step), mean=tuple(mean.tolist()), std=tuple(std.tolist()))


def _work_for(steps: list[Step], fields: Fields) -> _Work:
    """All the steps. If DALI lacks one, our own take over at the last point before it where the images are bytes."""
    work = on_bytes = _Work()
    for step in steps:
        longer = work.then(step, fields)
        if longer is None:
            return on_bytes
        work, fields = longer, step.output(fields)
        on_bytes = work if fields[IMAGE].dtype == torch.uint8 else on_bytes
    return work


def _look_at(pictures: Column) -> tuple[set[str], bool]:
    """The encodings of a few of the pictures, and whether they are stored transposed."""
    encodings, transposed = set(), False
    for row in spread(pictures.count):
        with suppress(DataError):  # It is reported when its batch is read.
            (picture,) = pictures.take(np.array([row]))
            encodings.add("JPEG" if picture.header.encoding == "jpeg" else "PNG")  # We hand any other over as a PNG.
            transposed = picture.source.transposed
    return encodings, transposed


def _in_words(step: DaliStep, encodings: set[str], is_followed_on_host: bool) -> str:
    names = " and ".join(sorted(encodings))
    if is_followed_on_host:
        does = f"decodes {names}" if names else "has no encoded images to decode, and runs"
        return f"DALI {does} on the CPU, as the dataset's transform needs the images there."
    does = "transforms" if any(isinstance(inner, BatchedTransform) for inner in step.steps) else "normalizes"
    rest = f"It {does} {'on the GPU' if step.cuda else 'on its CPU backend, as no GPU is in use'}."
    if not names:
        return f"DALI has no encoded images to decode here. {rest}"
    on_gpu = step.cuda and "JPEG" in encodings
    place = "on the GPU (small images keep their Huffman stage on the CPU)" if on_gpu else "on the CPU"
    never = " (never on the GPU)" if names == "PNG" else ""
    cropped = ", and only the part that is cropped" if step.graph.decodes_a_crop else ""
    return f"DALI decodes {names} {place}{never}{cropped}. {rest}"


def _refuse_several_sizes(pipeline: Pipeline, name: str) -> None:
    batch = pipeline.compute(spread(pipeline.table.count))
    refuse_unlike(batch, name, [image.shape for image in pipeline.packer.of_each_sample(batch, name)])
    raise DataError(
        "For DaliLoader all images must be alike in size, and these are not. Use a transform that ends in one."
    )


def with_dali(pipeline: Pipeline, cuda: Cuda | None, threads: int) -> Backend:
    """The pipeline with DALI in the place of its first steps."""
    get_items = next(iter(pipeline.steps), None)
    if not isinstance(get_items, GetItems):
        return _with_dali(pipeline, cuda, threads)
    if get_items.form.field.kind == ANYTHING:
        return Backend(pipeline, summary="DALI is not used, as the dataset gives no paths, PIL images or 8-bit arrays.")
    rest = replace(pipeline, steps=(*get_items.steps, *pipeline.steps[1:]))
    backend = _with_dali(rest, cuda, threads, get_items.form)
    if backend.pipeline is rest:
        return replace(backend, pipeline=pipeline)
    return replace(backend, pipeline=replace(backend.pipeline, steps=(get_items.alone(), *backend.pipeline.steps)))


def _with_dali(pipeline: Pipeline, cuda: Cuda | None, threads: int, custom: Form | None = None) -> Backend:
    """``custom`` is how a custom dataset gives the images."""
    name, table = name_of_images(pipeline), pipeline.table
    if any(isinstance(getattr(step, "step", None), GetItems) for step in pipeline.steps):
        return Backend(pipeline, summary="DALI is not used, as a custom dataset is a part of a StackDataset.")
    if name not in table.columns:
        reason = "the images come from Views, or from parts of a ConcatDataset with different steps"
        return Backend(pipeline, summary=f"DALI is not used, as {reason}.")
    inner_name = IMAGE if role_of(name) == IMAGE else name
    prefix = name.removesuffix(inner_name)
    own = [step for step in pipeline.steps if name in step.names]
    steps = without_deferring([step.step if isinstance(step, InPart) else step for step in own])
    fields = {key.removeprefix(prefix): field for key, field in table.fields.items() if key.startswith(prefix)}
    stored = fields[inner_name]
    if stored.dtype is None or not stored.shape or stored.dtype.is_complex:
        raise ValueError(f"DaliLoader needs images of real numbers, but {name!r} is {stored}. Use Loader.")
    takes_steps = inner_name == IMAGE and stored.dtype == torch.uint8 and len(stored.shape) == 3
    work = _work_for(steps, fields) if takes_steps else _Work()
    rest = steps[len(work.steps) :]
    output = output_of(work.steps, fields)[inner_name]
    if not output.stacks and all(isinstance(step, Cast | ToPIL) for step in steps) and not custom:
        _refuse_several_sizes(pipeline, name)
    if not output.stacks:
        reason = "it has no operator for the step that gives the images one size"
        return Backend(pipeline, summary=f"DALI is not used, as {reason}.")
    encodings, transposed = set[str](), False
    for each in {name, prefix + MASK} & table.columns.keys():
        if table.columns[each].is_deferred or table.columns[each].may_vary:
            table = table.with_column(each, table.columns[each].undeferred)
    decodes = name == IMAGE and table.encoded_images is not None and stored.shape[0] in (1, 3)
    if decodes and table.encoded_images is not None:
        table = table.with_column(IMAGE, table.encoded_images)
        encodings, transposed = _look_at(table.columns[IMAGE])
    if isinstance(custom, Encoded) and stored.shape[0] in (1, 3):
        decodes = True
        encodings = {"JPEG" if encoding == "jpeg" else "PNG" for encoding in custom.encodings}
    is_followed_on_host = not all(step.on_any_device for step in rest)
    cuda = None if is_followed_on_host else cuda
    mean = None if output.dtype == stored.dtype else work.mean
    channels = stored.shape[0] or 0
    graph = Graph(decodes, channels, numpy_dtype(stored.dtype), transposed, work.moves, mean, work.std)
    step = DaliStep(inner_name, work.steps, fields, graph, Pipelines(graph, threads, cuda), cuda)
    replaced = [InPart(prefix, each) if prefix else each for each in (step, *rest)]
    others = [each for each in pipeline.steps if name not in each.names]
    words = _in_words(step, encodings, is_followed_on_host)
    return Backend(Pipeline(table, (*replaced, *others), pipeline.packing), decoders={name: words}, summary=words)
