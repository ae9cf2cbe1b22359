"""Starts a server that takes --port and answers /health, and stops it again."""

import json
import shlex
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from programs import Failure, Json

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Server:
    url: str
    process: "subprocess.Popen[bytes]"
    log: IO[bytes]


def post(url: str, body: Json) -> Json:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with DIRECT.open(request) as response:
        reply: Json = json.load(response)
    return reply


def is_ready(url: str) -> bool:
    try:
        DIRECT.open(f"{url}/health").close()
    except OSError:
        return False
    return True


@contextmanager
def serving(command: list[object]) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [str(word) for word in (*command, "--port", port)]
    with tempfile.TemporaryFile() as log, subprocess.Popen(words, stdout=log, stderr=log) as process:
        server = Server(f"http://127.0.0.1:{port}", process, log)
        try:
            while not is_ready(server.url):
                if process.poll() is not None:
                    log.seek(0)
                    raise Failure(f"{shlex.join(words)}\ndid not start:\n{log.read().decode(errors='replace')[-1000:]}")
                time.sleep(0.1)
            yield server
        finally:
            process.terminate()
