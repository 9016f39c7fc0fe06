"""The step that passes images to DALI, along with the random geometry that the transforms choose for them."""

from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...base import timing
from ...codecs import CodecError, image
from ...datasets.packing import refuse_unlike
from ...table.encoded_images import EncodedImage
from ...table.field import IMAGE, MASK, Field
from ...transforms.engine.batched import BatchedTransform
from ...transforms.engine.stacking import groups_of, rejoin
from ...transforms.engine.step import Batch, Fields, Line, Step, lines_of, output_of
from ...transforms.ops.images import Images, to_values
from ..device.cuda import Cuda
from .dali_graph import Graph, Pipelines, arguments_of


def _for_dali(encoded: EncodedImage, transposed: bool) -> np.ndarray:
    """Return the image's bytes if DALI would decode them as we do. Otherwise decode it here, and return it as a PNG."""
    header = encoded.header
    channels = encoded.shape[0]
    is_plain = header.mode in ("L", "RGB") and header.channels <= channels and header.dtype == np.uint8
    if is_plain and header.encoding in ("jpeg", "png") and encoded.turn == (transposed, False, False):
        try:
            if header.encoding == "jpeg":
                image.check_jpeg_end(encoded.data.data)
            return encoded.data
        except CodecError:
            pass  # Decoding it below raises an error that names the sample.
    pixels = encoded.pixels()
    if transposed:
        pixels = pixels.swapaxes(0, 1)
    if channels <= 1:
        pixels = pixels[..., 0]
    return np.frombuffer(image.encode(pixels, "png"), np.uint8)


@dataclass(frozen=True, eq=False)
class DaliStep(Step):
    """A step that runs ``steps`` in DALI on the field ``name``. Masks get the same geometry, on the host."""

    name: str
    steps: tuple[Step, ...]
    fields: Fields  # as they are read
    graph: Graph
    pipelines: Pipelines
    cuda: Cuda | None  # if DALI runs on the GPU

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([self.name, *(name for step in self.steps for name in step.names)]))

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return any(step.is_random for step in self.steps)

    def output(self, fields: Fields) -> Fields:
        return output_of(self.steps, fields)

    def describe(self, name: str) -> list[Line]:
        where = ""
        if name == self.name:
            processor = "GPU" if self.cuda else "CPU"
            where = f"in DALI, on the {processor}"
        return [line._replace(where=where) for line in lines_of(self.steps, name)]

    def _make_params(self, group: Batch, shape: tuple[int, ...]) -> tuple[list[np.ndarray], Field]:
        """Transform the masks of images of one shape, and return DALI's arguments and the images' output field."""
        stored = self.fields[self.name]
        fields = self.fields | {self.name: Field(stored.name, stored.dtype, shape)}
        arguments = []
        for step in self.steps:
            before = fields[self.name]
            fields = step.output(fields)
            if not isinstance(step, BatchedTransform) or not step.is_geometric:
                continue
            for geometry in step.draw(group.seeds, before):
                arguments.append(arguments_of(geometry, before.shape[1:]))  # type: ignore[arg-type]
                if MASK in self.names:
                    geometry.apply(group.values[MASK])
        return arguments, fields[self.name]

    def _arguments(self, batch: Batch) -> tuple[list[np.ndarray], Field]:
        """Return DALI's arguments, with a row for each image, and its output field."""
        images = batch.values[self.name]
        masks = [name for name in self.names if name == MASK and name != self.name]
        by_shape = defaultdict(list)
        if images.dtype.hasobject:
            for position, sample in enumerate(images):
                by_shape[sample.shape].append(position)
        else:
            by_shape[images.shape[1:]] = np.arange(len(images))  # type: ignore[assignment]
        arguments: dict[int, np.ndarray] = {}
        groups = []
        outputs = np.empty(len(images), object)
        for shape, members in by_shape.items():
            positions = np.asarray(members)
            ((_, group),) = groups_of(batch.select(positions, masks), masks)
            group_arguments, group_output = self._make_params(group, shape)
            outputs[positions] = group_output
            for number, rows in enumerate(group_arguments):
                if number not in arguments:
                    arguments[number] = np.empty((len(images), *rows.shape[1:]), rows.dtype)
                arguments[number][positions] = rows
            groups.append((positions, group))
        if len(groups) > 1:
            refuse_unlike(batch, self.name, [output.shape for output in outputs])
        rejoin(batch, groups, masks)
        return list(arguments.values()), outputs[0]

    def _run(self, images: np.ndarray, arguments: list[np.ndarray], out: torch.Tensor) -> None:
        inputs: Any = images
        if self.graph.decodes:
            inputs = [_for_dali(encoded, self.graph.transposed) for encoded in images]
        elif images.dtype.hasobject:
            inputs = [sample if isinstance(sample, np.ndarray) else sample.image() for sample in images]
        try:
            self.pipelines.run(inputs, arguments, out)
        except (RuntimeError, ValueError):
            if self.graph.decodes:
                for encoded in images:
                    encoded.pixels()  # DALI cannot name a corrupt sample, but our decoder does.
            raise

    def __call__(self, batch: Batch) -> Batch:
        with timing.stage("transform"):
            arguments, output = self._arguments(batch)
        images = batch.values[self.name]
        dtype = output.dtype if self.graph.mean is None else torch.float32
        stage = "decode" if self.graph.decodes else "transform"
        device: torch.device | str = "cpu"
        beside_captures: AbstractContextManager[None] = nullcontext()
        side_stream: AbstractContextManager[None] = nullcontext()
        if self.cuda:
            device = self.cuda.device
            beside_captures = self.cuda.beside_captures()
            side_stream = self.cuda.side()
        with beside_captures, side_stream:
            out = torch.empty((len(batch), *output.shape), dtype=dtype, device=device)  # type: ignore[arg-type]
            start = 0
            for size in batch.sizes:
                rows = slice(start, start + size)
                with timing.stage(stage):
                    self._run(images[rows], [values[rows] for values in arguments], out[rows])
                start += size
            out = out.to(output.dtype)
        if self.name != IMAGE:
            batch.values[self.name] = out
            return batch
        batch.values[IMAGE] = Images(out if self.cuda else to_values(out), IMAGE, batch.memory)
        batch.values[IMAGE].is_pil = bool(output.is_pil)
        return batch
