"""Two replicas under a real Ray, in order and on one cluster. test_wheel.py runs these in a namespace of their own.

tests/python/front/ has the finer cases, which need no Ray.
"""

import os
import select
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
from support import namespace
from support.server import PATIENCE, Client, Reply, Server, wait_until
from support.wire import ENDLESS, Wire, post

KEY = {"Authorization": "Bearer secret"}
PORT = 8080  # the namespace has no other program


def processes():
    """The command line and the parent of each one in the namespace that still runs."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if command := (folder / "cmdline").read_text():
                found[int(folder.name)] = command, int((folder / "stat").read_text().rpartition(")")[2].split()[1])
    return found


def replica(index):
    """The ids of its server and its actor."""
    running = processes()
    actors = [pid for pid, (command, _) in running.items() if command.startswith("ray::") and f"-{index}" in command]
    [found] = [(pid, parent) for pid, (_, parent) in running.items() if parent in actors]
    return found


class Cluster(Client):
    def __init__(self, model):
        super().__init__("127.0.0.1", PORT)
        command = [os.environ["HEADRACE_TEST_PYTHON"], "-m", "headrace.ray", model, "--cpus", "1", "--draft", "none"]
        self.process = subprocess.Popen([*command, "--api-key", "secret"], start_new_session=True)

    def counts(self, name):
        """A metric of each replica that is up."""
        assert self.process.poll() is None
        with suppress(ConnectionError, ValueError):
            metrics = self.metrics(KEY)
            return {i: metrics[key] for i in range(2) if (key := f'{name}{{replica="{i}"}}') in metrics}
        return {}

    def wait_for_both(self):
        wait_until(lambda: time.sleep(0.5) or len(self.counts("steps_total")) == 2, "both replicas")


@pytest.fixture(scope="module")
def model(tiny_model):
    assert namespace.is_inside(), "Ray must not run on the machine's own network"
    return tiny_model("llama", max_position_embeddings=1 << 20)


@pytest.fixture(scope="module")
def cluster(model):
    started = Cluster(model)
    started.wait_for_both()
    return started


@pytest.fixture(scope="module")
def alone(model):
    with Server(model, "--draft", "none") as server:
        yield server


def test_clients_get_what_one_server_gives(cluster, alone):
    asked = {"model": "any", "messages": [{"role": "user", "content": "Grüße"}], "max_tokens": 12}

    def ask(server):
        chat = server.openai(api_key="secret").chat.completions.create(**asked, seed=1, temperature=1, logprobs=True)
        return chat.choices, server.request("GET", "/").body

    assert ask(cluster) == ask(alone)
    assert cluster.request("POST", "/v1/chat/completions", asked).status == 401
    assert cluster.request("GET", "/v1/models", headers=KEY | {"Host": "other.example"}).status == 403
    assert cluster.request("POST", "/v1/completions", b"{" + b" " * (2 << 20), KEY).status == 400
    assert not any("secret" in command for pid, (command, _) in processes().items() if pid != cluster.process.pid)


def test_requests_that_share_a_prefix_go_to_one_replica(cluster):
    def ask(topic, question):
        messages = [{"role": "system", "content": f"Speak of {topic}. " * 20}, {"role": "user", "content": question}]
        reply = cluster.request("POST", "/v1/chat/completions", {"messages": messages, "max_tokens": 1}, KEY)
        return reply.headers["x-headrace-replica"], reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    homes = {topic: ask(topic, "Why?")[0] for topic in ("rivers", "mills")}
    assert set(homes.values()) == {"0", "1"}
    for turn, topic in enumerate(["mills", "mills", "rivers", "mills", "rivers", "rivers"]):
        home, cached = ask(topic, f"And {turn}?")
        assert home == homes[topic] and cached > 100


def test_a_client_that_leaves_stops_its_work(cluster):
    for stream in (False, True):
        with Wire(cluster, post(ENDLESS | {"stream": stream}, "x-api-key: secret")):
            wait_until(lambda: sum(cluster.counts("replies_running").values()) == 1)
        wait_until(lambda: cluster.counts("replies_running") == {0: 0, 1: 0})


@pytest.mark.parametrize("victim", ["server", "actor"])
def test_a_stream_outlives_its_replica_with_every_token_and_serve_replaces_that(cluster, alone, victim):
    asked = {"prompt": f"The {victim} dies. " * 10, "temperature": 1, "ignore_eos": True, "logprobs": 0}
    home = int(cluster.request("POST", "/v1/completions", asked | {"max_tokens": 1}, KEY).headers["x-headrace-replica"])
    asked |= {"max_tokens": 2000, "stream": True, "return_token_ids": True}
    before, (server, actor) = cluster.counts("generated_tokens_total"), replica(home)

    os.kill(server, signal.SIGSTOP)
    with Wire(cluster, post(asked, "x-api-key: secret")) as wire:
        while not select.select([wire.socket], [], [], 0.1)[0]:  # in short runs, so that it is far from the end
            os.kill(server, signal.SIGCONT)
            time.sleep(0.002)
            os.kill(server, signal.SIGSTOP)
        response = wire.begin()
        first = response.readline()
        os.kill(server if victim == "server" else actor, signal.SIGKILL)
        *events, last = Reply(response.status, response.headers, first + response.read()).events()

    *wanted, _ = alone.request("POST", "/v1/completions", asked | {"seed": events[0]["seed"]}).events()
    assert [event["choices"] for event in events] == [event["choices"] for event in wanted]
    assert (last, len({event["id"] for event in events})) == ("[DONE]", 1)
    cluster.wait_for_both()
    assert cluster.counts("generated_tokens_total")[1 - home] == before[1 - home] + 2000
    assert not {server, actor} & set(processes())


def test_ctrl_c_ends_every_process(cluster, alone):
    os.killpg(cluster.process.pid, signal.SIGINT)  # as a terminal sends it
    assert cluster.process.wait(PATIENCE) == 0
    wait_until(lambda: set(processes()) == {os.getpid(), alone.process.pid})


def test_the_last_line_says_why_a_server_did_not_start(model):
    command = [os.environ["HEADRACE_TEST_PYTHON"], "-m", "headrace.ray", model, "--replicas", "1", "--tempp", "1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("headrace: a replica did not start: unknown option '--tempp'")
