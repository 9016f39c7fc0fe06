"""hf:// against a mock of the Hub, which redirects to nginx for the bytes."""

import http.server
import json
import threading
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest

import made
from emnist_io import FrameDataset, convert, open_dataset
from emnist_io.storage.urls import retry

IMAGES, LABELS = made.glyphs(40, 20, 3)
ROWS = np.random.default_rng(0).integers(0, 256, (300, 20_000), np.uint8)


def entry(path):
    return {
        "type": "directory" if path.is_dir() else "file",
        "path": str(path),
        "size": path.stat().st_size,
        "oid": "0",
        "xetHash": "0",
    }


class Hub(http.server.BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self, status, body=None, **headers):
        self.send_response(status)
        data = b"" if body is None else json.dumps(body).encode()
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        path = unquote(self.path.partition("?")[0])
        if self.headers["Authorization"] != "Bearer hf_dummy":
            return self.answer(401)
        if name := path.partition("/resolve/")[2].removeprefix("main/"):
            self.server.resolved.append(name)
            if self.server.waits:
                return self.answer(429, RateLimit=f'"resolvers";r=0;t={self.server.waits.pop()}')
            if not Path(name).is_file():
                return self.answer(404)
            return self.answer(302, Location=f"{self.server.root}/{name}?sig={self.server.signature}%2B%7E")
        if "/tree" not in path:
            about = {"sha": "0" * 40, "private": False, "createdAt": "2026-01-01T00:00:00.000Z"}
            return self.answer(200, {"id": "some/set", "size": 0, "totalFiles": 0, **about})
        if not (folder := Path(path.partition("/tree")[2].removeprefix("/main").strip("/"))).is_dir():
            return self.answer(404, **{"X-Error-Code": "EntryNotFound"})
        return self.answer(200, [entry(each) for each in folder.iterdir() if each.name[0] != "."])

    do_HEAD = do_GET


@pytest.fixture
def hub(web, monkeypatch):
    made.require_module("huggingface_hub")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, endpoint = web.root, f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", endpoint)
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
        server.options, server.resolved, server.waits = {"endpoint": endpoint, "token": "hf_dummy"}, [], []
        server.signature = "first"

        def refusal(request):
            is_signed = request.path.endswith(f"?sig={server.signature}%2B%7E")
            return None if is_signed and not request.headers["Authorization"] else 403

        web.fault = refusal
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("pattern", ["data/*.h5", "data", "data/{0,1}.h5", "shards"])
def test_files_of_a_repository(hub, pattern):
    convert(open_dataset(IMAGES, labels=LABELS), "shards", format="tar")
    for half in range(2):
        convert(open_dataset(IMAGES[20 * half :][:20], labels=LABELS[20 * half :][:20]), f"data/{half}.h5")
    data = open_dataset(f"hf://datasets/some/set/{pattern}", storage_options=hub.options)
    made.assert_same([data[:]], [open_dataset(IMAGES, labels=LABELS)[:]])


def test_a_missing_file_and_a_wrong_token(hub):
    with pytest.raises(FileNotFoundError, match="none.h5"):
        open_dataset("hf://datasets/some/set/none.h5", storage_options=hub.options)
    with pytest.raises(PermissionError, match="Access is denied") as caught:
        open_dataset("hf://datasets/some/set/none.h5", storage_options=hub.options | {"token": "hf_wrong"})
    assert "hf_wrong" not in str(caught.value)


@pytest.mark.parametrize("root", ["hf://datasets/some/set", "hf://some/set", "hf://buckets/some/set"])
def test_an_array_at_the_top(hub, root):
    np.save("a.npy", IMAGES)
    made.assert_reads(f"{root}/a.npy", IMAGES, LABELS, labels=LABELS, storage_options=hub.options)


def test_a_file_is_resolved_once_and_again_when_its_link_has_expired(hub):
    np.save("a.npy", ROWS)
    frames = FrameDataset("hf://datasets/some/set/a.npy", storage_options=hub.options)
    assert np.array_equal(frames[:150:10], ROWS[:150:10]) and hub.resolved == ["a.npy"]
    hub.signature = "second"
    assert np.array_equal(frames[150::10], ROWS[150::10]) and hub.resolved == ["a.npy"] * 2


def test_the_rate_limit_is_waited_out(hub, monkeypatch):
    pauses, sleep, hub.waits = [], retry.asyncio.sleep, [240]
    monkeypatch.setattr(retry.asyncio, "sleep", lambda seconds: pauses.append(seconds) or sleep(0))
    np.save("a.npy", ROWS[:2])
    assert len(FrameDataset("hf://datasets/some/set/a.npy", storage_options=hub.options)) == 2 and pauses == [241]
