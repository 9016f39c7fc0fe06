"""A cache of compiled code that is corrupt or cannot be written only costs compiling again."""

import errno
import runpy
from pathlib import Path

import numba.core.caching
import pytest

import made
from emnist_io.base import compiling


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


def test_a_full_disk_does_not_stop_a_kernel_and_is_reported_once(monkeypatch, caplog):
    def full(self, path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "_open_for_write", full)
    compiling._say_nothing_is_stored.cache_clear()
    assert [doubled(), doubled()] == [(42, False), (42, False)]
    assert caplog.text.count("NUMBA_CACHE_DIR") == 1


def test_with_no_folder_for_compiled_code_the_import_says_so_once():
    code = "import numba.core.caching as c; c.CacheImpl._locator_classes = []; from emnist_io import Loader"
    assert made.python("-c", code).stderr.count("NUMBA_CACHE_DIR") == 1
