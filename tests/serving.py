"""Fixtures that serve a test's own folder from the loopback address, through a proxy that can add faults."""

import itertools
import os
import sys
from pathlib import Path

import pytest

import made
from benchmarks import servers
from emnist_io.storage.urls import retry

SECRET = "s3cr3t-value"
_buckets = itertools.count()


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An empty disk cache, and quick retries."""
    monkeypatch.setenv("EMNIST_IO_CACHE_DIR", str(tmp_path / ".cache"))
    monkeypatch.setattr(retry, "FIRST_PAUSE", 0.002)
    return tmp_path / ".cache" / "remote"


@pytest.fixture(scope="session")
def nginx_port(tmp_path_factory):
    made.require(servers.NGINX, "nginx")
    with servers.nginx(tmp_path_factory.getbasetemp()) as port:
        yield port


@pytest.fixture
def web(nginx_port, tmp_path, own_cache):
    """The proxy. Its ``root`` is the URL of the test's folder."""
    with servers.Proxy(nginx_port) as proxy:
        proxy.root, proxy.options, proxy.publish = f"{proxy.url}/{tmp_path.name}", {}, lambda: None
        yield proxy


@pytest.fixture(scope="session")
def moto_port():
    made.require_module("moto"), made.require_module("s3fs")
    port = servers.free_port()
    with servers.running([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port):
        yield port


@pytest.fixture
def s3(moto_port, own_cache):
    """Likewise. ``publish()`` uploads the test's folder to a bucket."""
    import boto3

    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": SECRET, "region_name": "us-east-1"}
    client, bucket = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{moto_port}", **keys), f"data{next(_buckets)}"
    client.create_bucket(Bucket=bucket)

    def publish():
        for path in Path().rglob("*"):
            if path.is_file() and not path.parts[0].startswith("."):
                client.put_object(Bucket=bucket, Key=f"in/{path}", Body=path.read_bytes())

    with servers.Proxy(moto_port) as proxy:
        proxy.options = {"key": "dummy", "secret": SECRET, "endpoint_url": proxy.url}
        proxy.root, proxy.publish, proxy.client = f"s3://{bucket}/in", publish, client
        yield proxy


@pytest.fixture(params=["web", "s3"])
def server(request):
    return request.getfixturevalue(request.param)


def replace_with(path, other):
    """As a later upload would. nginx's ETag has only the size, and the time in whole seconds."""
    later = os.stat(path).st_mtime + 10
    os.replace(other, path)
    os.utime(path, (later, later))
