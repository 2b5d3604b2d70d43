"""A hub on 127.0.0.1, faithful enough for huggingface_hub, that fails on request.

As on the real one, large files redirect to a second server, and listings come in pages.
"""

import contextlib
import hashlib
import json
import threading
import time
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

PAGE_ENTRIES = 5
PAUSE_SECONDS = 0.5  # long enough for the progress bar to appear


def is_large(name):
    return name.endswith((".safetensors", ".gguf", ".bin"))


def git_hash(data, algorithm="sha1"):
    return hashlib.new(algorithm, b"blob %d\0" % len(data) + data).hexdigest()


def blob_name(name, data):
    return hashlib.sha256(data).hexdigest() if is_large(name) else git_hash(data)


def tree_entry(name, data):
    entry = {"type": "file", "path": name, "size": len(data), "oid": git_hash(data)}
    if is_large(name):
        entry["oid"] = git_hash(b"pointer")
        entry["lfs"] = {"oid": blob_name(name, data), "size": len(data), "pointerSize": 134}
    return entry


@dataclass
class Request:
    on_storage: bool
    subject: str  # "revision", "tree", or the name of a file whose content was asked for
    range: str | None
    authorization: str | None


@dataclass
class Fault:
    """What to do in place of one good answer."""

    status: int | None = None
    headers: dict | None = None  # a value of None leaves that header out
    body: bytes | None = None
    raw: bytes | None = None  # sent as it is, and then the connection ends
    ignores_range: bool = False
    pause_after: int = 0
    cut_after: int | None = None
    hold: threading.Event | None = None  # keeps a cut connection open and silent until set


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def send(self, status, body=b"", headers=None, pause_after=0, cut_after=None):
        self.send_response(status)
        headers = {"Content-Length": len(body), **(headers or {})}
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if pause_after:
            self.wfile.write(body[:pause_after])
            time.sleep(PAUSE_SECONDS)
        if self.command == "GET":
            self.wfile.write(body[pause_after:cut_after])
        self.close_connection = cut_after is not None or headers["Content-Length"] is None

    def answer(self, subject, body, headers=None):
        hub = self.server.hub
        if self.command == "HEAD":
            return self.send(200, body, headers)
        wanted = self.headers["Range"]
        on_storage = self.server is hub.storage
        hub.requests.append(Request(on_storage, subject, wanted, self.headers["Authorization"]))
        fault = hub.faults[subject].pop(0) if hub.faults.get(subject) else Fault()
        if fault.raw is not None:
            self.close_connection = True
            return self.wfile.write(fault.raw)
        if fault.status:
            return self.send(fault.status, b"refused", fault.headers or {"Retry-After": 0})
        status, headers = 200, dict(headers or {})
        body = body if fault.body is None else fault.body
        if wanted and hub.honours_range and not fault.ignores_range:
            first, last = wanted.removeprefix("bytes=").split("-")
            start, end = int(first), min(int(last or len(body)) + 1, len(body))
            end = min(end, start + hub.longest_range)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(body)}"
            status, body = 206, body[start:end]
        hub.served[subject] += len(body)
        headers |= fault.headers or {}
        self.send(status, body, headers, fault.pause_after, fault.cut_after)
        if fault.hold:
            fault.hold.wait(20)

    def answer_tree(self, url, files):
        hub = self.server.hub
        folders = {name.rpartition("/")[0] for name in files} - {""}
        entries = [{"type": "directory", "path": name, "oid": "0" * 40} for name in sorted(folders)]
        entries += [hub.edit_entry(tree_entry(name, files[name])) for name in sorted(files)]
        start = int(parse_qs(url.query).get("cursor", ["0"])[0])
        end, headers = start + PAGE_ENTRIES, {}
        if end < len(entries):
            headers["Link"] = hub.link.format(f"{hub.next_page_url}{url.path}?cursor={end}")
        self.answer("tree", json.dumps(entries[start:end]).encode(), headers)

    def answer_file(self, commit, name, data):
        hub = self.server.hub
        headers = {"X-Repo-Commit": commit, "ETag": f'"{blob_name(name, data)}"'}
        if is_large(name) and self.server is not hub.storage:
            headers |= {"X-Linked-Size": len(data), "Location": hub.storage_url + self.path}
            return self.send(302, b"Found", headers)
        self.answer(name, data, headers)

    def do_CONNECT(self):
        """As a proxy, it wants a password."""
        self.server.hub.requests.append(
            Request(False, "proxy", None, self.headers["Authorization"])
        )
        self.send(407)

    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        parts = [unquote(part) for part in url.path.removeprefix("/api/models").split("/")[1:]]
        repository = "/".join(parts[:2])
        route, revision, *name = parts[2:] or ["revision", "main"]
        if repository in hub.renamed:
            moved = self.path.replace(repository, hub.renamed[repository])
            return self.send(307, headers={"Location": moved})
        if repository not in hub.refs:
            return self.send(404, headers={"X-Error-Code": "RepoNotFound"})
        given = self.headers["Authorization"]
        if hub.token and self.server is not hub.storage and given != f"Bearer {hub.token}":
            return self.send(403 if given else 401)
        commit = hub.refs[repository].get(revision, revision)
        if commit not in hub.commits:
            return self.send(404, headers={"X-Error-Code": "RevisionNotFound"})
        files, name = hub.commits[commit], "/".join(name)
        if route == "revision":
            self.answer("revision", json.dumps({"id": repository, "sha": commit}).encode())
        elif route == "tree":
            self.answer_tree(url, files)
        elif name in files:
            self.answer_file(commit, name, files[name])
        else:
            self.send(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})

    do_HEAD = do_GET


class MockHub:
    def __init__(self):
        self.refs = {}  # repository -> revision -> commit
        self.commits = {}  # commit -> file name -> bytes
        self.renamed = {}
        self.faults = {}  # subject -> the faults of its next requests
        self.requests = []
        self.served = Counter()  # subject -> bytes of its answers
        self.token = None
        self.honours_range = True
        self.longest_range = 1 << 40
        self.link = '<{}>; rel="next"'
        self.edit_entry = lambda entry: entry
        self.servers = []
        self.front, self.url = self.start_server()
        self.storage, self.storage_url = self.start_server()
        self.next_page_url = self.url

    def start_server(self, host="127.0.0.1", port=0, tls=None):
        server = ThreadingHTTPServer((host, port), Handler)
        server.hub = self
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        self.servers.append(server)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        return server, f"{'https' if tls else 'http'}://{host}:{server.server_port}"

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def publish(self, repository, files, revision="main", algorithm="sha1"):
        """Adds a commit, moves `revision` to it, and returns its hash."""
        commit = git_hash(b"commit %d" % len(self.commits), algorithm)
        self.commits[commit] = dict(files)
        self.refs.setdefault(repository, {})[revision] = commit
        return commit

    def fetched(self):
        """The files asked for since the last call, sorted."""
        names = {request.subject for request in self.requests} - {"revision", "tree"}
        self.requests.clear()
        return sorted(names)

    def ranges(self, subject):
        return [request.range for request in self.requests if request.subject == subject]
