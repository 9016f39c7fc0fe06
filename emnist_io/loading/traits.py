"""What a loader's pipeline says about why it might be slow. The profiler's advice rests on this."""

from dataclasses import dataclass
from typing import Any

from torch.utils.data import default_collate

from ..base import resources
from ..datasets.adapters.queries import why_no_pipeline
from ..table.cached import is_cached
from ..transforms.engine.step import Line, lines_of
from .execution.prefetch import LARGE_ROW
from .prepared import Prepared


@dataclass(frozen=True)
class Traits:
    """Plain facts about a loader and its dataset, so that the profiler need not look inside either."""

    why_by_sample: str = ""  # why the samples are read one at a time, if they are
    python_steps: tuple[str, ...] = ()  # the steps that run a sample at a time
    batch_steps: tuple[str, ...] = ()
    method: str = ""  # how the largest column is read
    stored_bytes: int = 0  # of a sample
    is_scattered: bool = False  # whether small samples are read in a global shuffle
    is_cached: bool = False
    is_costly: bool = False  # slower to read than plain rows are
    is_chunked: bool = False
    has_pictures: bool = False  # whether the images are pictures of several sizes
    fits_memory: bool = False
    in_processes: bool = False
    has_idle_cores: bool = False
    delivers_to_gpu: bool = False


def traits_from(prepared: Prepared, shuffle: bool | str) -> Traits:
    options = prepared.options
    table = prepared.table
    lines: list[Line] = []
    if (pipeline := prepared.pipeline) is None:
        why_by_sample = why_no_pipeline(prepared.dataset)
    else:
        lines = [line for name in pipeline.table.columns for line in lines_of(pipeline.steps, name)]
        why_by_sample = "" if options.recipe.collate_fn is default_collate else "collate_fn is given them one by one"
    found: dict[str, Any] = {}
    if table is not None:
        lead, has_pictures = table.lead, table.encoded_images is not None and table.lead.dtype.hasobject
        found = {
            "method": lead.method,
            "stored_bytes": lead.stored_bytes,
            "is_scattered": shuffle is True and lead.stored_bytes < LARGE_ROW,
            "is_cached": is_cached(prepared.table_in_use or table),
            "is_costly": lead.costly,
            "is_chunked": lead.chunk_starts() is not None,
            "has_pictures": has_pictures,
            "fits_memory": not has_pictures and lead.count * lead.row_bytes <= resources.cache_budget(),
        }
    return Traits(
        why_by_sample,
        tuple(dict.fromkeys(line.name.strip() for line in lines if line.why)),
        tuple(dict.fromkeys(line.name.strip() for line in lines if not line.why)),
        in_processes=prepared.in_processes,
        has_idle_cores=prepared.threads < resources.cores(),
        delivers_to_gpu=options.device.type == "cuda",
        **found,
    )
