"""Servers on the loopback address, for tests and benchmarks: nginx, and a proxy that adds delay and faults."""

import http.client
import http.server
import shutil
import socket
import struct
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
_SETTINGS = """
daemon off; master_process off; pid {work}/pid; error_log {work}/errors; events {{ worker_connections 1000; }}
http {{
    access_log off; sendfile on; keepalive_requests 1000000;
    types {{ text/html html; }} default_type application/octet-stream;
    client_body_temp_path {work}; proxy_temp_path {work}; fastcgi_temp_path {work};
    uwsgi_temp_path {work}; scgi_temp_path {work};
    server {{ listen 127.0.0.1:{port}; root {root}; autoindex on; absolute_redirect off; }}
}}
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


@contextmanager
def running(command: list[str], port: int) -> Iterator[int]:
    """Run a server's process, and enter the block once it listens on ``port``."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            for _ in range(1200):
                with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                if process.poll() is not None:
                    raise RuntimeError(f"{command[0]} ended with status {process.returncode}.")
                time.sleep(0.05)
            yield port
        finally:
            process.kill()


@contextmanager
def nginx(root: Path) -> Iterator[int]:
    """Serve a folder, and yield the port."""
    if NGINX is None:
        raise FileNotFoundError("nginx is not installed.")
    with tempfile.TemporaryDirectory() as work:
        port = free_port()
        Path(work, "conf").write_text(_SETTINGS.format(work=work, port=port, root=root.absolute()))
        with running([NGINX, "-e", f"{work}/errors", "-c", f"{work}/conf"], port):
            yield port


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Proxy"

    def setup(self) -> None:
        super().setup()
        self._upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        self._buffer = bytearray(1 << 18)

    def finish(self) -> None:
        self._upstream.close()
        super().finish()

    def log_message(self, *arguments: Any) -> None:
        pass

    def _send_head(self, status: int, headers: dict[str, str]) -> None:
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self) -> None:
        self.server.requests.append(f"{self.command} {self.path}")
        time.sleep(self.server.delay)
        fault = self.server.fault(self)
        if isinstance(fault, int):
            self._send_error_status(fault)
        elif fault in ("reset", "stall"):
            self._reset_connection(fault)
        else:
            self._forward(fault)

    def _send_error_status(self, status: int) -> None:
        self._send_head(status, {"Content-Length": str(len(self.server.fault_body))} | self.server.fault_headers)
        self.wfile.write(self.server.fault_body if self.command == "GET" else b"")

    def _reset_connection(self, fault: str | None) -> None:
        self.close_connection = True
        if fault == "stall":
            self.connection.recv(1)  # until the client gives up
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()

    def _forward(self, fault: str | None) -> None:
        request_headers = dict(self.headers)
        if fault == "whole":
            request_headers.pop("Range", None)
        self._upstream.request(self.command, self.path, headers=request_headers)
        answer = self._upstream.getresponse()
        left_out = {"connection", "transfer-encoding"}
        if fault == "undated":
            left_out |= {"etag", "last-modified"}
        headers = {name: value for name, value in answer.getheaders() if name.lower() not in left_out}
        if answer.chunked or fault in ("short", "flipped"):
            body = bytearray(answer.read())
            self._send_head(answer.status, {"Content-Length": str(len(body))} | headers)
            middle = len(body) // 2
            if fault == "flipped":
                body[middle::64] = bytes(255 - value for value in body[middle::64])
            self.close_connection = fault == "short"
            self.wfile.write(body[:middle] if fault == "short" else body)
            return
        self._send_head(answer.status, headers)
        while size := answer.readinto(self._buffer):
            self.server.sizes.append(size)
            self.wfile.write(memoryview(self._buffer)[:size])

    do_HEAD = do_GET


class Proxy(http.server.ThreadingHTTPServer):
    """A proxy that passes GET and HEAD on to another port of the loopback address.

    ``fault`` is given each request. It returns None, a status to answer with, or one of these: "reset", "stall",
    "short" (half the body), "flipped" (a corrupt body), "whole" (Range is ignored) or "undated" (no ETag or date).
    """

    request_queue_size = 512

    def __init__(self, upstream: int, delay: float = 0.0) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = upstream
        self.delay = delay
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault: Callable[[Any], int | str | None] = lambda request: None
        self.fault_headers: dict[str, str] = {}  # that go with a status
        self.fault_body = b""
        self.requests = list[str]()
        self.sizes = list[int]()  # of the pieces of bodies that were sent

    def handle_error(self, *arguments: Any) -> None:
        pass  # Clients hang up when they no longer need an answer.

    def __enter__(self) -> "Proxy":
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()
