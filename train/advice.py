"""The profiler's remedies, in the words of this program's flags."""

from .settings import Settings


def remedies(settings: Settings) -> dict[str, str]:
    """Return the words for each name in the profiler's ``REMEDIES``. An empty or missing remedy is never advised."""
    words = {
        "loader": "--loader native",
        "workers": "more --workers",
        "blocks": "--shuffle blocks",
        "cache": "--cache host",
        "hdf5": "--format hdf5",
        "local copy": "--format tar, which keeps a copy on the local disk",
        "compression": "a copy from emnist-io convert --compression lz4",
        "smaller pictures": "a copy with smaller images, from emnist-io convert --resize",
        "cheaper steps": "less augmentation",
        "larger batch": "a larger --batch-size",
        "device cache": "--cache device",
        "precision": "--precision 16-mixed",
    }
    if settings.format == "hdf5":
        words["hdf5"] = ""
    if settings.format:
        words["local copy"] = ""
    return words
