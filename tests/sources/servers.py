"""Servers on loopback that are slow or unreliable on purpose. The benchmarks run this file as a script."""

import argparse
import contextlib
import http.server
import itertools
import logging
import re
import threading
import time
import urllib.parse
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Conduct:
    """How a server behaves. It may be changed between requests."""

    latency: float = 0.0  # seconds to the first byte
    rate: float | None = None  # bytes a second, for each connection
    busy_every: int | None = None  # every so many requests get a 503
    drop_every: int | None = None  # every so many responses break off in the middle
    ranges: bool = True
    sizes: bool = True
    faults: int = 0
    bytes_sent: int = 0
    most_at_once: int = 0
    _running: set = field(default_factory=set)
    _numbers: itertools.count = field(default_factory=lambda: itertools.count(1))

    def admit(self):
        """Waits, and says whether this request is refused and whether its response breaks off."""
        number = next(self._numbers)
        self._running.add(number)
        self.most_at_once = max(self.most_at_once, len(self._running))
        time.sleep(self.latency)
        self._running.discard(number)
        faults = [bool(every) and number % every == 0 for every in (self.busy_every, self.drop_every)]
        self.faults += any(faults)
        return faults


class _WebHandler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):  # a client may hang up
            super().handle()

    def _head(self, status, size, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header(
            *(("Content-Length", size) if self.server.conduct.sizes else ("Connection", "close"))
        )
        self.end_headers()

    def do_GET(self):
        conduct = self.server.conduct
        is_busy, breaks_off = conduct.admit()
        name = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
        path = self.server.folder / name.lstrip("/")
        if is_busy or ".." in name or not path.exists():
            return self._head(503 if is_busy else 404, 0)
        if path.is_dir():
            links = [f'<a href="{each.name}{"/" * each.is_dir()}">_</a>' for each in sorted(path.iterdir())]
            page = "".join(links).encode()
            self._head(200, len(page), {"Content-Type": "text/html"})
            return self.wfile.write(page)
        about = path.stat()
        start, stop, headers = 0, about.st_size, {"ETag": f'"{about.st_ino}-{about.st_mtime_ns}"'}
        if wanted := conduct.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            start, stop = int(wanted[1]), min(int(wanted[2]) + 1, stop)
            if start >= stop:
                return self._head(416, 0, {"Content-Range": f"bytes */{about.st_size}"})
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{about.st_size}"
        with path.open("rb") as file:
            self._head(206 if wanted else 200, stop - start, headers)
            self._send(file, start, (start + stop) // 2 if breaks_off else stop)
        self.close_connection |= breaks_off

    def _send(self, file, start, stop):
        conduct, began, step = self.server.conduct, time.monotonic(), 1 << 18
        for at in range(start, stop, step):
            size = min(step, stop - at)
            if conduct.rate:
                time.sleep(max(0, began + (at + size - start) / conduct.rate - time.monotonic()))
            conduct.bytes_sent += size
            self.connection.sendfile(file, at, size)


class _WebServer(http.server.ThreadingHTTPServer):
    request_queue_size = 256


@contextlib.contextmanager
def _serving(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.server_address[1]}"
    finally:
        server.shutdown()
        server.server_close()


def web_server(folder, conduct):
    """A context that gives the folder's URL."""
    server = _WebServer(("127.0.0.1", 0), _WebHandler)
    server.folder, server.conduct = Path(folder), conduct
    return _serving(server)


def s3_server(conduct):
    """A context that gives the endpoint of moto's S3. Only reads meet the conduct."""
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    s3 = create_backend_app("s3")

    def application(request, start_response):
        is_busy, breaks_off = (
            conduct.admit() if request["REQUEST_METHOD"] in ("GET", "HEAD") else (False, False)
        )
        if is_busy:
            start_response("503 Slow Down", [("Content-Length", "0")])
            return []
        body = b"".join(s3(request, start_response))
        conduct.bytes_sent += len(body)
        return [body[: len(body) // 2] if breaks_off else body]

    return _serving(make_server("127.0.0.1", 0, application, threaded=True))


def s3_environment(endpoint):
    """Variables that keep an S3 client on this endpoint, and away from any account."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": "/dev/null",
        "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
        "NO_PROXY": "127.0.0.1",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Prints the address, and serves until its input ends.")
    parser.add_argument("folder", nargs="?", help="to serve over HTTP; with none, this is an empty S3")
    parser.add_argument("--latency", type=float, default=0.0)
    parser.add_argument("--rate", type=float)
    arguments = parser.parse_args()
    conduct = Conduct(arguments.latency, arguments.rate)
    with web_server(arguments.folder, conduct) if arguments.folder else s3_server(conduct) as address:
        print(address, flush=True)
        with contextlib.suppress(EOFError):
            input()
