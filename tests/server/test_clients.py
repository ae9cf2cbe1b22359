"""Clients that leave, stall, wait or crowd in."""

import contextlib
import http.client
import json
import os
import signal

import numpy as np
import pytest
from support import tiny_models
from support.server import Server, wait_until
from support.wire import ENDLESS, SHORT, Wire, exchange, head, post

LEFT = 'requests_total{route="/v1/completions",status="499"}'
HEALTH = head("/health", method="GET")
WORDY = {"stream": True, "logprobs": 20}  # a kilobyte for each token
BAD_TOKEN = 7


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """No test is slow enough to let it fill its context. It fails on reading BAD_TOKEN."""

    def spoil(_, weights):
        weights["model.embed_tokens.weight"][BAD_TOKEN] = np.nan

    settings = {"max_position_embeddings": 1 << 20, "tie_word_embeddings": False}
    return tiny_models.write(tmp_path_factory.mktemp("endless"), "llama", spoil, **settings)


def serve(model, *options):
    return Server(model, "-np", 1, "--queue", 1, "--cache-ram", 0, "--logit-bias", f"{BAD_TOKEN}=-inf", *options)


@pytest.fixture(scope="module")
def narrow(model):
    with serve(model, "--batch", 16) as server:
        yield server


def reach(server, **wanted):
    """Waits until those metrics have those values, and gives them all."""
    return wait_until(lambda: (now := server.metrics()).items() >= wanted.items() and now, wanted)


def rest(server):
    return reach(server, requests_waiting=0, replies_running=0, kv_bytes=0, body_bytes=0, unsent_bytes=0)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("stage", ["prefill", "decode"])
def test_a_client_that_leaves_stops_its_work_within_a_step_and_frees_its_memory(narrow, stage, stream):
    before = rest(narrow)
    moving, prompt = ("steps_total", [9] * 200000) if stage == "prefill" else ("generated_tokens_total", "a")
    with Wire(narrow, post(ENDLESS | {"prompt": prompt, "stream": stream})):
        wait_until(lambda: (now := narrow.metrics())[moving] > before[moving] and now["kv_bytes"] > 0)
    noticed = reach(narrow, **{LEFT: before.get(LEFT, 0) + 1})
    after = rest(narrow)
    assert after["steps_total"] <= noticed["steps_total"] + 1
    assert (after["generated_tokens_total"] == before["generated_tokens_total"]) == (stage == "prefill")


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_answers_429_and_a_client_that_leaves_it_frees_its_place(narrow, stream):
    before = rest(narrow)
    with Wire(narrow, post(ENDLESS)) as first:
        reach(narrow, replies_running=1, requests_waiting=0)
        with Wire(narrow, post(SHORT | {"prompt": [9] * 100, "stream": stream})):
            reach(narrow, requests_waiting=1)
            refused = exchange(narrow, post(SHORT))
            assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
            assert refused.json()["error"]["type"] == "rate_limit_error"
            assert narrow.request("POST", "/tokenize", {"content": "a"}).status == 200
        reach(narrow, requests_waiting=0, replies_running=1)
        with Wire(narrow, post(SHORT)) as next_in_line:
            reach(narrow, requests_waiting=1)
            first.close()
            assert next_in_line.reply().status == 200
    assert rest(narrow)["prompt_tokens_total"] - before["prompt_tokens_total"] < 100


def test_a_reader_that_stalls_holds_up_nobody_and_its_reply_is_not_written_ahead(narrow):
    body = ENDLESS | WORDY | {"max_tokens": 400}
    before = rest(narrow)["generated_tokens_total"]
    with Wire(narrow, post(body), window=2048) as slow:
        reach(narrow, generated_tokens_total=before + 400)
        quick = exchange(narrow, post(body))
        assert narrow.metrics()["body_bytes"] == len(json.dumps(body))  # its job is still in hand
        late = slow.reply()
    assert [event["choices"] for event in late.events()[:-1]] == [event["choices"] for event in quick.events()[:-1]]


def test_what_waits_for_slow_readers_is_bounded_in_all(model):
    large = post({"tokens": [300] * 100000}, path="/detokenize")
    with serve(model, "--max-unsent", "256K") as server:
        with Wire(server, post(ENDLESS | WORDY | {"max_tokens": 50000}), window=2048):
            server.expect(r"^Dropping a slow reader.*\n.* POST /v1/completions 408 ")
            rest(server)
        size = len(exchange(server, post({"tokens": [300] * 1000}, path="/detokenize")).body) * 100
    with serve(model, "--max-unsent", f"{size * 3 // 2}B") as server, Wire(server, large, window=2048) as stalled:
        wait_until(lambda: server.metrics()["unsent_bytes"] > size * 3 // 4)
        with Wire(server, large, window=2048) as fresh:
            server.expect(r"POST /detokenize 408 ")
            assert fresh.reply().json()["content"]
        with pytest.raises(http.client.IncompleteRead):
            stalled.reply()
        rest(server)


def test_past_the_limit_of_connections_an_idle_one_goes_or_else_the_new_one_is_told(model):
    with serve(model, "--max-connections", 2) as server, contextlib.ExitStack() as stack:
        busy, idle = (stack.enter_context(Wire(server, data)) for data in (HEALTH[:-1], HEALTH))
        assert idle.reply().status == 200
        stack.enter_context(Wire(server, HEALTH[:-1]))
        assert idle.is_closed()
        refused = exchange(server, post(SHORT))
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        assert "--max-connections" in refused.json()["error"]["message"]

        crowd = [stack.enter_context(Wire(server, HEALTH)) for _ in range(100)]
        assert {wire.reply().status for wire in crowd} == {200}
        busy.send(b"\n" + post(SHORT))
        assert [busy.reply().status, busy.reply().status] == [200, 200]


@pytest.fixture(scope="module")
def impatient(model):
    with serve(model, "--timeout", 0.1) as server:
        yield server


def arrive(server, data, **options):
    """The server is held until the bytes are there, so that a busy machine does not make this client late."""
    server.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)
    try:
        return Wire(server, data, **options)
    finally:
        server.process.send_signal(signal.SIGCONT)


def test_a_client_that_goes_silent_is_closed(impatient):
    with contextlib.ExitStack() as stack:
        parts = (b"", HEALTH, HEALTH[:-1], post(SHORT)[:-1])
        new, served, in_head, in_body = (stack.enter_context(arrive(impatient, data)) for data in parts)
        assert [wire.reply().status for wire in (served, in_head, in_body)] == [200, 408, 408]
        assert all(wire.is_closed() for wire in (new, served, in_head, in_body))


def test_a_request_has_a_limit_on_its_whole_time(model):
    with serve(model, "--receive-timeout", 0.05, "--timeout", 1e6) as server, Wire(server, HEALTH[:-1]) as wire:
        assert "--receive-timeout" in wire.reply().json()["error"]["message"]


def test_a_reader_that_takes_nothing_is_dropped_with_its_work(impatient):
    with arrive(impatient, post(ENDLESS | {"stream": True}), window=2048) as stalled:
        assert stalled.begin().status == 200
        impatient.expect(r"POST /v1/completions 408 prompt=")
        with arrive(impatient, post(SHORT)) as wire:
            assert wire.reply().status == 200


def test_work_is_not_idle_and_a_stream_that_waits_gets_comments_and_then_its_fault(impatient):
    def is_running():
        with arrive(impatient, head("/metrics", method="GET")) as wire:
            return b"waiting 0\n" in (metrics := wire.reply().body) and b"running 1\n" in metrics

    wait_until(lambda: not is_running())
    with arrive(impatient, post(ENDLESS)) as first:
        wait_until(is_running)
        with arrive(impatient, post(SHORT | {"prompt": [BAD_TOKEN], "stream": True})) as waiting:
            stream = waiting.begin()
            assert (stream.status, stream.read(42)) == (200, b": keep-alive\n\n" * 3)
            first.close()
            event, data = stream.read().split(b"\n")[-4:-2]
    assert event == b"event: error"
    assert "NaN" in json.loads(data.removeprefix(b"data: "))["error"]["message"]
    impatient.expect(r"POST /v1/completions 500 ")
