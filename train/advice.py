"""The profiler's remedies, in the words of this program's flags."""

from .settings import Settings


def remedies(settings: Settings) -> dict[str, str]:
    """The words for each name in the profiler's ``REMEDIES``. A remedy that is empty or missing is never advised."""
    return {
        "loader": "--loader native",
        "workers": "more --workers",
        "blocks": "--shuffle blocks",
        "cache": "--cache host",
        "hdf5": "--format hdf5" * (settings.format != "hdf5"),
        "local copy": "--format tar, which keeps a copy on the local disk" * (not settings.format),
        "compression": "a copy from emnist-io convert --compression lz4",
        "smaller pictures": "a copy with smaller pictures, from emnist-io convert --resize",
        "cheaper steps": "less augmentation",
        "larger batch": "a larger --batch-size",
        "device cache": "--cache device",
        "precision": "--precision 16-mixed",
    }
