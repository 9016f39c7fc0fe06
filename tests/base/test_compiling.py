"""A cache of compiled code that is damaged or cannot be written only costs compiling again."""

import errno
import runpy
from pathlib import Path

import numba.core.caching
import pytest

import made


def doubled():
    """A new kernel for the same source, as in a new process. Gives its result, and whether it came from the cache."""
    if not Path("loop.py").exists():
        Path("loop.py").write_text("from emnist_io.base.compiling import kernel\n@kernel\ndef double(x): return 2 * x")
    double = runpy.run_path(str(Path("loop.py").resolve()), run_name="made")["double"]
    return double(21), bool(double.stats.cache_hits)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "spoil", [lambda data: b"", lambda data: bytes(len(data)), lambda data: data[: len(data) // 2], None]
)
def test_a_damaged_cache_is_compiled_again_and_mended(suffix, spoil):
    assert [doubled(), doubled()] == [(42, False), (42, True)]
    (path,) = Path().glob(f"__pycache__/*.{suffix}")
    path.write_bytes(spoil(path.read_bytes())) if spoil else made.flip(path, 600 if suffix == "nbc" else 0)
    assert [doubled(), doubled()] == [(42, False), (42, True)]


def test_a_full_disk_does_not_stop_a_kernel(monkeypatch):
    def full(self, path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "_open_for_write", full)
    assert [doubled(), doubled()] == [(42, False), (42, False)]
