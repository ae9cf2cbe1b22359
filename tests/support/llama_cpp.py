"""Getting results from llama.cpp, in a form that ours can be compared with.

They come from a file or from its server. What its programs print passes through a log that loses entries on a busy
machine.
"""

import http.client
import json
import socket
import struct
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from support import gguf_files, tiny_tokenizers


def exchange(address, route, body=None):
    with closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(300)
        connection.sock.connect(address)
        connection.request("POST" if body else "GET", route, body and json.dumps(body))
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def is_ready(address):
    try:
        return exchange(address, "/health")[0] == 200
    except (FileNotFoundError, ConnectionError):
        return False


def ask_llama_server(program, path, route, body, *options):
    """Starts llama-server for this one request."""
    with tempfile.TemporaryDirectory() as folder:  # not pytest's, whose paths can be too long for a socket
        address, log = f"{folder}/llama.sock", Path(folder) / "log"
        command = [program, "-m", path, "--host", address, "-t", "1", "-c", "512", "--no-warmup", "--fit", "off"]
        with log.open("wb") as output, subprocess.Popen([*command, *options], stdout=output, stderr=output) as server:
            try:
                deadline = time.monotonic() + 300
                while not is_ready(address):
                    assert server.poll() is None and time.monotonic() < deadline, log.read_text(errors="replace")
                    time.sleep(0.02)
                status, reply = exchange(address, route, body)
            finally:
                server.kill()
    assert status == 200, reply
    return reply


def llama_cpp_logits(program, path, scratch, *options, context=160):
    """The tokens that llama-perplexity read, and its logits after the second half of them but the last.

    It saves each row in 16 bits, less a constant, and clipped at 16 below the largest.
    """
    text, saved = scratch / "text", scratch / "logits"
    text.write_text(" ".join(tiny_tokenizers.WORDS.split() * 6))
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off"]
    sizes = ["-c", str(context), "-b", str(context), "--chunks", "1", "-t", "1"]
    done = subprocess.run(
        [program, "-m", path, "-f", text, "--save-all-logits", saved, *sizes, *exact, *options], capture_output=True
    )
    pattern = gguf_files.metadata(path).get("gemma3.attention.sliding_window_pattern")
    if isinstance(pattern, list) and b"GGML_ASSERT(buffer)" in done.stderr:
        pytest.skip("this llama.cpp is too old to read a list of windowed layers")
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    data = saved.read_bytes()
    _, vocabulary, _ = struct.unpack_from("<3i", data, 8)
    row = np.dtype([("step", "<f4"), ("lowest", "<f4"), ("steps", "<u2", vocabulary + vocabulary % 2)])
    rows = np.frombuffer(data, row, offset=20 + 4 * context)
    return np.frombuffer(data, "<i4", context, 20), rows["steps"][:, :vocabulary] * rows["step"][:, None]


def centred(logits):
    clipped = np.maximum(logits, logits.max(axis=1, keepdims=True) - 16)
    return clipped - clipped.mean(axis=1, keepdims=True)
