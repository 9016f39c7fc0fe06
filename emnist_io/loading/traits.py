"""What a loader's plan says about why it might be slow. The profiler's advice rests on this."""

from dataclasses import dataclass
from typing import Any

from torch.utils.data import default_collate

from ..base import resources
from ..datasets.planning import plan_for, why_no_plan
from ..table.cached import is_cached
from ..table.table import Table
from .ahead import LARGE_ROW


@dataclass(frozen=True)
class Traits:
    """Plain facts about a loader and its dataset, so that the profiler need not look inside either."""

    no_plan: str = ""  # why the samples are read one at a time, if they are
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


def traits_from(loader: Any, table: Table | None, in_processes: bool) -> Traits:
    plan, steps, no_plan = plan_for(loader.dataset), list[tuple[str, str]](), ""
    if plan is None:
        no_plan = why_no_plan(loader.dataset).partition("; ")[0]
    else:
        steps = [line for each in plan.steps.values() for step in each for line in step.describe()]
        no_plan = "collate_fn is given them one by one" * (loader.collate_fn is not default_collate)
    found: dict[str, Any] = {}
    if table is not None:
        lead, has_pictures = table.lead, table.pictures is not None and table.lead.dtype.hasobject
        found = {
            "method": lead.method,
            "stored_bytes": lead.stored_bytes,
            "is_scattered": loader.shuffle is True and lead.stored_bytes < LARGE_ROW,
            "is_cached": is_cached(table),
            "is_costly": lead.costly,
            "is_chunked": lead.chunk_starts() is not None,
            "has_pictures": has_pictures,
            "fits_memory": not has_pictures and lead.count * lead.row_bytes <= resources.cache_budget(),
        }
    return Traits(
        no_plan,
        tuple(what.strip() for what, why in steps if why),
        tuple(what.strip() for what, why in steps if not why),
        in_processes=in_processes,
        has_idle_cores=loader.num_workers < resources.cores(),
        delivers_to_gpu=str(loader.device).startswith("cuda") or isinstance(loader.device, int),
        **found,
    )
