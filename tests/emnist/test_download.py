"""The real kagglehub, against a server of our own on the loopback address."""

import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import made
from emnist_io import DataError, DataWarning
from emnist_io.cli import main
from emnist_io.emnist import download, splits

IMAGES, LABELS = made.glyphs(20, classes=10)
CSV = made.kaggle_csv(io.BytesIO(), IMAGES, LABELS + 1).getvalue()


def zipped(name):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, CSV)
    return stream.getvalue()


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body) if length is None else length, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.asked.append(asked.get("fileName"))
        if self.server.mode == "stall":
            self.server.release.wait(20)
        elif self.server.mode == "404":
            self.reply(404, b"<html>Not found</html>")
        else:
            self.reply(302, Location=f"/files/{asked['fileName']}")

    def do_GET(self):
        bodies = {"html": b"<!DOCTYPE html><p>Sign in</p>", "zip": zipped(self.path[7:]), "short": CSV[:-100]}
        body = bodies.get(self.server.mode, CSV)
        self.reply(200, body[:500] if self.server.mode == "dropped" else body, len(body))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def kaggle(monkeypatch, tmp_path):
    for name in ("HOME", "KAGGLEHUB_CACHE", "KAGGLE_CONFIG_DIR", "EMNIST_IO_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("KAGGLE_API_ENVIRONMENT", "LOCALHOST")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    from kagglesdk import kaggle_env

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.mode, server.asked, server.release = "plain", [], threading.Event()
    for environment in kaggle_env._env_to_endpoint:
        monkeypatch.setitem(kaggle_env._env_to_endpoint, environment, f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setitem(splits.SPLITS, "balanced", splits.Split(splits.SPLITS["balanced"].classes, 20, 20))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.release.set()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("mode", ["plain", "zip"])
def test_only_that_split_is_fetched_and_only_once(kaggle, mode, capsys):
    kaggle.mode = mode
    for _ in range(2):
        assert main(["download", "balanced"]) == 0
    assert kaggle.asked == ["emnist-balanced-train.csv", "emnist-balanced-test.csv"]
    for path in capsys.readouterr().out.splitlines()[-2:]:
        made.assert_reads(path, IMAGES, LABELS + 1)


@pytest.mark.parametrize(
    ("mode", "words"),
    [
        ("html", "web page"),
        ("404", "404"),
        ("short", "cut short"),
        ("dropped", "IncompleteRead"),
        ("stall", "nothing arrived"),
    ],
)
def test_failures_give_the_cause_and_the_manual_way_and_do_not_stick(kaggle, mode, words, monkeypatch):
    kaggle.mode = mode
    with monkeypatch.context() as patch, pytest.raises(DataError, match=f"(?s){words}.*by hand"):
        patch.setattr(download, "STALL_SECONDS", 0.5 if mode == "stall" else 30)
        download.download("balanced")
    kaggle.mode = "plain"
    made.assert_reads(download.download("balanced")[0], IMAGES, LABELS + 1)


def test_offline(kaggle, capsys):
    kaggle.shutdown()
    kaggle.server_close()
    assert main(["download", "balanced"]) == 1
    assert "ConnectionError" in capsys.readouterr().err


def test_letters_warns_that_it_is_cut_short(kaggle):
    with pytest.warns(DataWarning, match="letters files are cut short"):
        made.assert_reads(download.download("letters")[0], IMAGES, LABELS)


def test_train_takes_a_split_name(kaggle, capsys):
    from train.__main__ import main as train

    train(["--data", "balanced", "--task", "read"])
    assert "Data: 20 images" in capsys.readouterr().out
