"""The little of the Hugging Face hub that datasets need, on loopback. Its library is the real one."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

TOKEN = "hf_stand_in"
_PAGE = 3
_ROUTE = re.compile(r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)(?:/(.*))?)?")


class FakeHub(ThreadingHTTPServer):
    """`served` has each range that was read. `faults` are what the next reads of content get: a status, or `cut`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.variables = {"HF_ENDPOINT": self.url, "HF_TOKEN": TOKEN, "NO_PROXY": "127.0.0.1"}
        self.revisions = {}
        self.served = []
        self.faults = []
        self.requests = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def commit(self, dataset, files, configs=None, branch="main"):
        sha = hashlib.sha1(repr((dataset, files, configs)).encode()).hexdigest()
        self.revisions[dataset, branch] = self.revisions[dataset, sha] = (sha, files, configs)
        return sha


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        for name, value in {**headers, "content-length": length or len(body)}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        hub.requests += 1
        if not (route := _ROUTE.fullmatch(url.path)):
            return self.send(404)
        dataset, verb, revision, path = route.groups()
        path, query = unquote(path or ""), parse_qs(url.query)
        if self.headers["authorization"] != f"Bearer {TOKEN}" or (dataset, "main") not in hub.revisions:
            return self.send(401, x_error_code="RepoNotFound")
        if not (found := hub.revisions.get((dataset, unquote(revision or "main")))):
            return self.send(404, x_error_code="RevisionNotFound")
        sha, files, configs = found
        if verb == "tree":
            return self.tree(url.path, files, path, query)
        if verb == "resolve" and "stored" not in query:  # As the hub sends a large file's readers to its store.
            return self.send(302, location=f"{url.path}?stored=1")
        if verb == "resolve":
            return self.content(path, files[path])
        card = {"cardData": {"configs": configs}} if configs else {}
        return self.send(200, json.dumps({"id": dataset, "sha": sha, **card}).encode())

    def tree(self, route, files, folder, query):
        prefix, recursive = f"{folder}/".lstrip("/"), query["recursive"][0]
        under = [path for path in sorted(files) if path.startswith(prefix)]
        if not under:
            return self.send(404, x_error_code="EntryNotFound")
        entries = [{"type": "directory", "path": f"{prefix}empty", "oid": "0", "size": 0}]
        for path in under:
            if recursive == "true" or "/" not in path.removeprefix(prefix):
                entries.append({"type": "file", "path": path, "oid": "0", "size": len(files[path])})
        start = int(query.get("cursor", [0])[0])
        following = f'<{self.server.url}{route}?recursive={quote(recursive)}&cursor={start + _PAGE}>; rel="next"'
        link = {"link": following} if start + _PAGE < len(entries) else {}
        return self.send(200, json.dumps(entries[start : start + _PAGE]).encode(), **link)

    def content(self, path, data):
        first, last = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["range"]).groups())
        piece = data[first : last + 1]
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "cut":
            return self.send(206, piece[:1], len(piece))
        if fault:
            return self.send(fault, data if fault == 200 else b"", retry_after=0)
        self.server.served.append((path, len(piece)))
        return self.send(206, piece)
