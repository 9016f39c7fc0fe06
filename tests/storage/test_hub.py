"""hf:// against a mock of the Hub, which redirects to nginx for the bytes."""

import http.server
import json
import threading
from pathlib import Path
from urllib.parse import unquote

import pytest

import made
from emnist_io import convert, open_dataset

IMAGES, LABELS = made.glyphs(40, 20, 3)
API, FILES = "/api/datasets/some/set", "/datasets/some/set/resolve/main/"


def entry(path):
    return {
        "type": "directory" if path.is_dir() else "file",
        "path": str(path),
        "size": path.stat().st_size,
        "oid": "0",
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
        if path.startswith(FILES):
            return self.answer(302, Location=f"{self.server.root}/{path.removeprefix(FILES)}")
        if not path.startswith(f"{API}/tree/main"):
            return self.answer(200, {"id": "some/set", "sha": "0" * 40})
        if not (folder := Path(path.removeprefix(f"{API}/tree/main").strip("/"))).is_dir():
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
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield {"endpoint": endpoint, "token": "hf_dummy"}
        server.shutdown()


@pytest.mark.parametrize("pattern", ["data/*.h5", "data", "data/{0,1}.h5", "shards"])
def test_files_of_a_repository(hub, pattern):
    convert(open_dataset(IMAGES, labels=LABELS), "shards", format="tar")
    for half in range(2):
        convert(open_dataset(IMAGES[20 * half :][:20], labels=LABELS[20 * half :][:20]), f"data/{half}.h5")
    data = open_dataset(f"hf://datasets/some/set/{pattern}", storage_options=hub)
    made.assert_same([data[:]], [open_dataset(IMAGES, labels=LABELS)[:]])


def test_a_missing_file_and_a_wrong_token(hub):
    with pytest.raises(FileNotFoundError, match="none.h5"):
        open_dataset("hf://datasets/some/set/none.h5", storage_options=hub)
    with pytest.raises(PermissionError, match="Access is denied") as caught:
        open_dataset("hf://datasets/some/set/none.h5", storage_options=hub | {"token": "hf_wrong"})
    assert "hf_wrong" not in str(caught.value)
