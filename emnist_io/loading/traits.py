"""Facts about a loader that could explain why it is slow. The profiler bases its advice on them."""

from dataclasses import dataclass
from typing import Any

from torch.utils.data import default_collate

from ..base import resources
from ..datasets.adapters.queries import why_no_pipeline
from ..table.cached import is_cached
from ..table.table import Table
from ..transforms.engine.step import Line, lines_of
from .execution.prefetch import LARGE_ROW
from .prepared import Prepared


@dataclass(frozen=True)
class Traits:
    """Plain facts about a loader and its dataset, so that the profiler need not look inside either."""

    why_by_sample: str = ""  # why the samples are read one at a time, if they are
    python_steps: tuple[str, ...] = ()  # the transforms that run per sample
    batch_steps: tuple[str, ...] = ()  # the batched transforms
    method: str = ""  # how the largest column is read
    stored_bytes: int = 0  # of a sample
    is_scattered: bool = False  # whether small samples are read in a global shuffle
    is_cached: bool = False
    is_costly: bool = False  # slower to read than plain rows are
    is_chunked: bool = False
    has_large_images: bool = False  # whether the images are encoded, and vary in size
    fits_memory: bool = False
    in_processes: bool = False
    has_idle_cores: bool = False
    delivers_to_gpu: bool = False


def _storage_traits(prepared: Prepared, table: Table, shuffle: bool | str) -> dict[str, Any]:
    """Return the fields of ``Traits`` that describe how the samples are stored."""
    lead = table.lead
    sizes_vary = table.encoded_images is not None and lead.dtype.hasobject
    return {
        "method": lead.method,
        "stored_bytes": lead.stored_bytes,
        "is_scattered": shuffle is True and lead.stored_bytes < LARGE_ROW,
        "is_cached": is_cached(prepared.table_in_use or table),
        "is_costly": lead.costly,
        "is_chunked": lead.chunk_starts() is not None,
        "has_large_images": sizes_vary,
        "fits_memory": not sizes_vary and lead.count * lead.row_bytes <= resources.cache_budget(),
    }


def traits_from(prepared: Prepared, shuffle: bool | str) -> Traits:
    options = prepared.options
    pipeline = prepared.pipeline
    lines: list[Line] = []
    why_by_sample = ""
    if pipeline is None:
        why_by_sample = why_no_pipeline(prepared.dataset)
    else:
        lines = [line for name in pipeline.table.columns for line in lines_of(pipeline.steps, name)]
        if options.collate_options.collate_fn is not default_collate:
            why_by_sample = "collate_fn is given them one by one"
    storage_traits: dict[str, Any] = {}
    if prepared.table is not None:
        storage_traits = _storage_traits(prepared, prepared.table, shuffle)
    return Traits(
        why_by_sample=why_by_sample,
        python_steps=tuple(dict.fromkeys(line.name.strip() for line in lines if line.why)),
        batch_steps=tuple(dict.fromkeys(line.name.strip() for line in lines if not line.why)),
        in_processes=prepared.in_processes,
        has_idle_cores=prepared.threads < resources.cores(),
        delivers_to_gpu=options.device.type == "cuda",
        **storage_traits,
    )
