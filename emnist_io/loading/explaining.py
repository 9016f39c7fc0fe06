"""The text of ``Loader.explain``."""

from typing import Any

from torch.utils.data import default_collate

from ..datasets.planning import plan_for, why_no_plan
from ..plans.plan import Plan
from .executor import Runner


def _of_plan(plan: Plan, device: str | None, runner: Runner | None) -> list[str]:
    lines = []
    decoders, handed_over = (runner.decoders, runner.handed_over) if runner else ({}, {})
    for name, column in plan.table.columns.items():
        lines += [f"{name}: {plan.table.fields[name]}", f"  read on whole batches: {decoders.get(name, column.method)}"]
        on_host, (handed, elsewhere) = plan.steps_on_host(name), handed_over.get(name, (0, ""))
        for number, step in enumerate(plan.steps[name]):
            where = f"on {device}, after the upload" if device and number >= on_host else "on the host"
            for what, why in step.describe():
                place, handed = elsewhere if handed > 0 else where, handed - 1
                lines.append(f"  {what}: a sample at a time, {why}" if why else f"  {what}: whole batches, {place}")
    return lines


def of_dataset(dataset: Any, collate_fn: Any, batched: bool, device: str | None, runner: Runner) -> list[str]:
    """Lines about a dataset's samples. ``device`` is set if steps can run after the upload."""
    if (plan := plan_for(dataset)) is None:
        return [f"Samples are read one at a time, because {why_no_plan(dataset)}."]
    if batched and collate_fn is default_collate:
        return _of_plan(plan, device, runner)
    reason = "collate_fn is given the samples one by one" if batched else "batch_size=None reads one item at a time"
    return [*_of_plan(plan, None, None), f"Python runs for each sample, because {reason}."]


def of_workers(count: int, processes: bool, runs_python: bool) -> str:
    if not count:
        return "Work on the host runs on your own thread."
    if processes:
        return f"Work on the host runs in {count} worker process{'es' * (count > 1)}."
    threads = f"Work on the host runs on {count} thread{'s' * (count > 1)}"
    if not runs_python:
        return f"{threads}."
    return f"{threads}, or on your own where that measures faster. For Python code, processes=True uses more cores."
