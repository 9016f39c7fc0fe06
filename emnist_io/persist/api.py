"""``save``, ``load`` and ``describe``."""

import os
from collections import defaultdict
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import torch

from ..base import resources
from ..base.errors import data_error
from ..base.threads import ordered_map
from ..formats.saved import header as headers
from ..formats.saved.header import Entry, Header
from ..loading.device import cuda as cudas
from ..storage.checked import check_block
from ..storage.checksum import crc32
from .streams import Input, PathOrStream, path_of, reading, write_all, writing
from .structure import Description, Flattened, build, layout_name
from .tensor_blocks import Block, Mover, blocks_of

_MOST_THREADS = 4  # which keeps the blocks in flight under 64 MB


def _threads(blocks: list[Block]) -> int:
    if any(block.tensor.device.type not in ("cpu", "cuda") for block in blocks):
        return 0  # MPS, for one, allows no copies from other threads.
    return min(resources.cores(), _MOST_THREADS) if any(block.number for block in blocks) else 0


def save(obj: Any, target: PathOrStream, *, descriptor: PathOrStream | None = None) -> None:
    """Writes tensors, and the containers that hold them, in the safetensors layout and with checksums.

    Nothing is pickled. Tensors may be on any device and have any strides. A tensor that changes while it is being saved
    raises ``RuntimeError``.

    Args:
        obj: A tensor, a NumPy array, a number, a string, ``None``, an instance of a class given to ``register_kind``,
            or any nesting of those in dicts, lists and tuples.
        target: A path or a binary stream. A file at the path is replaced only when the new file is complete and flushed
            to disk. A stream need not be able to seek, and several objects can follow each other in it.
        descriptor: A second path or stream, which gets the description: the structure, shapes, dtypes and checksums.
            ``target`` then gets only the tensors' contents. By default ``target`` gets both.
    """
    paths = [os.path.realpath(path) for path in map(path_of, (target, descriptor)) if path is not None]
    if len(set(paths)) < len(paths):
        raise ValueError("target and descriptor are the same file.")
    flat = Flattened(obj)
    # Widest elements first, so that each tensor is aligned.
    tensors = dict(sorted(flat.tensors.items(), key=lambda item: -item[1].element_size()))
    blocks = blocks_of(tensors)
    threads = _threads(blocks)
    mover, checksums = Mover(tensors, threads), defaultdict(list)
    # The header comes first and holds the checksums, and a pipe cannot go back. Hence a pass of their own.
    for block, checksum in zip(blocks, ordered_map(lambda b: crc32(mover.get(b)), blocks, threads), strict=True):
        checksums[block.name].append(checksum)
    entries, start = [], 0
    for name, tensor in tensors.items():
        entries.append(Entry(name, tensor.dtype, tuple(tensor.shape), start, tuple(checksums[name])))
        start += tensor.nbytes
    header = headers.encode(entries, [flat.structure])

    def unchanged(block: Block) -> np.ndarray:
        data = mover.get(block, copy=True)  # What is checked must be what is written.
        if crc32(data) != checksums[block.name][block.number]:
            problem = "changed while it was being saved, so no file was replaced"
            raise RuntimeError(
                f"The tensor {block.name!r} {problem}. Save a clone, or pause the code that writes to it."
            )
        return data

    with ExitStack() as stack:
        described = None if descriptor is None else stack.enter_context(writing(descriptor))
        contents = stack.enter_context(writing(target))
        write_all(contents if described is None else described, header)
        if described is not None:
            getattr(described, "flush", lambda: None)()  # so that a full disk shows before anything is replaced
        for data in stack.enter_context(closing(ordered_map(unchanged, blocks, threads))):
            write_all(contents, data)


def _read_header(source: Input) -> Header:
    size = headers.length(source.name, source.read(8, "byte 0", first=True))
    return headers.decode(source.name, source.read(size, "header"))


def _description(tag: str, entry: Entry, order: list[int]) -> Description:
    return Description(entry.shape, entry.dtype, layout_name(order), tag.removesuffix("-scalar"))


def describe(source: PathOrStream) -> Any:
    """Tells what a saved file holds, without reading the contents of its tensors.

    Args:
        source: A path or a binary stream, with a saved object or with only its descriptor. A stream that can seek is
            left where it was.

    Returns:
        The saved object, with a description in the place of each tensor or array. A description has the attributes
        ``shape``, ``dtype`` (a torch dtype), ``layout`` (such as ``"row-major"``) and ``kind`` (``"tensor"`` or
        ``"numpy"``). An instance of a registered class appears as ``{"kind": name, "parts": ...}``, or as text where it
        is the key of a dict.
    """
    with reading(source) as opened:
        start = opened.stream.tell() if getattr(opened.stream, "seekable", bool)() else None
        header = _read_header(opened)
        if start is not None:
            opened.stream.seek(start)
        return build(opened.name, header, _description, rebuild=False, need_kinds=False)


def _allocate(entry: Entry, order: list[int], device: torch.device, zeros: bool) -> torch.Tensor:
    shape = [entry.shape[axis] for axis in order]
    if device.type == "cpu" and entry.size >= headers.BLOCK_BYTES:
        # NumPy asks for huge pages, which makes the first touch several times cheaper.
        tensor = torch.from_numpy(np.zeros(entry.size, np.uint8)).view(entry.dtype).view(shape)
    elif zeros and entry.size:
        tensor = torch.zeros(entry.size, dtype=torch.uint8, device=device).view(entry.dtype).view(shape)
    else:
        tensor = torch.empty(shape, dtype=entry.dtype, device=device)
    return tensor.permute(np.argsort(order).tolist()) if order != sorted(order) else tensor


def _match(name: str, header: Header, out: Any) -> Flattened:
    """Flattens ``out``, and raises unless its tensors can be filled with those of the file ``name``."""
    flat = Flattened(out, writable=True)
    if flat.tensors.keys() != header.entries.keys():
        lacking, extra = (
            sorted(a.keys() - b.keys())[:5] for a, b in ((header.entries, flat.tensors), (flat.tensors, header.entries))
        )
        raise ValueError(f"out= does not match {name}: it lacks {lacking or 'nothing'} and adds {extra or 'nothing'}.")
    for key, entry in header.entries.items():
        tensor = flat.tensors[key]
        if (tuple(tensor.shape), tensor.dtype) != (entry.shape, entry.dtype):
            found = f"{tensor.dtype} of shape {tuple(tensor.shape)}"
            raise ValueError(f"out= has {found} for {key!r}, but {name} has {entry.dtype} of shape {entry.shape}.")
        if (
            any(step == 0 and side > 1 for step, side in zip(tensor.stride(), tensor.shape, strict=True))
            and tensor.numel()
        ):
            raise ValueError(f"out= has an expanded tensor for {key!r}, whose elements share memory.")
    return flat


def _fill(source: Input, header: Header, tensors: dict[str, torch.Tensor]) -> None:
    blocks = blocks_of({name: tensors[name] for name in header.entries})
    threads, base = (_threads(blocks), source.stream.tell()) if source.alone else (0, None)
    mover = Mover(tensors, threads)

    def work(block: Block) -> None:
        entry = header.entries[block.name]
        place = f"{block.name!r}, bytes {block.offset:,}..{block.offset + block.size - 1:,}"

        def fill(buffer: np.ndarray) -> None:
            source.fill(buffer, place, None if base is None else base + entry.start + block.offset)
            if entry.checksums is not None:
                check_block(source.name, place, buffer, entry.checksums[block.number])

        mover.put(block, fill)

    try:
        for _ in ordered_map(work, blocks, threads):
            pass
    finally:
        mover.finish()


def load(
    source: PathOrStream | None,
    *,
    device: cudas.Device = None,
    out: Any = None,
    descriptor: PathOrStream | None = None,
) -> Any:
    """Reads an object that ``save`` or the safetensors library wrote.

    A corrupt file raises ``DataError``. Past the last object of a stream, that error is also an ``EOFError``.

    Args:
        source: A path or a binary stream. A stream is left just after the object. With ``None`` and a ``descriptor``,
            the result has zeros for its tensors, which a later ``load(..., out=result)`` can fill.
        device: The device for the tensors. By default it is the CPU. NumPy arrays stay NumPy arrays.
        out: An object with the same structure as the saved one, whose tensors are filled in place. It cannot be
            combined with ``device``. Other names, shapes or dtypes are refused before anything is written, but damage
            to the file can leave ``out`` partly overwritten.
        descriptor: The path or stream that ``save`` was given as its ``descriptor``, if there was one.

    Returns:
        The saved object. With ``out``, it holds the tensors of ``out`` and the saved numbers and strings. A file of the
        safetensors library gives a dict of tensors.
    """
    if source is None and (descriptor is None or out is not None):
        raise ValueError("load(None) makes a skeleton, so it needs descriptor= and takes no out=.")
    if out is not None and device is not None:
        raise ValueError("Pass device= or out=, not both: the tensors of out= stay where they are.")
    target = cudas.resolve(device)
    with ExitStack() as stack:
        contents = None if source is None else stack.enter_context(reading(source))
        described = contents if descriptor is None else stack.enter_context(reading(descriptor))
        assert described is not None
        header, name = _read_header(described), described.name
        leaves: dict[str, tuple[str, list[int]]] = {}
        build(name, header, lambda tag, entry, order: leaves.setdefault(entry.name, (tag, order)), rebuild=False)
        if leaves.keys() != header.entries.keys():
            raise headers.corrupt(name, "its structure and its tensors differ")
        if contents is not None and (available := contents.remaining()) is not None:
            headers.check_contents(contents.name, header, available, contents.alone)
        originals: dict[str, Any] = {}
        if out is not None:
            matched = _match(name, header, out)
            tensors, originals = matched.tensors, matched.originals
        elif target.type == "cpu" and header.contents_size > resources.memory():
            problem = (
                f"holds {header.contents_size:,} bytes, more than this machine's memory. FrameDataset reads in parts."
            )
            raise data_error(name, None, problem)
        else:
            tensors = {
                key: _allocate(
                    header.entries[key], order, target if tag == "tensor" else torch.device("cpu"), contents is None
                )
                for key, (tag, order) in leaves.items()
            }
        if contents is not None:
            _fill(contents, header, tensors)

    def leaf(tag: str, entry: Entry, order: list[int]) -> Any:
        tensor = tensors[entry.name]
        if tag == "numpy-scalar":
            return tensor.numpy()[()]
        return originals[entry.name] if originals else tensor.numpy() if tag == "numpy" else tensor

    return build(name, header, leaf, rebuild=True)
