"""The choice of which steps of a pipeline DALI takes over."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from ...base.errors import DataError
from ...datasets.adapters.queries import name_of_images
from ...datasets.combining import in_part
from ...datasets.custom.encoded import Encoded
from ...datasets.custom.forms import Form
from ...datasets.custom.get_items import GetItems
from ...datasets.packing import refuse_unlike
from ...datasets.pipeline import Pipeline
from ...table.column import Column, spread
from ...table.field import ANYTHING, IMAGE, MASK, Field, numpy_dtype, role_of
from ...table.table import Table
from ...transforms.engine.batched import BatchedTransform
from ...transforms.engine.casting import Cast, ToPIL
from ...transforms.engine.large_images import without_deferring
from ...transforms.engine.prefixed import Prefixed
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
    """Steps in the form that DALI runs them: the geometries on the stored bytes, and then ``(image - mean) / std``."""

    steps: tuple[Step, ...] = ()
    geometries: tuple[Geometry, ...] = ()
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def _keeps_its_meaning(self, geometry: Geometry, image: Field) -> bool:
        """Return whether ``geometry`` can run before the conversions that precede it, with its fill the same color."""
        if not isinstance(geometry, Crop | Affine) or image.dtype == torch.uint8:
            return True
        return not any(self.mean) and not any(geometry.fill[IMAGE])

    def then(self, step: Step, fields: Fields) -> "_Work | None":
        """Return this work followed by ``step``, whose input is ``fields``, or None if DALI cannot run that step."""
        image = fields[IMAGE]
        if isinstance(step, BatchedTransform) and step.is_geometric:
            if step.has_random_size or has_alpha(image):
                return None
            shape = tuple(side or _ANY_SIDE for side in image.shape)
            geometries = step.draw(_NO_SEEDS, replace(image, shape=shape))
            if not all(can_do(geometry) and self._keeps_its_meaning(geometry, image) for geometry in geometries):
                return None
            return replace(self, steps=(*self.steps, step), geometries=(*self.geometries, *geometries))
        scaling = step.scaling(image)
        if scaling is None or step.output(fields)[IMAGE].dtype == torch.float64:
            return None
        mean = np.add(self.mean, np.multiply(self.std, scaling.shift))
        std = np.multiply(self.std, scaling.divisor)
        return replace(self, steps=(*self.steps, step), mean=tuple(mean.tolist()), std=tuple(std.tolist()))


def _work_for(steps: list[Step], fields: Fields) -> _Work:
    """Return the leading steps that DALI runs.

    That is all of them if it can. Otherwise it stops at the last point where the images are still uint8.
    """
    work = _Work()
    last_uint8_work = work
    for step in steps:
        longer = work.then(step, fields)
        if longer is None:
            return last_uint8_work
        work = longer
        fields = step.output(fields)
        if fields[IMAGE].dtype == torch.uint8:
            last_uint8_work = work
    return work


def _encoding_in_dali(encoding: str) -> str:
    """Return the format that DALI receives. Everything but JPEG is handed over as PNG."""
    return "JPEG" if encoding == "jpeg" else "PNG"


def _probe_encodings(images: Column) -> tuple[set[str], bool]:
    """Return the encodings of a few of the images, and whether they are stored transposed."""
    encodings = set()
    transposed = False
    for row in spread(images.count):
        with suppress(DataError):  # It is reported when its batch is read.
            (image,) = images.take(np.array([row]))
            encodings.add(_encoding_in_dali(image.header.encoding))
            transposed = image.source.transposed
    return encodings, transposed


def _summary(step: DaliStep, encodings: set[str], is_followed_on_host: bool) -> str:
    """Return the text of ``DaliLoader.backend``."""
    formats = " and ".join(sorted(encodings))
    if is_followed_on_host:
        action = f"decodes {formats}" if formats else "has no encoded images to decode, and runs"
        return f"DALI {action} on the CPU, as the dataset's transform needs the images there."

    has_transforms = any(isinstance(inner, BatchedTransform) for inner in step.steps)
    action = "transforms" if has_transforms else "normalizes"
    if step.cuda:
        after_decoding = f"It {action} on the GPU."
    else:
        after_decoding = f"It {action} on its CPU backend, as no GPU is in use."
    if not formats:
        return f"DALI has no encoded images to decode here. {after_decoding}"

    if step.cuda and "JPEG" in encodings:
        decoding = f"DALI decodes {formats} on the GPU (small images keep their Huffman stage on the CPU)"
    else:
        decoding = f"DALI decodes {formats} on the CPU"
    if formats == "PNG":
        decoding += " (never on the GPU)"
    if step.graph.decodes_a_crop:
        decoding += ", and only the part that is cropped"
    return f"{decoding}. {after_decoding}"


def _unused(pipeline: Pipeline, reason: str) -> Backend:
    return Backend(pipeline, summary=f"DALI is not used, as {reason}.")


def _refuse_several_sizes(pipeline: Pipeline, name: str) -> None:
    batch = pipeline.compute(spread(pipeline.table.count))
    refuse_unlike(batch, name, [image.shape for image in pipeline.packer.of_each_sample(batch, name)])
    raise DataError(
        "For DaliLoader all images must be alike in size, and these are not. Use a transform that ends in one."
    )


def with_dali(pipeline: Pipeline, cuda: Cuda | None, threads: int) -> Backend:
    """Return a backend in which DALI replaces the pipeline's first steps."""
    get_items = next(iter(pipeline.steps), None)
    if not isinstance(get_items, GetItems):
        return _with_dali(pipeline, cuda, threads)
    if get_items.form.field.kind == ANYTHING:
        return _unused(pipeline, "the dataset gives no paths, PIL images or 8-bit arrays")
    rest = replace(pipeline, steps=(*get_items.steps, *pipeline.steps[1:]))
    backend = _with_dali(rest, cuda, threads, get_items.form)
    if backend.pipeline is rest:
        return replace(backend, pipeline=pipeline)
    steps = (get_items.alone(), *backend.pipeline.steps)
    return replace(backend, pipeline=replace(backend.pipeline, steps=steps))


def _steps_of_field(pipeline: Pipeline, name: str) -> list[Step]:
    """Return the steps that touch the field ``name``, without any ``Prefixed`` around them."""
    steps = [step for step in pipeline.steps if name in step.names]
    return without_deferring([step.step if isinstance(step, Prefixed) else step for step in steps])


def _undeferred(table: Table, names: set[str]) -> Table:
    """Return ``table`` with those of the named columns that it has read at once, instead of by a later step."""
    for name in names & table.columns.keys():
        column = table.columns[name]
        if column.is_deferred or column.may_vary:
            table = table.with_column(name, column.undeferred)
    return table


class _Input(NamedTuple):
    """The form in which DALI receives the images."""

    table: Table
    is_encoded: bool
    encodings: set[str]
    transposed: bool


def _input_for(table: Table, name: str, channels: int | None, custom_form: Form | None) -> _Input:
    """Hand DALI the images still encoded where it can decode them, and otherwise as arrays."""
    is_encoded = False
    encodings: set[str] = set()
    transposed = False
    if name == IMAGE and table.encoded_images is not None and channels in (1, 3):
        is_encoded = True
        table = table.with_column(IMAGE, table.encoded_images)
        encodings, transposed = _probe_encodings(table.columns[IMAGE])
    if isinstance(custom_form, Encoded) and channels in (1, 3):
        is_encoded = True
        encodings = {_encoding_in_dali(encoding) for encoding in custom_form.encodings}
    return _Input(table, is_encoded, encodings, transposed)


def _with_replaced_steps(pipeline: Pipeline, table: Table, name: str, prefix: str, steps: list[Step]) -> Pipeline:
    """Return a pipeline over ``table`` in which ``steps`` replace those that touch the field ``name``."""
    if prefix:
        steps = [in_part(prefix, step) for step in steps]
    other_steps = [step for step in pipeline.steps if name not in step.names]
    return Pipeline(table, (*steps, *other_steps), pipeline.packing)


def _with_dali(pipeline: Pipeline, cuda: Cuda | None, threads: int, custom_form: Form | None = None) -> Backend:
    """Plan for a pipeline with no leading ``GetItems``. ``custom_form`` is how a custom dataset returns its images."""
    name = name_of_images(pipeline)
    table = pipeline.table
    if any(isinstance(getattr(step, "step", None), GetItems) for step in pipeline.steps):
        return _unused(pipeline, "a custom dataset is a part of a StackDataset")
    if name not in table.columns:
        return _unused(pipeline, "the images come from Views, or from parts of a ConcatDataset with different steps")

    # The fields of a StackDataset's part have a prefix, which the part's own steps do not know.
    inner_name = IMAGE if role_of(name) == IMAGE else name
    prefix = name.removesuffix(inner_name)
    steps = _steps_of_field(pipeline, name)
    fields = {key.removeprefix(prefix): field for key, field in table.fields.items() if key.startswith(prefix)}
    stored = fields[inner_name]
    if stored.dtype is None or not stored.shape or stored.dtype.is_complex:
        raise ValueError(f"DaliLoader needs images of real numbers, but {name!r} is {stored}. Use Loader.")

    work = _Work()
    if inner_name == IMAGE and stored.dtype == torch.uint8 and len(stored.shape) == 3:
        work = _work_for(steps, fields)
    later_steps = steps[len(work.steps) :]
    output = output_of(work.steps, fields)[inner_name]
    if not output.stacks:
        if all(isinstance(step, Cast | ToPIL) for step in steps) and not custom_form:
            _refuse_several_sizes(pipeline, name)
        return _unused(pipeline, "it has no operator for the step that gives the images one size")

    table = _undeferred(table, {name, prefix + MASK})
    source = _input_for(table, name, stored.shape[0], custom_form)
    is_followed_on_host = not all(step.on_any_device for step in later_steps)
    if is_followed_on_host:
        cuda = None
    graph = Graph(
        decodes=source.is_encoded,
        channels=stored.shape[0] or 0,
        dtype=numpy_dtype(stored.dtype),
        transposed=source.transposed,
        geometries=work.geometries,
        mean=None if output.dtype == stored.dtype else work.mean,
        std=work.std,
    )
    dali_step = DaliStep(inner_name, work.steps, fields, graph, Pipelines(graph, threads, cuda), cuda)
    summary = _summary(dali_step, source.encodings, is_followed_on_host)
    pipeline = _with_replaced_steps(pipeline, source.table, name, prefix, [dali_step, *later_steps])
    return Backend(pipeline, decoders={name: summary}, summary=summary)
