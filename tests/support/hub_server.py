"""As much of the Hugging Face Hub as its client needs to publish and to download, on loopback."""

import json
import re
from base64 import b64decode
from contextlib import contextmanager
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote, urlsplit

_PATH = re.compile(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(\w+)/[^/]+/?(.*))?")


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.private = {}, {}
        self.received = b""
        """Every request's body, and every file in them decoded."""

    @contextmanager
    def running(self):
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()

    def create(self, name, private):
        self.files[name], self.private[name] = {}, private

    def answer(self, path, body):
        self.received += body
        if path == "/api/validate-yaml":
            return 200, {}
        if path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            if not (exists := name in self.files):
                self.create(name, asked.get("visibility") == "private")
            return 409 if exists else 200, {"url": f"{self.url}/{name}"}
        match = _PATH.fullmatch(path)
        if not match or match[1] not in self.files:
            return 404, {"error": "Repository not found"}
        name, action, file = match.groups()
        files = self.files[name]
        if action == "resolve":
            return 200, files[file]
        if action == "tree":
            entries = ({"path": p, "size": len(c), "oid": _hash(c)} for p, c in files.items())
            return 200, [{"type": "file", **entry} for entry in entries]
        if action == "preupload":
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            return 200, {"files": [{"path": f["path"], **mode} for f in json.loads(body)["files"]]}
        if action == "commit":
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    files[line["value"]["path"]] = b64decode(line["value"]["content"])
                    self.received += files[line["value"]["path"]]
                elif line["key"] == "deletedFile":
                    del files[line["value"]["path"]]
            commit = self.commit(name)
            return 200, {"commitUrl": f"{self.url}/{name}/commit/{commit}", "commitOid": commit}
        about = {"id": name, "private": self.private[name], "sha": self.commit(name)}
        return 200, {**about, "siblings": [{"rfilename": path} for path in files]}

    def commit(self, name):
        return _hash(repr(self.files.get(name)).encode())


class _Handler(BaseHTTPRequestHandler):
    def _answer(self):
        path = unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        status, content = self.server.answer(path, body)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(content)))
        self.send_header("etag", _hash(content))
        self.send_header("x-repo-commit", self.server.commit("/".join(path.split("/")[1:3])))
        if status == 404:
            self.send_header("x-error-code", "RepoNotFound")
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_POST = _answer

    def log_message(self, *_):
        pass


def _hash(content):
    return sha1(content).hexdigest()
