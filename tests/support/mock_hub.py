"""A hub on loopback that answers as the real one does, and can be made to fail."""

import hashlib
import json
import re
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

PAGE_SIZE = 7


def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def in_lfs(path):
    return path.endswith((".gguf", ".safetensors", ".bin"))


def etag(path, data):
    return hashlib.sha256(data).hexdigest() if in_lfs(path) else git_hash(data)


def tree_entry(path, data):
    entry = {"type": "file", "path": path, "size": len(data), "oid": git_hash(data)}
    if in_lfs(path):
        entry |= {"oid": git_hash(b"pointer" + data), "lfs": {"oid": etag(path, data), "size": len(data)}}
        entry["lfs"]["pointerSize"] = 130
    return entry


@dataclass
class Request:
    server: str  # "hub" or "storage"
    path: str
    headers: dict


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def reply(self, status, body=b"", headers=None, sent=None):
        """With `sent`, only so many bytes of the body go out, and then the connection closes."""
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])
        self.close_connection = sent is not None

    def send_file(self, data, headers=None, sent=None):
        wanted = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        if not wanted:
            return self.reply(200, data, headers, sent)
        start = int(wanted[1])
        return self.reply(206, data[start:], {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}, sent)

    def do_GET(self):
        hub = self.server.hub
        hub.requests.append(Request(self.server.role, self.path, dict(self.headers)))
        if self.server.role == "storage":
            hub.send_blob(self, hub.blobs[self.path[1:]])
        else:
            hub.answer(self)

    do_HEAD = do_GET


class MockHub:
    """LFS files are redirected to a second server. A test replaces `answer` or `send_blob` to make a fault."""

    def __init__(self, certificate=None):
        self.repos, self.blobs, self.requests, self.servers = {}, {}, [], []
        self.token = None  # which every request must then carry
        self.url, self.storage_url = (self.serve(role, certificate) for role in ("hub", "storage"))

    def serve(self, role, certificate):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.role = self, role
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        self.servers.append(server)
        return f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"

    def close(self):
        while self.servers:
            server = self.servers.pop()
            server.shutdown()
            server.server_close()

    def publish(self, name, files):
        """Makes `files` the newest revision. Gives the repository, whose "sha" and "tree" a test may change."""
        tree = [tree_entry(path, data) for path, data in files.items()]
        tree += [{"type": "directory", "path": path.split("/")[0], "oid": "0" * 40} for path in files if "/" in path]
        self.blobs |= {etag(path, data): data for path, data in files.items()}
        self.repos[name] = {"sha": git_hash(json.dumps(tree).encode()), "tree": tree, "files": files}
        return self.repos[name]

    def downloads(self):
        """The Range header of each request to the storage server, or None."""
        return [request.headers.get("Range") for request in self.requests if request.server == "storage"]

    def send_blob(self, handler, data):
        handler.send_file(data)

    def answer(self, handler):
        url = urlsplit(handler.path)
        name, action, rest = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)/?([^/]*)/?(.*)", url.path).groups()
        if self.token and handler.headers.get("Authorization") != f"Bearer {self.token}":
            return handler.reply(401)
        if name not in self.repos:
            return handler.reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        repo = self.repos[name]
        if action in ("", "revision"):
            return handler.reply(200, json.dumps({"id": name, "sha": repo["sha"]}).encode())
        if action == "tree":
            start = int(parse_qs(url.query).get("cursor", [0])[0])
            end = start + PAGE_SIZE
            link = {"Link": f'<{self.url}{url.path}?cursor={end}>; rel="next"'} if end < len(repo["tree"]) else {}
            return handler.reply(200, json.dumps(repo["tree"][start:end]).encode(), link)

        path = unquote(rest.partition("/")[2])
        if path not in repo["files"]:
            return handler.reply(404, b"{}", {"X-Error-Code": "EntryNotFound"})
        data = repo["files"][path]
        tag = etag(path, data)
        facts = {"X-Repo-Commit": repo["sha"], "X-Linked-Etag": f'"{tag}"', "X-Linked-Size": len(data)}
        if in_lfs(path):
            return handler.reply(302, b"Found", facts | {"Location": f"{self.storage_url}/{tag}"})
        if url.query != "cached":
            return handler.reply(307, b"Moved", facts | {"Location": f"{url.path}?cached"})
        return handler.send_file(data, facts | {"ETag": f'"{tag}"'})
