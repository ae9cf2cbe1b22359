"""The short form of bench/soak.py. `make test-threads` runs it under ThreadSanitizer."""

import json
import subprocess
import sys

from support import BUILD, ROOT


def test_a_crowd_of_clients_gets_the_replies_that_each_gets_alone(tiny_model):
    ours = ["--headrace", BUILD / "headrace", "--clients", 12, "--seconds", 1, "--requests", 14, "--length", 16]
    # Tight enough that requests queue and are refused, and replies pause.
    servers = ["--threads", 2, "--parallel", 6, "--queue", 3, "--batch", 32, "--kv-memory", "64K"]
    command = [sys.executable, ROOT / "bench/soak.py", tiny_model("llama"), *ours, "--", *servers]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert (report["wrong"], report["is_empty_after"]) == (0, True)
    assert report["right"] >= 8 * 4
    assert report["left"] >= 4 * 4
