"""The text of ``Loader.explain``."""

from typing import Any

from torch.utils.data import IterableDataset

from ..base import resources
from ..base.errors import printable
from ..datasets.adapters.queries import pipeline_of, why_no_pipeline
from ..datasets.pipeline import Pipeline
from ..table.cached import cached_rows
from ..table.column import Column
from ..table.field import role_of
from ..transforms.engine.step import Line
from .device.transfer import CudaTransfer
from .execution.runners import Recipe, Runner
from .prepared import Prepared


def _in_words(line: Line, where: str) -> str:
    if line.why:
        return f"  {line.name}: a sample at a time, {line.why}"
    return f"  {line.name}: whole batches, {line.where or where}{f', unless {line.unless}' if line.unless else ''}"


def _of_cache(column: Column) -> list[str]:
    if not (caches := set(column.caches())):
        return []
    count = sum(cache.count for cache in caches)
    megabytes = sum(cache.nbytes for cache in caches) / 2**20
    budget = f"The budget of all caches is {resources.cache_budget() >> 20:,} MB."
    return [f"  cached so far: {cached_rows(column):,} of {count:,} samples, in {megabytes:,.0f} MB. {budget}"]


def _of_pipeline(pipeline: Pipeline, decoders: Any, device: str | None) -> list[str]:
    placed = [(step, "on the host") for step in (pipeline.host_steps if device else pipeline.steps)]
    if device:
        placed += [(step, f"on {device}, after the upload") for step in pipeline.device_steps]
    lines = []
    columns = pipeline.table.columns
    views = [name for name in pipeline.fields if name not in columns and role_of(name) in columns]
    for name in (*columns, *views):
        if name in columns:
            lines.append(f"{name}: {pipeline.table.fields[name]}")
            method = decoders.get(name, columns[name].method)
            lines.append(f"  read {'' if '__getitem__' in method else 'on whole batches: '}{method}")
            lines += _of_cache(columns[name])
        else:
            lines.append(f"view {name.replace('/', ', ')}:")
        lines += [
            _in_words(line, where) for step, where in placed if name in step.names for line in step.describe(name)
        ]
    return lines


def _of_dataset(dataset: Any, recipe: Recipe, runner: Runner, device: str | None) -> list[str]:
    """Lines about a dataset's samples. ``device`` is set if steps can run after the upload."""
    if (pipeline := pipeline_of(dataset)) is None:
        return [f"Samples are read one at a time, because {why_no_pipeline(dataset)}."]
    if runner.pipeline and recipe.whole_batches(dataset):
        return _of_pipeline(runner.pipeline, runner.decoders, device)
    if not recipe.takes_rows:
        reason = "the sampler gives lists" if recipe.is_batched else "batch_size=None"
        return [f"The dataset is asked for one item at a time, because {reason}."]
    lines = _of_pipeline(pipeline, {}, None) if recipe.of_samples(dataset) else []
    return [*lines, "Python runs for each sample, because collate_fn is given the samples one by one."]


def _of_workers(prepared: Prepared) -> str:
    count = prepared.threads
    runner = prepared.runner
    if prepared.in_processes:
        return f"Work on the host runs in {count} worker process{'es' * (count > 1)}."
    threads = f"{count} thread{'s' * (count > 1)}"
    if not runner.waits_for_caller:
        return f"Work on the host runs on {threads}."
    advice = " Pass num_workers to run your code in that many processes." if prepared.options.workers.can_fork else ""
    if runner.ahead:
        return f"Your code, and all after it, runs on your own thread. The work before it runs on {threads}.{advice}"
    return f"Work on the host runs on your own thread.{advice}"


def explanation(prepared: Prepared, has_custom_sampler: bool, has_batch_transform: bool) -> str:
    options = prepared.options
    if isinstance(prepared.dataset, IterableDataset):
        lines = ["Samples are read one at a time by torch's DataLoader, because the dataset is an IterableDataset."]
    else:
        has_upload = isinstance(prepared.transfer, CudaTransfer)
        device = str(options.device) if has_upload else None
        lines = _of_dataset(prepared.dataset, options.recipe, prepared.runner, device)
    if has_custom_sampler and prepared.runner.pipeline and not prepared.lookahead:
        lines.append("Nothing is read ahead of a custom sampler, as in DataLoader. Pass num_workers to allow that.")
    if has_batch_transform:
        lines.append(f"batch_transform: whole batches, on {options.device}, on your own thread")
    return "\n".join(map(printable, [*lines, _of_workers(prepared)]))
