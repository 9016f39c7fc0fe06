"""gs:// with the real gcsfs, anonymous, against a mock of the JSON API."""

import gzip
import http.server
import json
import threading
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
import pytest

import made
from emnist_io import DataError, FrameDataset, open_dataset
from emnist_io.storage.urls import clients, retry

IMAGES, LABELS = made.glyphs(6, 8, 3)
ROWS = np.random.default_rng(0).integers(0, 256, (300, 20_000), np.uint8)


class Bucket(http.server.BaseHTTPRequestHandler):
    """``server.objects`` has each name's generations. A listing has three entries on a page."""

    def log_message(self, *arguments):
        pass

    def answer(self, status, data=b"", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def item(self, name, generation=None):
        generation = generation or len(self.server.objects[name])
        return {
            "name": name,
            "generation": str(generation),
            "size": str(len(self.server.objects[name][generation - 1])),
        }

    def listing(self, prefix, start):
        below = [name[len(prefix) :] for name in self.server.objects if name.startswith(prefix)]
        entries = sorted({"".join(name.partition("/")[:2]) for name in below})
        page = entries[start : start + 3]
        return {
            "items": [self.item(prefix + name) for name in page if not name.endswith("/")],
            "prefixes": [prefix + name for name in page if name.endswith("/")],
        } | ({"nextPageToken": str(start + 3)} if start + 3 < len(entries) else {})

    def do_GET(self):
        url = urlsplit(self.path)
        query, name = dict(parse_qsl(url.query)), unquote(url.path.partition("/b/bucket/o")[2][1:])
        self.server.requests.append(url.path)
        if self.server.fault == "stall":
            return self.connection.recv(1)
        if self.server.fault:
            return self.answer(self.server.fault)
        if not name:
            return self.answer(
                200, json.dumps(self.listing(query.get("prefix", ""), int(query.get("pageToken", 0)))).encode()
            )
        generations = self.server.objects.get(name, [])
        if not 0 < (generation := int(query.get("generation", len(generations)))) <= len(generations):
            return self.answer(404)
        if query.get("alt") != "media":
            return self.answer(200, json.dumps(self.item(name, generation)).encode())
        if query.get("ifGenerationMatch", str(generation)) != str(generation):
            return self.answer(412)
        data, headers = generations[generation - 1], {"x-goog-generation": generation}
        if name in self.server.gzipped:
            if "gzip" not in self.headers["Accept-Encoding"]:
                return self.answer(200, gzip.decompress(data), headers)
            headers["Content-Encoding"] = "gzip"
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        return self.answer(
            206, data[first : last + 1], headers | {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
        )


@pytest.fixture
def gcs(own_cache):
    made.require_module("gcsfs")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.objects, server.gzipped, server.requests, server.fault = {}, set(), [], None
        server.options = {"token": "anon", "endpoint_url": f"http://127.0.0.1:{server.server_port}"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_folder_with_markers_odd_names_and_several_pages(gcs):
    classes = ["a & b", "c", "d", "potter's wheel", "x+y 100%", "é"]
    gcs.objects = {f"data/{name}/0.png": [made.png(image)] for name, image in zip(classes, IMAGES, strict=True)}
    gcs.objects |= {"data/": [b""], "data/c/": [b""]}
    made.assert_reads("gs://bucket/data", IMAGES, range(6), storage_options=gcs.options)
    assert open_dataset("gs://bucket/data", storage_options=gcs.options).classes == classes


def test_a_range_costs_one_request_and_a_change_is_noticed(gcs):
    gcs.objects["a.npy"] = [made.npy(ROWS)]
    frames = FrameDataset("gs://bucket/a.npy", storage_options=gcs.options)
    gcs.requests.clear()
    assert np.array_equal(frames[100], ROWS[100]) and len(gcs.requests) == 1
    gcs.objects["a.npy"].append(made.npy(ROWS[::-1]))
    with pytest.raises(DataError, match="was changed"):
        frames[250]
    for url in ("gs://bucket/a.npy#1", "gs://bucket/a.npy?generation=1"):
        assert np.array_equal(FrameDataset(url, storage_options=gcs.options)[:], ROWS)


@pytest.mark.parametrize(
    ("fault", "error", "words", "requests"),
    [(403, PermissionError, "token.*anon", 1), (503, DataError, "in 2 tries", 2), ("stall", DataError, "Timeout", 2)],
)
def test_faults(gcs, monkeypatch, fault, error, words, requests):
    monkeypatch.setattr(clients.base, "TIMEOUT", 0.3)
    monkeypatch.setattr(retry, "TRIES", 2)
    gcs.fault = fault
    with pytest.raises(error, match=words):
        FrameDataset("gs://bucket/a.npy", storage_options=gcs.options)
    assert gcs.requests.count("/storage/v1/b/bucket/o/a.npy") == requests


def test_an_object_that_is_stored_gzipped(gcs):
    text = "\n".join(",".join(map(str, row)) for row in made.table(IMAGES, LABELS + 1))
    gcs.objects = {"a.csv": [gzip.compress(text.encode())], "a.npy": [gzip.compress(made.npy(ROWS))]}
    gcs.gzipped = set(gcs.objects)
    made.assert_reads("gs://bucket/a.csv", IMAGES, LABELS + 1, storage_options=gcs.options)
    assert sum("download" in path for path in gcs.requests) == 1
    with pytest.raises(DataError, match="Content-Encoding: gzip"):
        FrameDataset("gs://bucket/a.npy", storage_options=gcs.options)
