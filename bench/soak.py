#!/usr/bin/env python3
"""Keep `headrace serve` under many clients for a long time, and check every reply and the memory.

    soak.py model.gguf --clients 64 --seconds 1800 -- --device cuda --cache-ram 256M

A third of the clients leave early, and a ninth read very slowly. Each reply that is read whole must equal the one
that its request gave alone. What follows -- goes to the server. The exit status is 1 if a reply was wrong, the server
held on to anything once the clients had gone, or it did not stop cleanly.
"""

import argparse
import http.client
import json
import random
import socket
import statistics
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from compare import positive
from programs import BUILT_HEADRACE, Failure, Json
from servers import DIRECT, Server, serving

PATIENCE = 3600  # seconds that a server may be silent
WORDS = ["mill", "river", "wheel", "stone", "grain", "turns", "under", "the", "old", "slowly", "é", "水", "7"]
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "string"}}, "required": ["a", "b"]}
# These may differ between two runs of one request.
VARYING = {"id", "item_id", "call_id", "created", "created_at", "completed_at", "timings"}
VARYING |= {"prompt_tokens_details", "input_tokens_details", "input_tokens", "cache_read_input_tokens"}
HELD = ["requests_waiting", "replies_running", "body_bytes"]


@dataclass(frozen=True)
class Request:
    path: str
    body: bytes


def make_request(index: int, length: int) -> Request:
    """Routes take turns, and prompts share a few beginnings, so that prefixes are reused."""
    rng = random.Random(index)
    text = " ".join(random.Random(-(index % 5)).choices(WORDS, k=length // 2) + rng.choices(WORDS, k=length // 4 + 1))
    count, messages = rng.randint(length // 2 + 1, length), [{"role": "user", "content": text}]
    sampled = {"max_tokens": count, "temperature": 0.9, "top_k": 40, "seed": index}
    schema = {"type": "json_schema", "json_schema": {"name": "pair", "schema": SCHEMA}}
    kinds: list[tuple[str, Json]] = [
        ("/v1/chat/completions", sampled | {"messages": messages, "logprobs": True, "top_logprobs": 20}),
        ("/v1/chat/completions", sampled | {"messages": messages, "response_format": schema}),
        # These outgrow the room that they start with, and so pause if the KV cache is small.
        ("/v1/completions", sampled | {"prompt": text, "ignore_eos": True, "n": 2, "max_tokens": 6 * count}),
        ("/v1/completions", sampled | {"prompt": text, "n": 3, "logprobs": 2, "stop": ["the", "."]}),
        ("/v1/messages", {"model": "any", "messages": messages, "max_tokens": count, "temperature": 0}),
        # The store would grow up to its limit, which is not what the memory is watched for.
        ("/v1/responses", {"input": text, "max_output_tokens": count, "temperature": 1, "seed": index, "store": False}),
        ("/tokenize", {"content": text}),
    ]
    path, body = kinds[index % len(kinds)]
    return Request(path, json.dumps(body | {"stream": index % 2 == 0 and path != "/tokenize"}).encode())


def essence(reply: bytes) -> list[object]:
    """What must be the same each time. The choices of a stream may come in any order among each other."""

    def parse(data: bytes) -> Json:
        value: Json = json.loads(data, object_hook=lambda item: {k: v for k, v in item.items() if k not in VARYING})
        return value

    if reply.startswith(b"{"):
        return [parse(reply)]
    events = [parse(line[6:]) for line in reply.split(b"\n") if line.startswith(b"data: {")]
    events.sort(key=lambda event: event["choices"][0]["index"] if event.get("choices") else sys.maxsize)
    return [*events, reply.endswith(b"data: [DONE]\n\n")]


class Connection(http.client.HTTPConnection):
    def __init__(self, url: str, is_slow: bool = False) -> None:
        super().__init__(urlsplit(url).netloc, timeout=PATIENCE)
        self.is_slow = is_slow

    def connect(self) -> None:
        self.sock = socket.socket()
        if self.is_slow:  # or the kernel would read on its behalf
            self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        self.sock.settimeout(PATIENCE)
        self.sock.connect((self.host, self.port))

    def ask(self, request: Request) -> http.client.HTTPResponse:
        self.request("POST", request.path, request.body)
        return self.getresponse()


class Soak:
    def __init__(self, url: str, options: argparse.Namespace) -> None:
        self.url, self.options = url, options
        self.requests = [make_request(index, options.length) for index in range(options.requests)]
        self.alone = {request: self.ask_alone(request) for request in self.requests}
        self.has_ended = threading.Event()

    def ask_alone(self, request: Request) -> list[object]:
        connection = Connection(self.url)
        response = connection.ask(request)
        reply = response.read()
        connection.close()
        if response.status != 200:
            raise Failure(f"{request.path} gave {response.status}: {reply.decode()}")
        return essence(reply)

    def read_whole(self, connection: Connection, request: Request) -> str:
        response, reply = connection.ask(request), b""
        while connection.is_slow and not self.has_ended.wait(0.1) and (part := response.read(256)):
            reply += part
        reply += response.read()
        if response.status == 429:
            time.sleep(0.01)
            return "refused"
        if response.status == 200 and essence(reply) == self.alone[request]:
            return "right"
        print(f"a wrong reply to {request}: {response.status} {reply[:2000]!r}", file=sys.stderr)
        return "wrong"

    def leave_early(self, connection: Connection, request: Request, rng: random.Random) -> str:
        """In the middle of its request, at once after it, a little later, or in the middle of the reply."""
        moment = rng.randrange(4)
        body = request.body[: len(request.body) // 2] if moment == 0 else request.body
        connection.request("POST", request.path, body, {"Content-Length": str(len(request.body))})
        if moment == 3:
            with connection.getresponse() as response:
                response.read(rng.randrange(1, 2000))
        # Both as long as it stays and before it comes back, or these clients would be all the load.
        pause = rng.random() * min(self.options.seconds / 50, 1)
        time.sleep(pause if moment == 2 else 0)
        connection.close()
        self.has_ended.wait(pause)
        return "left"

    def run_client(self, number: int) -> Counter[str]:
        rng, outcomes = random.Random(number), Counter[str]()
        connection = Connection(self.url, is_slow=number % 9 == 1)
        while not self.has_ended.is_set() or outcomes.total() - outcomes["refused"] < 4:
            request = rng.choice(self.requests)
            if number % 3 == 2:
                outcomes[self.leave_early(connection, request, rng)] += 1
                continue
            outcomes[self.read_whole(connection, request)] += 1
            if connection.is_slow:  # the server has been done for long, and may have closed it as idle
                connection.close()
        connection.close()
        return outcomes


def read_metrics(url: str) -> dict[str, float]:
    with DIRECT.open(f"{url}/metrics") as response:
        lines = [line.rsplit(" ", 1) for line in response.read().decode().splitlines() if not line.startswith("#")]
    return {name.removeprefix("headrace_"): float(value) for name, value in lines}


def resident_mib(server: Server) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0]) / 1024


def comes_true(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def soak(server: Server, options: argparse.Namespace) -> Json:
    run, tenths = Soak(server.url, options), []
    with ThreadPoolExecutor(options.clients) as pool:
        clients = [pool.submit(run.run_client, number) for number in range(options.clients)]
        try:
            for tenth in range(1, 11):
                samples = []
                for _ in range(10):
                    for ended in wait(clients, options.seconds / 100, "FIRST_EXCEPTION").done:
                        ended.result()
                    samples.append(resident_mib(server))
                tenths.append(round(statistics.median(samples), 1))
                print(f"{tenth}0%: {tenths[-1]} MiB resident", file=sys.stderr)
        finally:
            run.has_ended.set()
        outcomes = sum((client.result() for client in clients), Counter[str]())
    is_empty = comes_true(lambda: not any(read_metrics(server.url)[name] for name in HELD))
    metrics = read_metrics(server.url)
    return {
        "clients": options.clients,
        "seconds": options.seconds,
        **{name: outcomes[name] for name in ("right", "wrong", "left", "refused")},
        **{name: int(metrics[f"{name}_total"]) for name in ("generated_tokens", "cached_tokens", "pauses")},
        "is_empty_after": is_empty,
        "resident_mib": tenths,
    }


def stop(server: Server) -> None:
    server.process.terminate()
    if server.process.wait() != 0:
        server.log.seek(0)
        lines = [line for line in server.log.read().decode(errors="replace").splitlines() if " total=" not in line]
        raise Failure(f"the server ended with status {server.process.returncode}:\n" + "\n".join(lines))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("model", metavar="MODEL", help="it needs a chat template")
    add("--headrace", type=Path, default=BUILT_HEADRACE, metavar="FILE")
    add("--clients", type=positive, default=64, metavar="N", help="default: 64")
    add("--seconds", type=positive, default=60, metavar="N", help="default: 60")
    add("--requests", type=positive, default=56, metavar="N", help="different ones to draw from (default: 56)")
    add("--length", type=positive, default=64, metavar="N", help="tokens in a usual reply (default: 64)")
    ours = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:ours])
    with serving([options.headrace.resolve(), "serve", options.model, *sys.argv[ours + 1 :]]) as server:
        try:
            report = soak(server, options)
            print(json.dumps(report))
        finally:
            stop(server)
    return 0 if report["wrong"] == 0 and report["is_empty_after"] else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(f"soak.py: {failure}")
