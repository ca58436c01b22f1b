"""A file server and a model hub on loopback, which can break off a transfer."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

COMMIT = "c0ffee" + "0" * 34


class Handler(BaseHTTPRequestHandler):
    """Serves `served/`. Its folders `OWNER/NAME` are also the hub's repositories."""

    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.asked.append(self.path)
        if asked := re.fullmatch(r"/api/models/([^/]+/[^/]+)(/revision/.*)?", path):
            return self.describe(asked[1])
        file = Path("served", re.sub("/resolve/[^/]+", "", path).lstrip("/"))
        if not file.is_file():
            return self.send_error(404)
        content, start = file.read_bytes(), 0
        digest = hashlib.sha1 if file.suffix == ".json" else hashlib.sha256
        tag = f'"{digest(content).hexdigest()}"'
        if self.server.resumes and self.headers.get("If-Range", tag) == tag:
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", len(content) - start)
        self.send_header("ETag", tag)
        self.send_header("X-Repo-Commit", self.server.commit)
        self.end_headers()
        if self.command == "GET":
            body = self.server.spoil(content[start : self.server.stop_at])
            self.server.sent += len(body)
            self.wfile.write(body)

    do_HEAD = do_GET

    def describe(self, name):
        if not (folder := Path("served", name)).is_dir():
            return self.send_error(404)
        files = sorted(filter(Path.is_file, folder.rglob("*")))
        siblings = [{"rfilename": str(file.relative_to(folder))} for file in files]
        self.send_response(200)
        self.end_headers()
        answer = {"id": name, "sha": self.server.commit, "siblings": siblings}
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    """`stop_at` cuts every file off at that byte, `spoil` alters it, and `sent` counts bytes."""
    Path("served").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.sent, server.stop_at, server.resumes = 0, None, True
        server.commit, server.spoil, server.asked = COMMIT, bytes, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
