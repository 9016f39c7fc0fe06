"""Servers that fail, objects that change, and a disk cache that is small, full, corrupt or shared."""

import collections
import contextlib
import errno
import itertools
import logging
import os
import threading
import traceback
from pathlib import Path

import numpy as np
import pytest

import made
from emnist_io import DataError, DataWarning, FrameDataset, Loader, convert, describe, load, open_dataset, save
from emnist_io.cli import main as emnist_io
from emnist_io.storage.urls import clients, retry
from serving import SECRET, replace_with

ROWS = np.random.default_rng(0).integers(0, 256, (300, 20_000), np.uint8)  # two segments of the cache


def served(server, rows=ROWS, name="a.npy"):
    if not os.path.exists(name):
        np.save(name, rows), server.publish()
    return FrameDataset(f"{server.root}/{name}", storage_options=server.options)


def epoch(data, **options):
    return np.concatenate(list(Loader(data, 50, **options)))


def first_tries(count, fault):
    """Each different request meets the fault ``count`` times."""
    seen = collections.Counter()

    def decide(request):
        seen[key := (request.command, request.path, request.headers["Range"])] += 1
        return fault if seen[key] <= count else None

    return decide


def cached_bytes(folder):
    return sum(path.stat().st_size for path in folder.iterdir() if path.name != "ledger")


@pytest.mark.parametrize("fault", ["reset", "short", "stall", 429, 500, 503])
def test_faults_that_pass_are_retried_and_those_that_stay_raise(server, monkeypatch, fault):
    if fault == "stall":
        monkeypatch.setattr(clients.base, "TIMEOUT", 0.3), monkeypatch.setattr(clients, "_made", [])
    server.fault = first_tries(1 if fault == "stall" else 2, fault)
    data = served(server)
    assert np.array_equal(data[:100], ROWS[:100])
    server.fault = lambda request: fault
    monkeypatch.setattr(retry, "TRIES", 2)
    with pytest.raises(DataError, match="a.npy: could not be fetched in 2 tries"):
        epoch(data)
    server.fault = lambda request: None
    monkeypatch.setattr(retry, "TRIES", 6)
    assert np.array_equal(epoch(data), ROWS)


def test_the_timeout_that_s3_reports_as_400_is_retried(s3):
    data = served(s3)
    s3.fault, s3.fault_body = first_tries(1, 400), b"<Error><Code>RequestTimeout</Code><Message>idle</Message></Error>"
    assert np.array_equal(data[100], ROWS[100])


def test_the_pauses_grow_and_heed_the_server(web, monkeypatch):
    pauses, sleep = [], retry.asyncio.sleep
    monkeypatch.setattr(retry.asyncio, "sleep", lambda seconds: pauses.append(seconds) or sleep(0))
    web.fault = lambda request: 503
    with pytest.raises(DataError, match="in 6 tries .HTTP status 503"):
        served(web)
    assert len(pauses) == 5 and pauses[4] > 4 * pauses[0] > 0
    for asked, heeded in (("7", 7), ("3600", 30)):
        web.fault, web.fault_headers, pauses[:] = lambda request: 429, {"Retry-After": asked}, []
        with pytest.raises(DataError, match="HTTP status 429"):
            served(web)
        assert pauses == [heeded] * 5


def test_404_and_403_are_not_retried_and_are_told_apart(server):
    with pytest.raises(FileNotFoundError, match="none.h5"):
        open_dataset(f"{server.root}/none.h5", storage_options=server.options)
    data, server.fault = served(server), lambda request: 403
    with pytest.raises(PermissionError, match="Access is denied.*a.npy"):
        served(server)
    for status, words in ((403, "Access is denied"), (404, "was removed")):
        server.fault, before = lambda request, status=status: status, len(server.requests)
        with pytest.raises(DataError, match=f"a.npy.*{words}"):
            data[200]
        assert len(server.requests) == before + 1


def test_a_failure_while_opening_is_never_taken_for_a_missing_file(web):
    images, labels = made.glyphs(9)
    made.folder({f"{n}.png": made.png(image) for n, image in enumerate(images)} | {"labels.csv": b"file,label\n"})
    web.fault = lambda request: 500 if request.path.endswith("labels.csv") else None
    with pytest.raises(DataError, match="labels.csv: could not be fetched"):
        open_dataset(f"{web.root}/data")


def test_old_and_new_bytes_never_mix(server):
    data = served(server)
    assert np.array_equal(data[:100], ROWS[:100])
    np.save("b.npy", ROWS[::-1]), replace_with("a.npy", "b.npy"), server.publish()
    assert np.array_equal(data[:100], ROWS[:100])
    with pytest.raises(DataError, match="a.npy: the object was changed after it was opened"):
        epoch(data)
    assert np.array_equal(epoch(served(server)), ROWS[::-1])


def test_a_server_with_no_versions_is_warned_of(web):
    web.fault = lambda request: "undated"
    with pytest.warns(DataWarning, match="neither an ETag nor a date"):
        assert np.array_equal(epoch(served(web)), ROWS)


def test_a_server_that_ignores_range_is_read_whole_if_the_cache_can_hold_that(web, monkeypatch):
    web.fault = lambda request: "whole"
    assert np.array_equal(epoch(served(web)), ROWS)
    assert sum(line.startswith("GET") for line in web.requests) == 2
    monkeypatch.setenv("EMNIST_IO_DISK_CACHE_MB", "5")
    with pytest.raises(DataError, match="ignores Range.*EMNIST_IO_DISK_CACHE_MB"):
        served(web, name="b.npy")


@pytest.mark.parametrize("fault", [403, 404, 500, "reset", "short"])
@pytest.mark.parametrize("when", ["opening", "reading"])
def test_no_secret_is_shown_or_saved(web, own_cache, caplog, capsys, fault, when):
    caplog.set_level(logging.DEBUG)
    np.save("a.npy", ROWS)
    url = f"{web.root.replace('://', f'://me:{SECRET}@')}/a.npy?X-Amz-Signature={SECRET}"
    web.fault = lambda request: None if SECRET in request.path and request.headers["Authorization"] else 403
    loader = Loader(data := FrameDataset(url, fields=("image", "__key__")), 10, "blocks")
    shown = [repr(data), data[0][1], loader.explain(), loader.state_dict(), os.listdir(own_cache)]
    web.fault = lambda request: fault
    with pytest.raises((DataError, OSError)) as caught:
        FrameDataset(url.replace("a.npy", "a.npy" + "x" * (fault == "short"))) if when == "opening" else list(loader)
    error, errors = caught.value, []
    while error:
        errors, error = [*errors, repr(error), str(error)], error.__context__
    assert SECRET not in repr(
        [shown, errors, traceback.format_exception(caught.value), caplog.text, capsys.readouterr()]
    )


def test_a_new_signature_finds_the_cache_but_another_query_does_not(web):
    np.save("a.npy", ROWS)
    for query, fetches in (("id=1&sig=a", True), ("id=1&sig=b", False), ("id=2&sig=b", True)):
        web.sizes.clear()
        epoch(FrameDataset(f"{web.root}/a.npy?{query}"))
        assert bool(web.sizes) == fetches
    web.requests.clear()
    assert len(FrameDataset([f"{web.root}/a.npy?id=3", f"{web.root}/a.npy?id=4"])) == 600
    assert {line[-4:] for line in web.requests} == {"id=3", "id=4"}


def test_later_epochs_and_runs_fetch_nothing(server):
    epoch(data := served(server), shuffle="blocks")
    assert sum(server.sizes) < 1.05 * ROWS.nbytes
    server.requests.clear()
    assert np.array_equal(epoch(data), ROWS) and not server.requests
    assert np.array_equal(epoch(served(server)), ROWS) and all(line.startswith("HEAD") for line in server.requests)


@pytest.mark.parametrize("megabytes", [0, 5])
def test_data_larger_than_the_cache(web, own_cache, monkeypatch, megabytes):
    monkeypatch.setenv("EMNIST_IO_DISK_CACHE_MB", str(megabytes))
    data = served(web, rows := np.tile(ROWS, (3, 1)))
    for _ in range(2):
        for number, batch in enumerate(Loader(data, 50, window_mb=2)):
            assert np.array_equal(batch, rows[50 * number :][:50])
        assert cached_bytes(own_cache) <= megabytes << 20 if megabytes else not own_cache.exists()


def test_a_full_disk_only_costs_fetching_again(web, monkeypatch):
    write, calls = os.pwrite, itertools.count()

    def filling(descriptor, data, offset):
        if (call := next(calls)) > 6:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(descriptor, bytes(data)[: 999 if call == 6 else None], offset)

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", filling)
        data = served(web)
        assert np.array_equal(epoch(data), ROWS) and np.array_equal(epoch(data), ROWS)
    assert np.array_equal(epoch(served(web)), ROWS)


@pytest.mark.parametrize("harm", ["zeroed", "cut", "moved", "removed"])
def test_whatever_a_kill_or_a_power_cut_leaves_is_fetched_again(web, own_cache, harm):
    epoch(old := served(web))
    for path in own_cache.iterdir():
        data = path.read_bytes()
        harmed = {"zeroed": bytes(len(data) // 2) + data[len(data) // 2 :], "moved": data[4096:8192] + data[4096:]}
        path.unlink() if harm == "removed" else path.write_bytes(harmed.get(harm, data[: len(data) // 2]))
    if harm in ("cut", "removed"):
        assert np.array_equal(epoch(old), ROWS)
    assert np.array_equal(epoch(served(web)), ROWS)


def test_readers_that_share_the_cache_fetch_each_byte_once(web):
    datasets, found, web.delay = [served(web) for _ in range(4)], [], 0.02
    threads = [threading.Thread(target=lambda data=data: found.append(epoch(data))) for data in datasets]
    for each in (threading.Thread.start, threading.Thread.join):
        list(map(each, threads))
    assert len(found) == 4 and all(np.array_equal(each, ROWS) for each in found)
    assert sum(web.sizes) < 1.05 * ROWS.nbytes


@pytest.mark.parametrize(
    "options", [{"dest": "a.h5"}, {"dest": "a.h5", "compression": "lz4"}, {"dest": "a", "format": "tar"}]
)
def test_bytes_that_were_damaged_on_the_way_raise_and_are_not_kept(web, options):
    images, labels = made.glyphs(3000)
    url = f"{web.root}/{convert(open_dataset(images, labels=labels), **options)}"
    data, web.fault = open_dataset(url), lambda request: "flipped"
    before = set(threading.enumerate())
    with pytest.raises(DataError, match="checksum"):
        list(Loader(data, 100))
    web.fault = lambda request: None
    for thread in set(threading.enumerate()) - before:
        thread.join(5 * thread.name.startswith("emnist-io"))
    with contextlib.suppress(DataError):  # What was on its way at the error is dropped when it is first read.
        open_dataset(url)[:]
    made.assert_same(open_dataset(url)[:], open_dataset(options["dest"])[:])


def test_training_starts_before_the_download_ends_and_leaving_waits_for_no_server(web):
    data = served(web, np.tile(ROWS, (8, 1)))
    batches = iter(Loader(data, 10, "blocks"))
    next(batches)
    assert sum(web.sizes) < 0.5 * Path("a.npy").stat().st_size
    del batches
    web.fault, before = lambda request: "stall", set(threading.enumerate())
    with pytest.raises(RuntimeError, match="timed out"):
        list(Loader(data, 10, "blocks", timeout=0.2, processes=False))
    for thread in set(threading.enumerate()) - before:
        if thread.name.startswith("emnist-io_"):
            thread.join(10)  # The requests would take minutes to give up.
            assert not thread.is_alive()


def test_a_listed_file_that_is_forbidden_is_never_passed_over(web):
    images, labels = made.glyphs(9)
    made.folder({f"{n}.png": made.png(image) for n, image in enumerate(images)} | {"labels.csv": b"file,label\n"})
    for part in "abc":
        convert(open_dataset(images, labels=labels), f"parts/{part}/data.h5")
    np.save("y.npy", labels)
    web.fault = lambda request: 403 if request.path.endswith(("labels.csv", "b/data.h5", "y.npy")) else None
    for path, options in (("data", {}), ("parts/*/data.h5", {}), ("parts/a/data.h5", {"labels": f"{web.root}/y.npy"})):
        with pytest.raises(PermissionError, match="Access is denied"):
            open_dataset(f"{web.root}/{path}", **options)


@pytest.mark.parametrize("name", ["key", "token", "sku", "expires", "se", "md5", None])
def test_whatever_may_name_an_object_keeps_its_cache_apart(web, name):
    np.save("a.npy", ROWS)
    for value in "12":
        web.sizes.clear()
        options = {} if name else {"params": {"id": value}}
        epoch(FrameDataset(f"{web.root}/a.npy" + f"?{name}={value}" * bool(name), storage_options=options))
        assert sum(web.sizes) >= ROWS.nbytes


def test_verify_fetches_anew_and_so_mends_the_cache(web):
    images, labels = made.glyphs(40)
    np.savez("a.npz", images=images, labels=labels)
    web.fault = lambda request: "flipped" if request.command == "GET" else None
    with pytest.raises(DataError, match="emnist-io verify"):
        open_dataset(f"{web.root}/a.npz")
    web.fault = lambda request: None
    assert emnist_io(["verify", f"{web.root}/a.npz"]) == 0
    made.assert_reads(f"{web.root}/a.npz", images, labels)


def test_a_url_in_the_wrong_place_is_refused_without_its_secrets(web):
    url, data = (
        f"{web.root}/a.h5?token={SECRET}".replace("//", f"//me:{SECRET}@"),
        open_dataset(made.glyphs(2)[0], labels="none"),
    )
    for call, given in [
        *((call, url) for call in (load, describe, lambda x: save([1], x), lambda x: convert(data, x))),
        *((call, x) for call in (open_dataset, FrameDataset, load) for x in (Path(url), f" {url}")),
    ]:
        with pytest.raises(ValueError, match="URL") as caught:
            call(given)
        assert SECRET not in str(caught.value)
