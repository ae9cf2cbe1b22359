"""A client that writes its own bytes, for what no HTTP library would send or do."""

import http.client
import io
import json
import socket

from support.server import PATIENCE, Reply

ENDLESS = {"prompt": "a", "max_tokens": 1 << 19, "ignore_eos": True, "temperature": 0}
SHORT = ENDLESS | {"max_tokens": 4}


def head(path="/v1/completions", *lines, method="POST", host="localhost"):
    return "\r\n".join([f"{method} {path} HTTP/1.1", f"Host: {host}", *lines, "", ""]).encode()


def post(body, *lines, path="/v1/completions"):
    data = json.dumps(body).encode()
    return head(path, f"Content-Length: {len(data)}", *lines) + data


class SharedReader(io.BufferedReader):
    """http.client closes its reader after one reply."""

    def close(self):
        pass


class Wire:
    def __init__(self, server, data=b"", window=None):
        self.socket = socket.socket()
        if window:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.settimeout(PATIENCE)
        self.socket.connect((server.host, server.port))
        self.reader = SharedReader(self.socket.makefile("rb", buffering=0))
        self.send(data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.reader.raw.close()
        self.socket.close()

    def makefile(self, _):
        return self.reader

    def send(self, data):
        self.socket.sendall(data)

    def begin(self, method="POST"):
        """The next reply, with only its head read."""
        response = http.client.HTTPResponse(self, method=method)
        response.begin()
        return response

    def reply(self, method="POST"):
        return Reply.of(self.begin(method))

    def is_closed(self):
        """Waits for the server's next move."""
        return self.reader.read(1) == b""


def exchange(server, data):
    with Wire(server, data) as wire:
        return wire.reply()
