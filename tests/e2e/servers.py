"""Servers on loopback: MinIO, a small Hugging Face hub, and a relay that injects faults."""

import contextlib
import hashlib
import http.client
import json
import os
import re
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

KEYS = {"AWS_ACCESS_KEY_ID": "test-key", "AWS_SECRET_ACCESS_KEY": "test:secret/word"}
Answer = tuple[int, dict[str, str], bytes]


def isolated(home: Path, hub: str, s3: str) -> dict[str, str]:
    """An environment that leads to these servers, and to no other, nor to the user's keys."""
    theirs = re.compile("HF_|HUGGING|AWS_|.*_PROXY$|.*_CA_BUNDLE$|SSL_CERT", re.IGNORECASE)
    kept = {name: value for name, value in os.environ.items() if not theirs.match(name)}
    own = {"HOME": str(home), "HF_HOME": str(home / "hf"), "HF_HUB_DISABLE_TELEMETRY": "1"}
    own |= {"HF_ENDPOINT": hub, "AWS_ENDPOINT_URL": s3, "AWS_EC2_METADATA_DISABLED": "true"}
    return kept | own | KEYS | {"AWS_DEFAULT_REGION": "us-east-1"}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def minio(folder: Path) -> Iterator[int]:
    """Gives the port. The program is $MINIO, or is on the path."""
    port = free_port()
    user, password = KEYS.values()
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "MINIO_BROWSER": "off"}
    env |= {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "MINIO_UPDATE": "off"}
    env["AWS_EC2_METADATA_DISABLED"] = "true"
    command = [os.getenv("MINIO", "minio"), "server", str(folder), f"--address=127.0.0.1:{port}"]
    with subprocess.Popen(
        command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            for _ in range(300):
                with contextlib.suppress(OSError):
                    if forward(port, Request("GET", "/minio/health/cluster", {}, b""))[0] == 200:
                        break
                time.sleep(0.1)
            yield port
        finally:
            server.kill()


@dataclass
class Request:
    method: str
    url: str
    headers: dict[str, str]
    body: bytes
    reply_bytes: int = 0
    client: str = ""  # Its address.


def forward(port: int, request: Request) -> Answer:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(request.method, request.url, request.body, request.headers)
        reply = connection.getresponse()
        headers = {k: v for k, v in reply.getheaders() if k != "Transfer-Encoding"}
        return reply.status, headers, reply.read()


class Server(ThreadingHTTPServer):
    """Answers by `serve`, unless `fault` gives an answer. The status 0 hangs up."""

    request_queue_size = 256

    def __init__(self, serve: Callable[[Request], Answer], address: str = "127.0.0.1") -> None:
        super().__init__((address, 0), Handler)
        self.serve = serve
        self.fault: Callable[[Request], Answer | None] = lambda request: None
        self.log: list[Request] = []
        self.url = f"http://{address}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_: object) -> None:
        """A client may hang up."""

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def sent_bytes(self) -> int:
        return sum(request.reply_bytes for request in self.log)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, dict(self.headers), body)
        request.client = self.client_address[0]
        self.server.log.append(request)
        status, headers, content = self.server.fault(request) or self.server.serve(request)
        request.body = b""
        headers = {"Content-Length": str(len(content))} | headers
        is_cut = self.command != "HEAD" and int(headers["Content-Length"]) != len(content)
        self.close_connection = status == 0 or is_cut
        if status == 0:
            return
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            request.reply_bytes = len(content)
            self.wfile.write(content)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET


def serve_file(path: Path, request: Request) -> Answer:
    if not path.is_file():
        return 404, {"X-Error-Code": "EntryNotFound"}, b""
    size = path.stat().st_size
    headers = {"ETag": f'"{path.stat().st_mtime_ns:x}{path.stat().st_ino:x}"'}
    span = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
    if not span:
        return 200, headers, path.read_bytes()
    first, last = int(span[1]), min(int(span[2]), size - 1)
    with path.open("rb") as file:
        content = os.pread(file.fileno(), last + 1 - first, first)
    return 206, headers | {"Content-Range": f"bytes {first}-{last}/{size}"}, content


class Hub:
    """Serves each folder in `root` as the model team/NAME. Weights lie on a second origin."""

    PAGE = 100

    def __init__(self, root: Path) -> None:
        self.root, self.token, self.key = root, "", "link-1"
        self.site, self.store = Server(self.at_site), Server(self.at_store)

    def files(self, name: str) -> dict[str, Path]:
        folder = self.root / name
        return {str(p.relative_to(folder)): p for p in sorted(folder.rglob("*")) if p.is_file()}

    def commit(self, name: str) -> str:
        """It changes whenever a file is added to the model."""
        return hashlib.sha1(str((self.root / name).stat().st_mtime_ns).encode()).hexdigest()

    def at_store(self, request: Request) -> Answer:
        url = urlsplit(request.url)
        if url.query != self.key:
            return 403, {}, b"expired"
        return serve_file(self.root / unquote(url.path[1:]), request)

    def at_site(self, request: Request) -> Answer:
        url = urlsplit(request.url)
        parts = url.path.removeprefix("/api/models").split("/", 5)[2:]
        name, verb, revision, path = map(unquote, parts + ["", "main", ""][len(parts) - 1 :])
        if not (self.root / name).is_dir():
            return 401, {}, b""
        commit = self.commit(name)
        if revision not in ("main", "refs/pr/1", commit):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if verb == "tree":
            rows = [
                {"type": "file", "path": k, "size": p.stat().st_size, "oid": "0"}
                for k, p in self.files(name).items()
            ]
            start = int(url.query.partition("from=")[2] or 0)
            link = f'<{self.site.url}{url.path}?from={start + self.PAGE}>; rel="next"'
            more = {"Link": link} if start + self.PAGE < len(rows) else {}
            return 200, more, json.dumps(rows[start : start + self.PAGE]).encode()
        if verb != "resolve":
            rows = [{"rfilename": path} for path in self.files(name)]
            return (
                200,
                {},
                json.dumps({"id": f"team/{name}", "sha": commit, "siblings": rows}).encode(),
            )
        if self.token and request.headers.get("Authorization") != f"Bearer {self.token}":
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        file, pinned = self.root / name / path, {"X-Repo-Commit": commit}
        if path.endswith(".json") or not file.is_file():
            status, headers, content = serve_file(file, request)
            return status, headers | pinned, content
        pinned |= {"X-Linked-Etag": hashlib.sha256(path.encode()).hexdigest()}
        pinned |= {"X-Linked-Size": str(file.stat().st_size)}
        link = f"http://localhost:{self.store.server_port}/{name}/{quote(path)}?{self.key}"
        return 302, pinned | {"Location": link}, b""
