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
from ..transforms.engine.step import Line, Step
from .device.transfer import CudaTransfer
from .execution.runners import CollateOptions, Runner
from .prepared import Prepared


def _describe_transform(line: Line, default_where: str) -> str:
    if line.why:
        return f"  {line.name}: a sample at a time, {line.why}"
    text = f"  {line.name}: whole batches, {line.where or default_where}"
    if line.unless:
        text += f", unless {line.unless}"
    return text


def _describe_cache(column: Column) -> list[str]:
    caches = set(column.caches())
    if not caches:
        return []
    count = sum(cache.count for cache in caches)
    megabytes = sum(cache.nbytes for cache in caches) / 2**20
    budget = f"The budget of all caches is {resources.cache_budget() >> 20:,} MB."
    return [f"  cached so far: {cached_rows(column):,} of {count:,} samples, in {megabytes:,.0f} MB. {budget}"]


def _describe_read(method: str) -> str:
    if "__getitem__" in method:
        return f"  read {method}"
    return f"  read on whole batches: {method}"


def _placed_steps(pipeline: Pipeline, device: str | None) -> list[tuple[Step, str]]:
    """Return each step with the words for where it runs."""
    if not device:
        return [(step, "on the host") for step in pipeline.steps]
    on_host = [(step, "on the host") for step in pipeline.host_steps]
    on_device = [(step, f"on {device}, after the upload") for step in pipeline.device_steps]
    return on_host + on_device


def _describe_pipeline(pipeline: Pipeline, decoders: Any, device: str | None) -> list[str]:
    placed_steps = _placed_steps(pipeline, device)
    lines = []
    columns = pipeline.table.columns
    views = [name for name in pipeline.fields if name not in columns and role_of(name) in columns]
    for name in (*columns, *views):
        if name in columns:
            lines.append(f"{name}: {pipeline.table.fields[name]}")
            lines.append(_describe_read(decoders.get(name, columns[name].method)))
            lines += _describe_cache(columns[name])
        else:
            lines.append(f"view {name.replace('/', ', ')}:")
        for step, where in placed_steps:
            if name in step.names:
                lines += [_describe_transform(line, where) for line in step.describe(name)]
    return lines


def _describe_dataset(dataset: Any, collate_options: CollateOptions, runner: Runner, device: str | None) -> list[str]:
    """Return the lines about a dataset's samples. ``device`` is set if steps can run after the upload."""
    pipeline = pipeline_of(dataset)
    if pipeline is None:
        return [f"Samples are read one at a time, because {why_no_pipeline(dataset)}."]
    if runner.pipeline and collate_options.whole_batches(dataset):
        return _describe_pipeline(runner.pipeline, runner.decoders, device)
    if not collate_options.takes_rows:
        reason = "the sampler gives lists" if collate_options.is_batched else "batch_size=None"
        return [f"The dataset is asked for one item at a time, because {reason}."]
    lines = []
    if collate_options.of_samples(dataset):
        lines = _describe_pipeline(pipeline, {}, None)
    lines.append("Python runs for each sample, because collate_fn is given the samples one by one.")
    return lines


def _counted(count: int, singular: str, plural: str) -> str:
    if count > 1:
        return f"{count} {plural}"
    return f"{count} {singular}"


def _describe_workers(prepared: Prepared) -> str:
    runner = prepared.runner
    if prepared.in_processes:
        processes = _counted(prepared.threads, "worker process", "worker processes")
        return f"Work on the host runs in {processes}."
    threads = _counted(prepared.threads, "thread", "threads")
    if not runner.waits_for_caller:
        return f"Work on the host runs on {threads}."
    advice = ""
    if prepared.options.workers.can_fork:
        advice = " Pass num_workers to run your code in that many processes."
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
        lines = _describe_dataset(prepared.dataset, options.collate_options, prepared.runner, device)
    if has_custom_sampler and prepared.runner.pipeline and not prepared.lookahead:
        lines.append("Nothing is read ahead of a custom sampler, as in DataLoader. Pass num_workers to allow that.")
    if has_batch_transform:
        lines.append(f"batch_transform: whole batches, on {options.device}, on your own thread")
    lines.append(_describe_workers(prepared))
    return "\n".join(map(printable, lines))
