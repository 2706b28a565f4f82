"""A loopback server with the part of the Hugging Face hub's API that transformers uses."""

import hashlib
import http.server
import json
import re
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

FILE_ROUTE = re.compile(r"/(?P<name>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<filename>.+)")
API_ROUTE = re.compile(r"/api/models/(?P<name>[^/]+/[^/]+)(/(?P<action>revision|tree)/(?P<revision>[^/]+))?(/.+)?")


class HubRequestHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        self.server.request_paths.append(path)
        if self.server.is_unavailable:
            return self.write_response(501)  # the client retries the other 5xx codes with backoff
        route = API_ROUTE.fullmatch(path) or FILE_ROUTE.fullmatch(path)
        if route is None or route["name"] not in self.server.repositories:
            return self.write_response(404, headers={"X-Error-Code": "RepoNotFound"})
        snapshots = self.server.repositories[route["name"]]
        prefix = "" if route["revision"] in (None, "main") else route["revision"]
        commit = next((commit for commit in reversed(snapshots) if commit.startswith(prefix)), None)
        if commit is None:
            return self.write_response(404, headers={"X-Error-Code": "RevisionNotFound"})
        if route.re is API_ROUTE:
            body = [] if route["action"] == "tree" else {"id": route["name"], "sha": commit}
            return self.write_response(200, json.dumps(body).encode())
        file = snapshots[commit] / route["filename"]
        if not file.is_file():
            return self.write_response(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        content = file.read_bytes()
        return self.write_response(200, content, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()})

    def do_HEAD(self):
        self.do_GET()

    def write_response(self, status_code, body=b"", headers=None):
        self.send_response(status_code)
        self.send_header("Content-Length", str(len(body)))
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        """Log nothing. Requests are recorded in `request_paths` instead."""


class FakeHub(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}
        self.request_paths = []
        self.is_unavailable = False

    def add_commit(self, name, directory):
        """Serve `directory` as the new head of the repository `name`, and return the commit hash."""
        snapshots = self.repositories.setdefault(name, {})
        commit = hashlib.sha1(f"{name} {len(snapshots)}".encode()).hexdigest()
        snapshots[commit] = directory
        return commit


@contextmanager
def serve_hub():
    with FakeHub() as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
