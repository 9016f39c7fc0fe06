"""Data behind nginx and a proxy that adds 30 ms to each request, all on the loopback address."""

import io
import multiprocessing
import os
import shutil
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils.data import DataLoader

from emnist_io import Loader, convert, open_dataset

from . import cold, photograph_peers
from .measure import Result, drain, faster, rates
from .servers import Proxy, nginx
from .stores import Stores

DELAY, RANKS = 0.03, 4
_WORKERS = (0, 1, 2, 3)


@dataclass
class Served:
    url: str
    sent: Callable[[], int]  # the bytes of all bodies so far
    cache: Path

    def empty_cache(self) -> Path:
        shutil.rmtree(self.cache, ignore_errors=True)
        self.cache.mkdir()
        return self.cache


def _proxy(upstream: int, pipe: Any) -> None:
    with Proxy(upstream, DELAY) as proxy:
        pipe.send(proxy.url)
        while pipe.recv():
            pipe.send(sum(proxy.sizes))


@contextmanager
def served(folder: Path) -> Iterator[Served]:
    """The proxy has a process of its own, so that it does not share the GIL with those who are timed."""
    settings = {"EMNIST_IO_CACHE_DIR": str(folder / "cache"), "no_proxy": "127.0.0.1"}
    with nginx(folder) as port, mock.patch.dict(os.environ, settings):
        ours, theirs = multiprocessing.Pipe()
        (process := multiprocessing.get_context("spawn").Process(target=_proxy, args=(port, theirs))).start()

        def sent() -> int:
            ours.send(True)
            return int(ours.recv())

        try:
            yield Served(ours.recv(), sent, folder / "cache")
        finally:
            process.kill()


def _download(urls: list[str], into: Path) -> None:
    def one(url: str) -> None:
        with urllib.request.urlopen(url) as answer, (into / url.rpartition("/")[2]).open("wb") as file:
            shutil.copyfileobj(answer, file, 1 << 20)

    with ThreadPoolExecutor(16) as threads:
        drain(threads.map(one, urls))


def _loader(path: Any, batch_size: int = 256, **options: Any) -> Loader:
    return Loader(open_dataset(path, **options or {"dtype": torch.uint8}), batch_size, "blocks")


def _rank(rank: int, url: str, cache: Path) -> None:
    os.environ.update(EMNIST_IO_CACHE_DIR=str(cache / str(rank)), GLOO_SOCKET_IFNAME="lo")
    torch.distributed.init_process_group("gloo", f"file://{cache}/group", world_size=RANKS, rank=rank)
    drain(_loader(url))
    torch.distributed.destroy_process_group()


def epochs(server: Served, path: Path, name: str) -> Iterator[Result]:
    """A first epoch starts with an empty disk cache, and includes opening the data."""
    url, files = f"{server.url}/{path.name}", cold.files_of(path)
    urls, size = [f"{server.url}/{x.relative_to(path.parent)}" for x in files], sum(x.stat().st_size for x in files)
    runs = {"download": lambda: _download(urls, server.cache), "ours": lambda: drain(_loader(url))}
    found = rates(size / 1e6, runs, 3, before=server.empty_cache)
    yield faster(f"{name}, first epoch", found["ours"], found["download"], "a parallel download", 0.7, " MB/s")
    server.empty_cache()
    drain(remote := _loader(url))
    before = server.sent()
    found = rates(size / 1e6, {"remote": partial(drain, remote), "local": partial(drain, _loader(path))})
    yield faster(f"{name}, later epochs", found["remote"], found["local"], "the local files", 0.8, " MB/s")
    yield Result(f"{name}, later epochs: fetched", "", "", server.sent() - before, 0, True, " bytes")
    before = server.sent()
    torch.multiprocessing.spawn(_rank, (url, server.empty_cache()), RANKS)
    yield Result(f"{name}, {RANKS} ranks: bytes fetched for each", "", "", (server.sent() - before) / size, 1.3, True)


def against_a_download(stores: Stores) -> Iterator[Result]:
    for format in ("hdf5", "tar"):
        for size, shape in cold.SHAPES.items():
            (folder := stores.folder / "remote").mkdir()
            with served(folder) as server:
                yield from epochs(server, cold.made(folder / "data", shape, format), f"{format}, {size}")
            shutil.rmtree(folder)


def _against_the_best(
    what: str, count: int, server: Served, ours: Callable[[], None], peer: Callable[[int], None], target: float
) -> Result:
    tried = rates(count, {str(each): partial(peer, each) for each in _WORKERS}, 1, server.empty_cache)
    best = max(tried, key=tried.__getitem__)
    found = rates(count, {"ours": ours, "peer": partial(peer, int(best))}, 3, server.empty_cache)
    return faster(what, found["ours"], found["peer"], f"{peer.__name__}, {best} workers", target)


def against_webdataset(stores: Stores) -> Iterator[Result]:
    import webdataset as wds

    path = stores.path("tar-npy")
    with served(stores.folder) as server:
        urls = [f"{server.url}/{path.name}/{each.name}" for each in cold.files_of(path)]

        def webdataset(workers: int) -> None:
            samples = wds.WebDataset(urls, shardshuffle=100, empty_check=False).shuffle(1000).decode()
            drain(DataLoader(samples.to_tuple("npy", "cls").batched(256), None, num_workers=workers))

        def ours() -> None:
            drain(_loader(f"{server.url}/{path.name}"))

        yield _against_the_best("EMNIST in shards, first epoch", len(stores.tensors[1]), server, ours, webdataset, 10)


def against_litdata(stores: Stores) -> Iterator[Result]:
    """litdata cannot read http://. It is given nginx as an S3 server, which is enough for fetching objects."""
    quiet = {"LITDATA_DISABLE_VERSION_CHECK": "1", "AWS_EC2_METADATA_DISABLED": "true"}
    with served(stores.folder) as server, mock.patch.dict(os.environ, quiet):
        from litdata import StreamingDataLoader, StreamingDataset
        from litdata.streaming.cache import Cache
        from PIL import Image

        paths, steps = stores.photographs(), photograph_peers.steps()
        convert(stores.folder / "photographs", stores.folder / "shards", format="tar", progress=False)
        (theirs := stores.folder / "bucket" / "litdata").mkdir(parents=True)
        chunks = Cache(str(theirs), chunk_bytes="64MB")
        for number, path in enumerate(paths):
            chunks[number] = path.read_bytes(), number % 10
        chunks.done(), chunks.merge()
        keys = dict.fromkeys(("aws_access_key_id", "aws_secret_access_key"), "none")
        options = keys | {"endpoint_url": server.url, "region_name": "us-east-1"}

        def prepared(sample: Any) -> Any:
            """litdata's own JPEG decoder needs torchvision's compiled part, so Pillow decodes."""
            return steps(Image.open(io.BytesIO(sample[0])).convert("RGB")), sample[1]

        def litdata(workers: int) -> None:
            where = {"cache_dir": str(server.cache), "storage_options": options}
            data = StreamingDataset("s3://bucket/litdata", shuffle=True, transform=prepared, **where)
            drain(StreamingDataLoader(data, batch_size=photograph_peers.BATCH, num_workers=workers))

        def ours() -> None:
            drain(_loader(f"{server.url}/shards", photograph_peers.BATCH, transform=steps, cache="none"))

        with mock.patch.dict("litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS", allow_http=True):
            yield _against_the_best("photographs in shards, first epoch", len(paths), server, ours, litdata, 1)
