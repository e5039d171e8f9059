"""Servers on the loopback address, and a cache of the test's own."""

import os
import re
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from fastaug.pipelines.sources.remote import servers


class Handler(SimpleHTTPRequestHandler):
    """Python's file server, with ranges, ETags, and the faults that a test asks for."""

    def __init__(self, request, address, server):
        super().__init__(request, address, server, directory=server.root)

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.reply(with_body=False)

    def do_GET(self):
        self.reply(with_body=True)

    def reply(self, with_body):
        server, path = self.server, Path(self.translate_path(self.path))
        if status := server.refuse(self):
            return self.send_error(status)
        if not path.is_file():
            return super().do_GET() if with_body else super().do_HEAD()
        fault = server.faults.pop(0) if with_body and server.faults else None
        if callable(fault):
            fault()
        data = path.read_bytes()
        asked = (
            re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")) if server.has_ranges else None
        )
        start, stop = (int(asked[1]), min(int(asked[2]) + 1, len(data))) if asked else (0, len(data))
        stop = (start + stop) // 2 if fault == "short" else stop
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", str(stop - start))
        self.send_header("ETag", f'"{hash(data)}"')
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{len(data)}")
        self.end_headers()
        if with_body:
            stop = (start + stop) // 2 if fault == "drop" else min(stop, start + server.most_bytes)
            server.sent.append((path.name, start))
            self.wfile.write(data[start:stop])


class WebServer(ThreadingHTTPServer):
    has_ranges, most_bytes = True, 1 << 40

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.url = root, f"http://127.0.0.1:{self.server_port}"
        self.faults = []  # one for each download: "drop", "short", or something to call first
        self.sent = []  # each download's file, and where it started
        self.refuse = lambda request: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        pass  # a client has hung up

    def stop(self):
        self.shutdown()
        self.server_close()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith("AWS_") or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.delenv("FASTAUG_REMOTE_GB", raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("FASTAUG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(servers, "PAUSES", (0,) * len(servers.PAUSES))
    return tmp_path / "cache"


@pytest.fixture
def web(tmp_path, extra):
    extra("aiohttp")
    (tmp_path / "served").mkdir()
    yield (server := WebServer(tmp_path / "served"))
    server.stop()
