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
from .streams import Input, PathOrStream, flush, path_of, reading, write_all, writing
from .structure import Description, Flattened, build, layout_name
from .tensor_blocks import Block, Mover, blocks_of

_MAX_THREADS = 4  # which keeps the blocks in memory under 64 MB

_Leaves = dict[str, tuple[str, list[int]]]  # for each tensor's name, its tag and the order of its axes


def _threads(blocks: list[Block]) -> int:
    if any(block.tensor.device.type not in ("cpu", "cuda") for block in blocks):
        return 0  # MPS, for one, allows no copies from other threads.
    if not any(block.number for block in blocks):
        return 0  # No tensor is larger than one block.
    return min(resources.cores(), _MAX_THREADS)


def _checksums(blocks: list[Block], mover: Mover, threads: int) -> dict[str, list[int]]:
    """Return the checksums of each tensor's blocks, by the tensor's name."""
    checksums = defaultdict(list)
    computed = ordered_map(lambda block: crc32(mover.get(block)), blocks, threads)
    for block, checksum in zip(blocks, computed, strict=True):
        checksums[block.name].append(checksum)
    return checksums


def _entries(tensors: dict[str, torch.Tensor], checksums: dict[str, list[int]]) -> list[Entry]:
    """Return the header's entries for tensors that are written end to end."""
    entries = []
    start = 0
    for name, tensor in tensors.items():
        entries.append(Entry(name, tensor.dtype, tuple(tensor.shape), start, tuple(checksums.get(name, ()))))
        start += tensor.nbytes
    return entries


def save(obj: Any, target: PathOrStream, *, descriptor: PathOrStream | None = None) -> None:
    """Write tensors, and the containers that hold them, in the safetensors layout and with checksums.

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
    mover = Mover(tensors, threads)
    # The header comes first and holds the checksums, and a pipe cannot go back. So the tensors are read twice.
    checksums = _checksums(blocks, mover, threads)
    header = headers.encode(_entries(tensors, checksums), [flat.structure])

    def verified_bytes(block: Block) -> np.ndarray:
        data = mover.get(block, copy=True)  # What is checked must be what is written.
        if crc32(data) != checksums[block.name][block.number]:
            problem = "changed while it was being saved, so no file was replaced"
            raise RuntimeError(
                f"The tensor {block.name!r} {problem}. Save a clone, or pause the code that writes to it."
            )
        return data

    with ExitStack() as stack:
        if descriptor is None:
            contents = stack.enter_context(writing(target))
            write_all(contents, header)
        else:
            header_stream = stack.enter_context(writing(descriptor))
            contents = stack.enter_context(writing(target))
            write_all(header_stream, header)
            flush(header_stream)  # so that a full disk shows before anything is replaced
        for data in stack.enter_context(closing(ordered_map(verified_bytes, blocks, threads))):
            write_all(contents, data)


def _read_header(source: Input) -> Header:
    size = headers.length(source.name, source.read(8, "byte 0", first=True))
    return headers.decode(source.name, source.read(size, "header"))


def _description(tag: str, entry: Entry, order: list[int]) -> Description:
    return Description(entry.shape, entry.dtype, layout_name(order), tag.removesuffix("-scalar"))


def describe(source: PathOrStream) -> Any:
    """Tell what a saved file holds, without reading the contents of its tensors.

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
        start = None
        if hasattr(opened.stream, "seekable") and opened.stream.seekable():
            start = opened.stream.tell()
        header = _read_header(opened)
        if start is not None:
            opened.stream.seek(start)
        return build(opened.name, header, _description, rebuild=False, need_kinds=False)


def _allocate(entry: Entry, order: list[int], device: torch.device, zeros: bool) -> torch.Tensor:
    """Return a tensor for ``entry`` whose axes lie in memory in ``order``, the slowest first."""
    shape = [entry.shape[axis] for axis in order]
    if device.type == "cpu" and entry.size >= headers.BLOCK_BYTES:
        # NumPy asks for huge pages, which makes the first touch several times cheaper.
        tensor = torch.from_numpy(np.zeros(entry.size, np.uint8)).view(entry.dtype).view(shape)
    elif zeros and entry.size:
        tensor = torch.zeros(entry.size, dtype=torch.uint8, device=device).view(entry.dtype).view(shape)
    else:
        tensor = torch.empty(shape, dtype=entry.dtype, device=device)
    if order == sorted(order):
        return tensor
    return tensor.permute(np.argsort(order).tolist())


def _allocate_all(
    name: str, header: Header, leaves: _Leaves, device: torch.device, zeros: bool
) -> dict[str, torch.Tensor]:
    """Return a new tensor for each one in the file ``name``. Those that stand for NumPy values are on the CPU."""
    if device.type == "cpu" and header.contents_size > resources.memory():
        problem = f"holds {header.contents_size:,} bytes, more than this machine's memory. FrameDataset reads in parts."
        raise data_error(name, None, problem)
    tensors = {}
    for key, (tag, order) in leaves.items():
        leaf_device = device if tag == "tensor" else torch.device("cpu")
        tensors[key] = _allocate(header.entries[key], order, leaf_device, zeros)
    return tensors


def _checked_leaves(name: str, header: Header) -> _Leaves:
    """Validate the structure in the header of the file ``name``, and return its leaves."""
    leaves: _Leaves = {}
    build(name, header, lambda tag, entry, order: leaves.setdefault(entry.name, (tag, order)), rebuild=False)
    if leaves.keys() != header.entries.keys():
        raise headers.corrupt(name, "its structure and its tensors differ")
    return leaves


def _match(name: str, header: Header, out: Any) -> Flattened:
    """Flatten ``out``, and raise unless its tensors can be filled with those of the file ``name``."""
    flat = Flattened(out, writable=True)
    if flat.tensors.keys() != header.entries.keys():
        lacking = sorted(header.entries.keys() - flat.tensors.keys())[:5]
        extra = sorted(flat.tensors.keys() - header.entries.keys())[:5]
        raise ValueError(f"out= does not match {name}: it lacks {lacking or 'nothing'} and adds {extra or 'nothing'}.")
    for key, entry in header.entries.items():
        tensor = flat.tensors[key]
        if (tuple(tensor.shape), tensor.dtype) != (entry.shape, entry.dtype):
            actual = f"{tensor.dtype} of shape {tuple(tensor.shape)}"
            raise ValueError(f"out= has {actual} for {key!r}, but {name} has {entry.dtype} of shape {entry.shape}.")
        is_expanded = any(stride == 0 and side > 1 for stride, side in zip(tensor.stride(), tensor.shape, strict=True))
        if is_expanded and tensor.numel():
            raise ValueError(f"out= has an expanded tensor for {key!r}, whose elements share memory.")
    return flat


def _fill(source: Input, header: Header, tensors: dict[str, torch.Tensor]) -> None:
    """Read the contents of ``source`` into ``tensors``, and verify their checksums."""
    blocks = blocks_of({name: tensors[name] for name in header.entries})
    threads = 0
    contents_start = None
    if source.is_regular_file:
        threads = _threads(blocks)
        contents_start = source.stream.tell()
    mover = Mover(tensors, threads)

    def read_block(block: Block) -> None:
        entry = header.entries[block.name]
        place = f"{block.name!r}, bytes {block.offset:,}..{block.offset + block.size - 1:,}"
        offset = None
        if contents_start is not None:
            offset = contents_start + entry.start + block.offset

        def fill(buffer: np.ndarray) -> None:
            source.fill(buffer, place, offset)
            if entry.checksums is not None:
                check_block(source.name, place, buffer, entry.checksums[block.number])

        mover.put(block, fill)

    try:
        for _ in ordered_map(read_block, blocks, threads):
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
    """Read an object that ``save`` or the safetensors library wrote.

    A corrupt file raises ``DataError``. Past the last object of a stream, that error is also an ``EOFError``.

    Args:
        source: A path or a binary stream. A stream is left just after the object. With ``None`` and a ``descriptor``,
            the result has zeros for its tensors, which a later ``load(..., out=result)`` can fill.
        device: The device for the tensors. By default it is the CPU. NumPy arrays stay NumPy arrays.
        out: An object with the same structure as the saved one, whose tensors are filled in place. It cannot be
            combined with ``device``. Other names, shapes or dtypes are refused before anything is written, but a
            corrupt file can leave ``out`` partly overwritten.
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
        contents = None
        if source is not None:
            contents = stack.enter_context(reading(source))
        header_source = contents
        if descriptor is not None:
            header_source = stack.enter_context(reading(descriptor))
        assert header_source is not None
        name = header_source.name
        header = _read_header(header_source)
        leaves = _checked_leaves(name, header)
        if contents is not None:
            available = contents.remaining()
            if available is not None:
                headers.check_contents(contents.name, header, available, contents.is_regular_file)

        if out is None:
            tensors = _allocate_all(name, header, leaves, target, zeros=contents is None)
            originals = {}
        else:
            matched = _match(name, header, out)
            tensors = matched.tensors
            originals = matched.originals
        if contents is not None:
            _fill(contents, header, tensors)

    def leaf(tag: str, entry: Entry, order: list[int]) -> Any:
        tensor = tensors[entry.name]
        if tag == "numpy-scalar":
            return tensor.numpy()[()]
        if originals:
            return originals[entry.name]
        if tag == "numpy":
            return tensor.numpy()
        return tensor

    return build(name, header, leaf, rebuild=True)
