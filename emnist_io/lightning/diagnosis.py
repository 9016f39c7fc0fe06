"""From a profile and the loader's pipeline to the cause of the wait, and to the remedies that would work here."""

from dataclasses import dataclass

from ..loading.traits import Traits

_MUCH = 0.2  # If this share of the samples' bytes came from a disk or a server, that is what reading waited for.

# Each remedy's name, and its words for a user of the library. train/advice.py words the same names as flags.
REMEDIES = {
    "loader": "emnist_io.Loader, which reads whole batches and times each stage",
    "workers": "a larger num_workers",
    "processes": "processes=True",
    "our steps": "a step of emnist_io.transforms in its place",
    "our dataset": "open_dataset() around that dataset",
    "no collate_fn": "leaving out collate_fn",
    "dataset transform": "moving its work into the dataset's transform, and passing num_workers",
    "blocks": 'shuffle="blocks"',
    "cache": 'cache="host" for the dataset',
    "hdf5": "an uncompressed copy from emnist-io convert FILE copy.h5",
    "local copy": "a copy on the local disk, from emnist-io convert",
    "compression": "a smaller copy from emnist-io convert --compression lz4",
    "smaller images": "a copy with smaller images, from emnist-io convert --resize",
    "cheaper steps": "fewer steps, or smaller images",
    "larger batch": "a larger batch",
    "device": 'Loader(device="cuda"), which copies ahead of the step',
    "device cache": 'cache="device" for the dataset',
    "no pinning": "leaving out pin_memory, as the model is not on a GPU",
    "precision": 'Trainer(precision="16-mixed")',
}

Finding = tuple[str, dict[str, bool]]  # the cause in words, and whether each remedy would work here


@dataclass(frozen=True)
class Observed:
    """What the profiler measured in one training run, and how that run was set up."""

    stages: dict[str, float] | None  # the share of the whole time spent waiting for each stage, if the loader is ours
    batch_transform: float  # the share of the whole time spent in batch_transform, which is part of "transform"
    samples: int
    traffic: dict[str, int]  # bytes from the "disk" and from the "network"
    on_gpu: bool
    is_mixed_precision: bool
    pins: bool  # whether the loader pins its batches, and Lightning's own copy is less than half of the wait
    is_map_style: bool  # whether Loader could take the place of another loader


def _named(steps: tuple[str, ...]) -> str:
    return ", ".join(steps[:4]) + " and more" * (len(steps) > 4)


def _of_python(traits: Traits) -> dict[str, bool]:
    return {"processes": not traits.in_processes, "workers": traits.has_idle_cores}


def _of_reading_by_sample(traits: Traits) -> Finding:
    remedy = "no collate_fn" if traits.why_by_sample.startswith("collate_fn") else "our dataset"
    return f"the samples are handled one at a time, because {traits.why_by_sample}", {remedy: True} | _of_python(traits)


def _of_transforms(seen: Observed, traits: Traits) -> Finding:
    assert seen.stages
    if 2 * seen.batch_transform > seen.stages["transform"]:
        return "batch_transform is slow, and it runs on the training thread", {"dataset transform": True}
    if traits.python_steps:
        cause = f"{_named(traits.python_steps)} left the fast path, and runs in Python for each sample"
        return cause, {"our steps": True} | _of_python(traits)
    if traits.why_by_sample:
        return _of_reading_by_sample(traits)
    cause = f"the steps take that long, though they run on whole batches ({_named(traits.batch_steps)})"
    return cause, {"workers": traits.has_idle_cores, "cheaper steps": not traits.has_idle_cores}


def _of_copying(seen: Observed, traits: Traits) -> Finding:
    if not seen.on_gpu:
        cause = "pinning each batch" if seen.pins else "Lightning's handling of each batch"
        return f"{cause} takes that long", {"no pinning": seen.pins, "larger batch": not seen.pins}
    if not traits.delivers_to_gpu:
        return "each step waits for Lightning to copy its batch to the GPU", {"device": True}
    return "the upload takes that long", {"device cache": traits.fits_memory, "larger batch": not traits.fits_memory}


def _of_reading(seen: Observed, traits: Traits, stage: str) -> Finding:
    much = max(1.0, _MUCH * seen.samples * traits.stored_bytes) if traits.stored_bytes else float("inf")
    in_pieces = ", in a small read for each sample" * traits.is_scattered
    if stage == "read" and seen.traffic["network"] >= much:
        remedies = {"blocks": traits.is_scattered, "local copy": not traits.is_scattered}
        return f"the samples come over the network{in_pieces}", remedies
    if stage == "read" and seen.traffic["disk"] >= much:
        remedies = {"blocks": traits.is_scattered, "cache": traits.fits_memory, "hdf5": traits.is_costly}
        return f"the samples come from a cold disk{in_pieces}", remedies | {"compression": not any(remedies.values())}
    if traits.why_by_sample:
        return _of_reading_by_sample(traits)
    if traits.has_pictures and not traits.is_cached:
        return "the images are decoded", {"workers": traits.has_idle_cores, "smaller images": True}
    if traits.is_cached:
        decodes = traits.is_costly or traits.has_pictures
        cause = "the first epoch fills the cache" if decodes else "the samples are copied from memory"
        return cause, {"workers": traits.has_idle_cores}
    return f"each epoch reads the files again ({traits.method})", {
        "cache": traits.fits_memory,
        "blocks": traits.is_scattered and traits.is_chunked and not traits.fits_memory,
        "hdf5": traits.is_costly,
        "workers": traits.has_idle_cores,
    }


def diagnose(seen: Observed, traits: Traits | None, is_input_bound: bool) -> tuple[str, list[str]]:
    """The cause, and the names of the remedies, the best first. ``traits`` is None for a loader other than ours."""
    if not is_input_bound:
        cause, remedies = "", {"precision": seen.on_gpu and not seen.is_mixed_precision}
    elif traits is None or not seen.stages:
        cause, remedies = "", {"loader": seen.is_map_style, "workers": not seen.is_map_style}
    elif (stage := max(seen.stages, key=seen.stages.__getitem__)) in ("transform", "copy"):
        cause, remedies = (_of_transforms if stage == "transform" else _of_copying)(seen, traits)
    else:
        cause, remedies = _of_reading(seen, traits, stage)
    return cause, [name for name, works in remedies.items() if works]
