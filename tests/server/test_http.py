"""HTTP itself: framing, routing, guards, sizes, the log and the metrics."""

import contextlib
import http.client
import json
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.server import Server, wait_until
from support.wire import SHORT, Wire, exchange, head, post

BODY = json.dumps(SHORT).encode()
MAX_BODY = 256 << 10
KEY = {"Authorization": "Bearer first-key"}


@pytest.fixture(scope="module")
def plain(tiny_model):
    with Server(tiny_model("llama"), "--max-body", "256K", "--alias", "mill/é 1") as server:
        yield server


@pytest.fixture(scope="module")
def guarded(tiny_model):
    options = ["--allow-origin", "https://app.example/,chrome-extension://*", "--allow-host", "*.lan.example"]
    with Server(tiny_model("llama"), *options, env={"HEADRACE_API_KEY": "first-key,second-key\n"}) as server:
        yield server


def text_of(reply):
    assert reply.status == 200, reply.body
    return reply.json()["choices"][0]["text"]


def message_of(reply, status):
    assert (reply.status, reply.headers["Content-Type"]) == (status, "application/json"), reply.body
    return reply.json()["error"]["message"]


@pytest.fixture(scope="module")
def expected(plain):
    return text_of(plain.request("POST", "/v1/completions", SHORT))


def chunked(*parts):
    return head("/v1/completions", "Transfer-Encoding: chunked") + b"".join(parts)


@pytest.mark.parametrize(
    "data",
    [
        chunked(b"3;a=b\r\n", BODY[:3], b"\r\n%X\r\n" % (len(BODY) - 3), BODY[3:], b"\r\n0\r\nA: b\r\n\r\n"),
        b"\r\n" + post(SHORT) + b"\r\n",
        post(SHORT).replace(b"\r\n", b"\n"),
        post(SHORT).replace(b"Content-Length: ", b"content-LENGTH:\t0"),
        post(SHORT, "Cookie: " + "a" * 30000),
        post(SHORT, path="http://localhost:1/v1/completions"),
        post(SHORT, path="/completions?beta=true"),
        post(SHORT, path="/v1//completions/"),
    ],
    ids=["chunked", "blank lines", "bare LF", "case", "cookies", "whole URL", "query and no v1", "slashes"],
)
def test_forms_of_one_request_give_one_reply_and_keep_the_connection(plain, expected, data):
    with Wire(plain, data) as wire:
        assert text_of(wire.reply()) == expected
        for start in range(0, len(data), step := len(data) // 200 + 1):
            wire.send(data[start : start + step])
        assert text_of(wire.reply()) == expected


def test_requests_that_are_sent_ahead_are_answered_in_order(plain, expected):
    requests = [post(SHORT | {"stream": True}), head("/health", method="HEAD"), head("/none", method="GET")]
    with Wire(plain, b"".join(requests) + post(SHORT, "Connection: close")) as wire:
        stream = wire.reply()
        assert stream.headers.get_content_type() == "text/event-stream"
        assert "".join(event["choices"][0]["text"] for event in stream.events()[:-1]) == expected
        assert wire.reply("HEAD").headers["Content-Length"] == str(len(plain.request("GET", "/health").body))
        assert wire.reply().status == 404
        assert text_of(wire.reply()) == expected
        assert wire.is_closed()


def test_a_stream_over_http_1_0_ends_with_its_connection(plain):
    stream = exchange(plain, post(SHORT | {"stream": True}).replace(b"HTTP/1.1", b"HTTP/1.0"))
    assert "Transfer-Encoding" not in stream.headers
    assert stream.body.endswith(b"data: [DONE]\n\n")


def test_a_body_is_asked_for_only_if_its_head_is_accepted(plain, expected):
    with Wire(plain, head("/v1/completions", "Expect: 100-continue", f"Content-Length: {len(BODY)}")) as wire:
        assert wire.reader.read(25) == b"HTTP/1.1 100 Continue\r\n\r\n"
        wire.send(BODY)
        assert text_of(wire.reply()) == expected
        wire.send(head("/v1/completions", "Expect: 100-continue", f"Content-Length: {MAX_BODY + 1}"))
        assert wire.reader.readline().startswith(b"HTTP/1.1 413 ")


def test_a_client_that_has_stopped_sending_still_gets_a_light_reply(plain):
    with Wire(plain, head("/v1/models/mill%2F%C3%A9%201", method="GET")) as wire:
        wire.socket.shutdown(socket.SHUT_WR)
        assert wire.reply().json()["id"] == "mill/é 1"


@pytest.mark.parametrize(
    ("data", "status", "cause"),
    [
        (b"\x16\x03\x01\x02\x00", 400, "not https://"),
        (b"GET /health\r\n\r\n", 400, "does not start with"),
        (b"GET /health HTTP/1.1\r\n\r\n", 400, "Host header is missing"),
        (b"GET /health HTTP/2.0\r\n\r\n", 505, "HTTP/1.1"),
        (post(SHORT, "Host: other"), 400, "sent twice"),
        (post(SHORT, "Content-Length: 1"), 400, "sent twice"),
        (post(SHORT, "Transfer-Encoding: chunked"), 400, "cannot go with Content-Length"),
        (post(SHORT, "Name : value"), 400, "Name: value"),
        (post(SHORT, "A: b", " folded"), 400, "on one line"),
        (post(SHORT, "Origin: a\rb"), 400, "on one line"),
        (post(SHORT, "A: b\0c"), 400, "on one line"),
        (post(SHORT, "Content-Encoding: gzip"), 415, "uncompressed"),
        (post(SHORT, "Expect: more"), 417, "100-continue"),
        (post(SHORT, "Cookie: " + "a" * 65536), 431, "65536"),
        (head("/v1/completions", "Content-Length: -1"), 400, "whole number"),
        (head("/v1/completions", f"Content-Length: {2**64 + 1}"), 413, "--max-body"),
        (head("/v1/completions", "Transfer-Encoding: gzip, chunked"), 501, "only be chunked"),
        (chunked(b"0x1\r\n"), 400, "chunks"),
        (chunked(b"1\r\nab\r\n"), 400, "chunks"),
        (chunked(b"1" * 5000), 400, "chunks"),
        (chunked(b"10000000000000001\r\n"), 413, "--max-body"),
        (chunked(*[b"1000\r\n" + b" " * 4096 + b"\r\n"] * 65), 413, "--max-body"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_malformed_request_is_told_why_and_its_connection_closed(plain, data, status, cause):
    with Wire(plain, data) as wire:
        assert cause in message_of(wire.reply(), status)
        assert wire.is_closed()


def test_the_largest_body_is_taken_and_a_sender_of_more_gets_to_read_why_not(plain, expected):
    assert text_of(plain.request("POST", "/v1/completions", BODY.ljust(MAX_BODY))) == expected
    assert str(MAX_BODY) in message_of(plain.request("POST", "/v1/completions", BODY.ljust(16 << 20)), 413)


def test_deep_nesting_is_refused(plain):
    assert "200" in message_of(plain.request("POST", "/v1/completions", b"[" * 100000), 400)


def test_all_bodies_together_are_limited_and_small_ones_still_pass(plain, expected):
    large = head("/v1/completions", f"Content-Length: {MAX_BODY}") + BODY.ljust(MAX_BODY)
    with contextlib.ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(Wire(plain, large[:-1]))
        wait_until(lambda: plain.metrics()["body_bytes"] == 8 * (MAX_BODY - 1))
        refused = exchange(plain, large)
        assert "large requests" in message_of(refused, 503)
        assert refused.headers["Retry-After"] == "1"
        assert text_of(exchange(plain, post(SHORT))) == expected
    wait_until(lambda: plain.metrics()["body_bytes"] == 0)
    assert text_of(exchange(plain, large)) == expected


def test_a_wrong_path_or_method_is_refused_in_the_form_of_its_api(plain):
    assert "/v1/none" in message_of(plain.request("GET", "/v1/none"), 404)
    assert "OpenAI's" in message_of(plain.request("POST", "/api/chat", {}), 404).split("Ollama's")[1]
    assert "/v1/completions" in message_of(plain.request("POST", "/completion", {}), 404)
    for method, path in (("POST", "/v1/responses/compact"), ("GET", "/v1/responses/resp_1/input_items")):
        assert "no route" in message_of(plain.request(method, path), 404)
    assert "escapes" in message_of(plain.request("GET", "/v1/models/a%00"), 400)
    wrong = plain.request("GET", "/v1/chat/completions")
    assert "takes POST" in message_of(wrong, 405)
    assert wrong.headers["Allow"] == "POST, OPTIONS"
    assert plain.request("PUT", "/health").headers["Allow"] == "GET, HEAD, OPTIONS"
    assert plain.request("GET", "/v1/messages").json()["type"] == "error"
    doubled = plain.request("POST", "/v1/v1/messages", {}, {"anthropic-version": "2023-06-01"}).json()
    assert (doubled["type"], doubled["error"]["type"]) == ("error", "not_found_error")


def test_localhost_answers_over_ipv6_too(plain):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with contextlib.closing(http.client.HTTPConnection("::1", plain.port)) as connection:
        connection.request("GET", "/v1/health")
        assert json.load(connection.getresponse()) == {"status": "ok"}


def test_a_foreign_host_is_refused_unless_allowed(plain, guarded):
    request = head("/health", method="GET", host="llm.lan.example:8080")
    assert "--allow-host" in message_of(exchange(plain, request), 403)
    assert exchange(guarded, request).status == 200
    assert exchange(plain, head("http://llm.lan.example/health", method="GET")).status == 403


@pytest.mark.parametrize("origin", ["https://app.example.net", "http://app.example", "null", "http://127.0.0.1:1"])
def test_a_foreign_origin_is_refused(plain, guarded, origin):
    for server in (plain, guarded):
        for method in ("POST", "OPTIONS"):
            reply = server.request(method, "/v1/completions", SHORT, KEY | {"Origin": origin})
            assert "--allow-origin" in message_of(reply, 403)
            assert "Access-Control-Allow-Origin" not in reply.headers


def test_its_own_origin_and_the_allowed_ones_get_cors(guarded):
    for origin in (guarded.url, "https://app.example", "chrome-extension://abc"):
        asked = {"Origin": origin, "Access-Control-Request-Headers": "authorization, x-stainless-os"}
        preflight = guarded.request("OPTIONS", "/v1/completions", headers=asked)
        assert preflight.headers["Access-Control-Allow-Headers"] == "authorization, x-stainless-os"
        assert "POST" in preflight.headers["Access-Control-Allow-Methods"]
        stream = guarded.request("POST", "/v1/completions", SHORT | {"stream": True}, KEY | {"Origin": origin})
        keyless = guarded.request("POST", "/v1/completions", SHORT, {"Origin": origin})
        for reply, status in ((preflight, 204), (stream, 200), (keyless, 401)):
            assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (status, origin)


def test_all_but_health_and_the_page_needs_a_key(guarded):
    for headers in (KEY, {"Authorization": "bearer  second-key"}, {"x-api-key": "second-key", "Authorization": "x"}):
        assert guarded.request("GET", "/v1/models", headers=headers).status == 200
    for wrong in ("", "first-ke", "first-key1", "First-key", "first-key,second-key"):
        assert "wrong" in message_of(guarded.request("GET", "/v1/models", headers={"x-api-key": wrong}), 401)
    for path in ("/v1/models", "/models", "/metrics", "/none", "/health/../models"):
        reply = guarded.request("GET", path)
        assert "missing" in message_of(reply, 401)
        assert reply.headers["WWW-Authenticate"] == "Bearer"
    assert guarded.request("POST", "/v1/messages", {}).json()["error"]["type"] == "authentication_error"
    assert [guarded.request("GET", path).status for path in ("/health", "/")] == [200, 200]


def test_the_log_has_a_line_for_a_request_and_nothing_that_a_client_wrote(guarded):
    guarded.request("SECRET", "/secret?secret", headers={"Authorization": "Bearer secret"})
    guarded.request("GET", "/v1/models/secret", headers=KEY)
    guarded.request("GET", "/health", headers={"Origin": "http://secret"})
    guarded.request("POST", "/v1/chat/completions", {"messages": [{"role": "secret"}]}, KEY)
    reply = guarded.request("POST", "/v1/completions", SHORT | {"prompt": "secret", "n": 2}, KEY)
    prompt, name = reply.json()["usage"]["prompt_tokens"], reply.headers["X-Request-Id"]
    guarded.expect(rf"Z POST /v1/completions 200 prompt={prompt} cached=\d+ generated=8 queue=.* first=.* id={name}$")
    assert "GET /v1/models/{id} 404" in guarded.log
    assert "secret" not in guarded.log.lower()
    assert "-key" not in guarded.log


def test_prometheus_reads_the_metrics_and_they_count_a_request(plain):
    def read():
        families = text_string_to_metric_families(plain.request("GET", "/metrics").body.decode())
        samples = (sample for family in families if family.type != "unknown" for sample in family.samples)
        return {(s.name.removeprefix("headrace_"), *s.labels.values()): s.value for s in samples}

    before = read()
    usage = plain.request("POST", "/completions", SHORT).json()["usage"]
    plain.request("GET", "/completions")
    after = read()
    grown = {key: value - before.get(key, 0) for key, value in after.items()}
    assert grown["requests_total", "/v1/completions", "200"] == grown["requests_total", "/v1/completions", "405"] == 1
    assert (grown["prompt_tokens_total",], grown["generated_tokens_total",]) == (usage["prompt_tokens"], 4)
    for name in ("queue_seconds", "time_to_first_token_seconds", "request_seconds"):
        assert grown[f"{name}_count",] == grown[f"{name}_bucket", "+Inf"] == 1
        buckets = [value for key, value in after.items() if key[0] == f"{name}_bucket"]
        assert buckets == sorted(buckets)
