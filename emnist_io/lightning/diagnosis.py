"""Find why training waits for data, and which remedies would work, from a profile and the loader's pipeline."""

from dataclasses import dataclass

from ..loading.traits import Traits

# If this share of the samples' bytes came from a disk or a server, that is what reading waited for.
_IO_BOUND_SHARE = 0.2

# Each remedy's name, and its words for a user of the library. train/advice.py words the same names as flags.
REMEDIES = {
    "loader": "emnist_io.Loader, which reads whole batches and times each stage",
    "workers": "a larger num_workers",
    "processes": "processes=True",
    "our steps": "a transform from emnist_io.transforms in its place",
    "our dataset": "open_dataset() around that dataset",
    "no collate_fn": "leaving out collate_fn",
    "dataset transform": "moving its work into the dataset's transform, and passing num_workers",
    "blocks": 'shuffle="blocks"',
    "cache": 'cache="host" for the dataset',
    "hdf5": "an uncompressed copy from emnist-io convert FILE copy.h5",
    "local copy": "a copy on the local disk, from emnist-io convert",
    "compression": "a smaller copy from emnist-io convert --compression lz4",
    "smaller pictures": "a copy with smaller images, from emnist-io convert --resize",
    "cheaper steps": "fewer transforms, or smaller images",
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


def _first_few(names: tuple[str, ...]) -> str:
    text = ", ".join(names[:4])
    if len(names) > 4:
        text += " and more"
    return text


def _python_remedies(traits: Traits) -> dict[str, bool]:
    return {"processes": not traits.in_processes, "workers": traits.has_idle_cores}


def _diagnose_per_sample(traits: Traits) -> Finding:
    remedy = "no collate_fn" if traits.why_by_sample.startswith("collate_fn") else "our dataset"
    cause = f"the samples are handled one at a time, because {traits.why_by_sample}"
    return cause, {remedy: True} | _python_remedies(traits)


def _diagnose_transforms(observed: Observed, traits: Traits) -> Finding:
    assert observed.stages
    if 2 * observed.batch_transform > observed.stages["transform"]:
        return "batch_transform is slow, and it runs on the training thread", {"dataset transform": True}
    if traits.python_steps:
        cause = f"{_first_few(traits.python_steps)} left the fast path, and runs in Python for each sample"
        return cause, {"our steps": True} | _python_remedies(traits)
    if traits.why_by_sample:
        return _diagnose_per_sample(traits)
    cause = f"the transforms take that long, though they are batched ({_first_few(traits.batch_steps)})"
    return cause, {"workers": traits.has_idle_cores, "cheaper steps": not traits.has_idle_cores}


def _diagnose_copying(observed: Observed, traits: Traits) -> Finding:
    if not observed.on_gpu:
        cause = "pinning each batch" if observed.pins else "Lightning's handling of each batch"
        return f"{cause} takes that long", {"no pinning": observed.pins, "larger batch": not observed.pins}
    if not traits.delivers_to_gpu:
        return "each step waits for Lightning to copy its batch to the GPU", {"device": True}
    return "the upload takes that long", {"device cache": traits.fits_memory, "larger batch": not traits.fits_memory}


def _diagnose_io(observed: Observed, traits: Traits) -> Finding | None:
    """Return the finding if reading waited for the network or a cold disk, and otherwise None."""
    if not traits.stored_bytes:
        return None
    threshold = max(1.0, _IO_BOUND_SHARE * observed.samples * traits.stored_bytes)
    in_pieces = ", in a small read for each sample" if traits.is_scattered else ""
    if observed.traffic["network"] >= threshold:
        remedies = {"blocks": traits.is_scattered, "local copy": not traits.is_scattered}
        return f"the samples come over the network{in_pieces}", remedies
    if observed.traffic["disk"] >= threshold:
        remedies = {"blocks": traits.is_scattered, "cache": traits.fits_memory, "hdf5": traits.is_costly}
        remedies["compression"] = not any(remedies.values())
        return f"the samples come from a cold disk{in_pieces}", remedies
    return None


def _diagnose_reading(traits: Traits) -> Finding:
    if traits.why_by_sample:
        return _diagnose_per_sample(traits)
    if traits.has_large_images and not traits.is_cached:
        return "the images are decoded", {"workers": traits.has_idle_cores, "smaller pictures": True}
    if traits.is_cached:
        decodes = traits.is_costly or traits.has_large_images
        cause = "the first epoch fills the cache" if decodes else "the samples are copied from memory"
        return cause, {"workers": traits.has_idle_cores}
    remedies = {
        "cache": traits.fits_memory,
        "blocks": traits.is_scattered and traits.is_chunked and not traits.fits_memory,
        "hdf5": traits.is_costly,
        "workers": traits.has_idle_cores,
    }
    return f"each epoch reads the files again ({traits.method})", remedies


def _finding(observed: Observed, traits: Traits | None, is_input_bound: bool) -> Finding:
    if not is_input_bound:
        return "", {"precision": observed.on_gpu and not observed.is_mixed_precision}
    if traits is None or not observed.stages:
        return "", {"loader": observed.is_map_style, "workers": not observed.is_map_style}
    slowest_stage = max(observed.stages, key=observed.stages.__getitem__)
    if slowest_stage == "transform":
        return _diagnose_transforms(observed, traits)
    if slowest_stage == "copy":
        return _diagnose_copying(observed, traits)
    if slowest_stage == "read":
        return _diagnose_io(observed, traits) or _diagnose_reading(traits)
    return _diagnose_reading(traits)


def diagnose(observed: Observed, traits: Traits | None, is_input_bound: bool) -> tuple[str, list[str]]:
    """Return the cause, and the remedies' names, the best first. ``traits`` is None for a loader other than ours."""
    cause, remedies = _finding(observed, traits, is_input_bound)
    return cause, [name for name, works in remedies.items() if works]
