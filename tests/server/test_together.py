"""A request's reply has the same tokens and log probabilities on a busy server as on an idle one, on each device."""

import http.client
import json
import random
import signal
from contextlib import ExitStack, closing

import pytest
from support import embedders
from support.gpu import ON_GPU
from support.server import PATIENCE, Reply, Server
from support.tiny_tokenizers import WORDS

SNAPSHOT_SPACING = 16  # a recurrent model reads at most this much of a repeated prompt again
SCHEMA = {"type": "object", "properties": {"count": {"type": "integer"}, "name": {"type": "string", "maxLength": 9}}}
SAMPLINGS = [
    {"temperature": 0},
    {"temperature": 1},
    {"temperature": 0.8, "top_k": 40, "top_p": 0.9},
    {"temperature": 1.2, "min_p": 0.05, "repeat_penalty": 1.2},
    {"temperature": 0, "frequency_penalty": 0.5, "logit_bias": {"40": 3}},
]


def mixed_requests():
    """Short and long, streamed and whole, with and without shared prefixes, masks and log probabilities."""
    rng = random.Random(5)

    def words(count):
        return " ".join(rng.choices(WORDS.split(), k=count))

    openings = [words(60), words(35), ""]
    for i in range(32):
        opening, question = openings[i % 3], words(rng.choice([1, 4, 30]))
        body = SAMPLINGS[i % 5] | {"seed": i, "max_tokens": rng.randint(1, 90), "return_token_ids": True}
        body |= {"stream": i % 4 < 2, "n": 1 + i % 7 // 6}
        if i % 2:
            yield "/v1/completions", body | {"prompt": opening + question, "logprobs": 2 if i % 3 else None}
            continue
        body["messages"] = [{"role": "user", "content": f"{opening} {question}"}]
        if i % 8 == 0:
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "s", "schema": SCHEMA}}
        yield "/v1/chat/completions", body | ({"logprobs": True, "top_logprobs": 3} if i % 3 else {})


REQUESTS = list(mixed_requests())
# On an idle server its replies start in one step, and together outgrow a small cache. Among others they may take turns.
REQUESTS[-1][1].update(n=8, max_tokens=200, ignore_eos=True, prompt="Once")


def choices(reply):
    """For each choice, all that came for it."""
    assert reply.status == 200, reply.body
    is_stream = reply.headers["Content-Type"].startswith("text/event-stream")
    found = {}
    for chunk in reply.events()[:-1] if is_stream else [reply.json()]:
        for choice in chunk["choices"]:
            found.setdefault(choice["index"], []).append(choice)
    return found


def send_together(server, requests=REQUESTS, read=choices):
    """The server is held still until every request is in its socket."""
    with ExitStack() as stack:
        server.process.send_signal(signal.SIGSTOP)
        connections = []
        for route, body in requests:
            connection = http.client.HTTPConnection(server.host, server.port, timeout=PATIENCE)
            connections.append(stack.enter_context(closing(connection)))
            connection.request("POST", route, json.dumps(body).encode())
        server.process.send_signal(signal.SIGCONT)
        return [read(Reply.of(connection.getresponse())) for connection in connections]


@pytest.fixture(scope="module", params=["cpu", ON_GPU])
def device(request):
    return request.param


@pytest.fixture(scope="module", params=["llama", "gemma3", "qwen35_moe"], ids=["full", "windowed", "recurrent"])
def model(request, tiny_model, device):
    return tiny_model(request.param), "--device", device


@pytest.fixture(scope="module")
def alone(model):
    """One at a time, with no drafts and nothing kept between them."""
    with Server(*model, "--cache-ram", 0, "--parallel", 1, "--draft", "none") as server:
        replies = [choices(server.request("POST", route, body)) for route, body in REQUESTS]
        assert server.metrics()["cached_tokens_total"] == 0
    entries = [entry for reply in replies for parts in reply.values() for entry in parts]
    assert sum(len(entry.get("token_ids") or []) for entry in entries) > 2000
    assert sum(bool(entry["logprobs"]) for entry in entries) > 100
    return replies


def test_requests_sent_together_get_what_each_gets_alone(model, alone):
    with Server(*model, "--batch", 100, "--threads", 2) as server:
        assert send_together(server) == alone
        first = server.metrics()
        assert first["steps_total"] < first["generated_tokens_total"] / 2
        assert send_together(server) == alone
        second = server.metrics()
    computed = first["prompt_tokens_total"] - (second["cached_tokens_total"] - first["cached_tokens_total"])
    assert computed <= SNAPSHOT_SPACING * sum(body["n"] for _, body in REQUESTS) < first["prompt_tokens_total"] / 2


def test_drafts_change_no_reply_and_no_usage(tiny_model, device):
    body = {"prompt": "Once", "max_tokens": 120, "n": 2, "seed": 1, "temperature": 2, "logprobs": 1, "ignore_eos": True}
    body["logit_bias"] = {"40": 100, "41": 97}
    found = {}
    for draft in ("none", "ngram"):
        with Server(tiny_model("llama"), "--device", device, "--draft", draft) as server:
            reply = server.request("POST", "/v1/completions", body).json()
            found[draft] = reply["choices"], reply["usage"]
            metrics = server.metrics()
        assert (0 < metrics["accepted_tokens_total"] < metrics["drafted_tokens_total"]) == (draft == "ngram")
    assert found["ngram"] == found["none"]


def test_replies_that_were_paused_for_memory_end_the_same(model, alone):
    longest = max((body for _, body in REQUESTS[:-1] if "prompt" in body), key=lambda body: len(body["prompt"]))
    with Server(*model) as server:
        server.request("POST", "/v1/completions", longest | {"n": 1, "max_tokens": 200, "ignore_eos": True})
        one_reply = int(server.metrics()["kv_bytes"])
    with Server(*model, "--kv-memory", f"{2 * one_reply}B") as server:
        assert send_together(server, REQUESTS[-1:]) == alone[-1:]
        assert send_together(server) == alone
        metrics = server.metrics()
    assert metrics["pauses_total"] > 0 and metrics["kv_bytes"] <= 2 * one_reply


def test_embeddings_sent_together_get_what_each_gets_alone_and_only_their_own_faults(device, tmp_path):
    bodies = [{"input": embedders.TEXTS[i % 4 : i % 4 + 1 + i % 2], "truncate": i > 40} for i in range(48)]
    bodies[20]["input"] = bodies[44]["input"] = embedders.TEXTS  # the last is too long
    requests = [("/v1/embeddings", body) for body in bodies]
    with Server(embedders.write(tmp_path, "bert_mean"), "--device", device) as server:
        alone = [server.request("POST", route, body).json() for route, body in requests]
        assert [i for i, reply in enumerate(alone) if "error" in reply] == [20]
        assert send_together(server, requests, Reply.json) == alone
