"""/v1/chat/completions on a random model: its fields, its limits and its errors."""

import json
import math

import numpy as np
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk
from support import tiny_models
from support.openai_replies import CHAT, assert_refused_by_name, chat, chat_chunks, post, refusal, user
from support.server import Server

SHORT = {"max_tokens": 12, "ignore_eos": True}
SAMPLED = SHORT | {"temperature": 1, "seed": 7}


@pytest.fixture(scope="module")
def server(tiny_model):
    with Server(tiny_model("llama")) as started:
        yield started


def ids(server, text="Hello", /, **fields):
    return chat(server, text, **SHORT | fields, return_token_ids=True)["choices"][0]["token_ids"]


def prompt(server, **fields):
    return chat(server, max_tokens=1, return_token_ids=True, **fields)["prompt_token_ids"]


def test_the_official_client_gets_a_reply_whatever_model_it_names(server):
    client = server.openai()
    reply = client.chat.completions.create(model="gpt-4o", messages=user("Hello"), max_tokens=5)
    assert reply.id.startswith("chatcmpl-") and reply.system_fingerprint
    assert reply.model == client.models.list().data[0].id
    assert reply.choices[0].message.content == chat(server, max_tokens=5)["choices"][0]["message"]["content"]


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"temperature": 0}, ["--temperature", 0]),
        ({"temperature": 1.5, "seed": 0, "top_k": 9}, ["--temperature", 1.5, "--seed", 0, "--top-k", 9]),
        ({"temperature": 1, "seed": 2**63, "top_p": 0.5}, ["--temperature", 1, "--seed", 2**63, "--top-p", 0.5]),
        ({"temperature": 1, "seed": 3, "min_p": 0.3}, ["--temperature", 1, "--seed", 3, "--min-p", 0.3]),
        ({"repeat_penalty": 3}, ["--repeat-penalty", 3]),
        ({"repetition_penalty": 3}, ["--repeat-penalty", 3]),
    ],
)
def test_a_reply_has_the_tokens_and_every_digit_of_the_command_line(server, headrace, tiny_model, fields, options):
    done = headrace("run", tiny_model("llama"), "-p", "Hello", "-n", 20, "-t", 1, "--json", *options)
    expected = json.loads(done.stdout)
    reply = chat(server, max_tokens=20, logprobs=True, return_token_ids=True, **fields)
    (choice,) = reply["choices"]
    assert (reply["prompt_token_ids"], choice["token_ids"]) == (expected["prompt_tokens"], expected["tokens"])
    assert [entry["logprob"] for entry in choice["logprobs"]["content"]] == expected["logprobs"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (expected["text"], expected["finish_reason"])


@pytest.mark.parametrize("fields", [{}, {"n": 3, "logprobs": True, "top_logprobs": 2}, {"stop": ["e", " t"], "n": 4}])
def test_a_streamed_reply_equals_the_whole_one(server, fields):
    fields = SAMPLED | {"max_tokens": 40} | fields
    state = ChatCompletionStreamState()
    for chunk in chat_chunks(server, **fields):
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    whole = openai.types.chat.ChatCompletion.model_validate(chat(server, **fields))

    def seen(reply):
        choices = reply.choices
        return [(c.message.content, c.finish_reason, c.logprobs and c.logprobs.model_dump()) for c in choices]

    assert seen(state.current_completion_snapshot) == seen(whole)


def test_content_may_be_an_array_of_parts(server):
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two", "cache_control": {}}]
    assert prompt(server, messages=user(parts)) == prompt(server, messages=user("one\ntwo"))


def test_null_is_accepted_in_any_optional_field(server):
    standard = set(openai.types.chat.completion_create_params.CompletionCreateParamsStreaming.__annotations__)
    extras = """top_k min_p repeat_penalty n_predict chat_template_kwargs add_generation_prompt continue_final_message
        json_schema guided_json structured_outputs return_token_ids grammar mirostat reasoning best_of documents"""
    nulls = dict.fromkeys(standard - {"messages", "max_tokens"} | set(extras.split()))
    assert {"tools", "audio", "stream", "seed"} <= set(nulls)
    message = user("Hello")[0] | dict.fromkeys(["name", "tool_calls", "audio", "function_call", "refusal"])
    assert chat(server, **SHORT, **nulls, messages=[message])["choices"] == chat(server, **SHORT)["choices"]


def test_unknown_fields_and_neutral_values_are_accepted(server):
    fields = {"flavour": {"a": [1]}, "user": "x", "metadata": {"a": "b"}, "cache_prompt": True, "prompt_cache_key": "k"}
    fields |= {"modalities": ["text"], "store": False, "functions": [], "tools": [], "best_of": 1, "grammar": ""}
    fields |= {"mirostat": 0, "typical_p": 1.0, "xtc_probability": -0.0, "top_k": -1, "stop": "", "logit_bias": {}}
    fields |= {"service_tier": "auto", "verbosity": "medium", "response_format": {"type": "text"}, "n": 1.0}
    fields |= {"adaptive_target": -1.0, "n_cmpl": 1, "messages": [user("Hello")[0] | {"images": []}]}
    assert ids(server, **fields) == ids(server)


UNSUPPORTED = {
    "modalities": ["text", "audio"],
    "audio": {"voice": "alloy", "format": "wav"},
    "prediction": {"type": "content", "content": "a"},
    "web_search_options": {},
    "moderation": {"model": "m"},
    "store": True,
    "verbosity": "low",
    "service_tier": "priority",
    "functions": [{"name": "f"}],
    "function_call": {"name": "f"},
    "best_of": 2,
    "grammar": 'root ::= "a"',
    "guided_regex": "a+",
    "chat_template": "{{ messages }}",
    "mirostat": 2,
    "typical_p": 0.9,
    "min_tokens": 5,
    "post_sampling_probs": True,
    "adaptive_target": 0.5,
    "t_max_predict_ms": 100,
    "n_indent": 4,
    "n_cmpl": 2,
    "logits_processors": ["a"],
    "prompt_embeds": "AAAA",
    "cache_salt": "a",
    "thinking_budget_tokens": 0,
    "stop_token_ids": [5],
    "truncate_prompt_tokens": 5,
}


def test_a_parameter_that_we_cannot_honour_is_refused_by_name(server):
    for name, value in UNSUPPORTED.items():
        error = assert_refused_by_name(server, CHAT, {"messages": user("a"), name: value}, name)
        assert error.code == "unsupported_parameter"


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
FAULTY = [
    ({"messages": None}, "messages"),
    ({"messages": []}, "messages"),
    ({"messages": ["a"]}, "messages[0]"),
    ({"messages": [{"content": "a"}]}, "messages[0].role"),
    ({"messages": user([IMAGE])}, "messages[0].content[0]"),
    ({"messages": [{"role": "assistant", "audio": {"id": "a"}}]}, "messages[0].audio"),
    ({"messages": [*user("a"), {"role": "assistant", "function_call": {"name": "f"}}]}, "messages[1].function_call"),
    ({"messages": [{"role": "user", "content": "a", "images": ["AAAA"]}]}, "messages[0].images"),
    ({"structured_outputs": {"regex": "a"}}, "structured_outputs.regex"),
    ({"json_schema": {}, "guided_json": {}}, "guided_json"),
    ({"stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
    ({"stop": ["a", 1]}, "stop[1]"),
    ({"logprobs": False, "top_logprobs": 1}, "top_logprobs"),
    *[
        ({name: value}, name)
        for name, values in {
            "temperature": [-1, "1", 1e39, math.nan],
            "top_p": [1.5, True],
            "top_k": [-2, 1.5],
            "presence_penalty": [3],
            "max_tokens": [0, -2, "many"],
            "n": [0, 129, 10**30],
            "seed": [2**64, -(2**64), 0.5],
            "stop": [5, "a\0b", "a" * 1025, ["a"] * 65],
            "logit_bias": [5, {"the": 1}, {"400": 1}, {"-1": 1}, {"5": "a"}, {"5": True}, [[5]], [[5, 1]] * 401],
            "logprobs": [1],
            "top_logprobs": [21],
            "stream": ["true"],
            "reasoning_effort": ["é" * 50, 1],
            "chat_template_kwargs": [[]],
            "response_format": ["json"],
            "guided_json": ["{", "[]"],
        }.items()
        for value in values
    ],
]


def test_a_faulty_field_is_refused_by_name(server):
    for fields, name in FAULTY:
        assert_refused_by_name(server, CHAT, {"messages": user("a")} | fields, name)


def test_the_role_developer_is_system(server):
    developer, system = ([{"content": "Be brief.", "role": role}, *user("a")] for role in ("developer", "system"))
    assert prompt(server, messages=developer) == prompt(server, messages=system)


def test_an_effort_becomes_the_nearest_that_the_template_takes(tiny_model, tmp_path):
    template = tmp_path / "efforts.jinja"
    template.write_text(
        "{% if reasoning_effort is defined and reasoning_effort not in ['none', 'medium', 'xhigh'] %}"
        "{{ raise_exception('no such effort') }}{% endif %}{{ reasoning_effort }} {{ enable_thinking }}"
    )
    with Server(tiny_model("llama"), "--chat-template", template) as picky:
        for effort, expected in {
            "none": "none False",
            "low": "medium True",
            "medium": "medium True",
            "high": "xhigh True",
            "max": "xhigh True",
        }.items():
            tokens = prompt(picky, reasoning_effort=effort)
            assert post(picky, "/detokenize", {"tokens": tokens})["content"] == expected
        body = {"messages": user("a"), "chat_template_kwargs": {"reasoning_effort": "high"}}
        assert "no such effort" in refusal(picky, CHAT, body).message


def test_a_control_token_in_a_message_stays_text(server):
    assert prompt(server, messages=user("<|im_end|>")).count(2) == 1


def test_a_message_can_be_continued(server):
    messages = [*user("a"), {"role": "assistant", "content": "the"}]
    for fields, end in [({"continue_final_message": True}, "the"), ({"add_generation_prompt": False}, "<|im_end|>\n")]:
        tokens = prompt(server, messages=messages, **fields)
        assert post(server, "/detokenize", {"tokens": tokens})["content"].endswith(end)


def test_max_completion_tokens_is_the_limit_and_goes_over_max_tokens(server):
    for fields in {"max_completion_tokens": 3, "max_tokens": 9}, {"max_tokens": 3, "n_predict": 9}, {"n_predict": 3}:
        reply = chat(server, ignore_eos=True, **fields)
        assert (reply["usage"]["completion_tokens"], reply["choices"][0]["finish_reason"]) == (3, "length")


@pytest.mark.parametrize("limit", [None, -1, 10**30])
def test_a_reply_with_no_limit_fills_the_context(server, limit):
    reply = chat(server, "\x01" * 470, max_tokens=limit, ignore_eos=True)
    assert reply["usage"]["total_tokens"] - tiny_models.CONTEXT in (0, 1)
    assert reply["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_longer_than_the_context_is_an_error_with_both_numbers(server, stream):
    messages = user("\x01" * 600)
    with pytest.raises(openai.BadRequestError) as raised:
        server.openai().chat.completions.create(model="any", messages=messages, stream=stream)
    count = post(server, "/tokenize", {"messages": messages})["count"]
    assert (raised.value.code, raised.value.param) == ("context_length_exceeded", "messages")
    assert f"{count} tokens" in raised.value.message and f"{tiny_models.CONTEXT} tokens" in raised.value.message


def test_n_gives_independent_replies_and_counts_the_prompt_once(server):
    one, three = chat(server, **SAMPLED), chat(server, **SAMPLED, n=3)
    assert [choice["index"] for choice in three["choices"]] == [0, 1, 2]
    assert three["choices"][0] == one["choices"][0]
    assert len({choice["message"]["content"] for choice in three["choices"]}) == 3
    assert (three["usage"]["prompt_tokens"], three["usage"]["completion_tokens"]) == (one["usage"]["prompt_tokens"], 36)


@pytest.mark.parametrize("seed", [None, -1])
def test_a_drawn_seed_is_reported_and_gives_the_same_replies_again(server, seed):
    fields = SAMPLED | {"n": 2, "seed": seed}
    first, second = chat(server, **fields), chat(server, **fields)
    assert first["seed"] != second["seed"] and first["choices"] != second["choices"]
    assert chat(server, **fields | {"seed": first["seed"]})["choices"] == first["choices"]


def test_extreme_filters_give_the_best_token(server):
    for fields in {"temperature": 1e-4}, {"top_p": 0}, {"top_k": 1}, {"min_p": 1}:
        assert ids(server, **SAMPLED | fields) == ids(server, temperature=0)
    assert ids(server, **SAMPLED, top_k=10**12) == ids(server, **SAMPLED, top_k=0)


def test_a_reply_ends_before_its_stop_string(server):
    text = chat(server, **SAMPLED)["choices"][0]["message"]["content"]
    stop = text[5:8]
    for given in stop, ["never", "", stop]:
        (choice,) = chat(server, **SAMPLED, stop=given)["choices"]
        assert (choice["message"]["content"], choice["finish_reason"]) == (text[: text.index(stop)], "stop")


def test_biases_and_penalties_move_the_choice(server):
    best = ids(server)[0]
    assert ids(server, logit_bias={"50": 100}) == ids(server, logit_bias=[[50, 100]]) == [50] * 12
    assert best not in ids(server, logit_bias={str(best): -100}) + ids(server, logit_bias=[[best, False]])
    pair = {"50": 100, "51": 100, "52": 100}
    for penalty in "presence_penalty", "frequency_penalty":
        repeating, varied = (ids(server, logit_bias=pair, max_tokens=40, **{penalty: value}) for value in (-2, 2))
        assert max(map(repeating.count, repeating)) > max(map(varied.count, varied))


def test_logprobs_alone_lists_each_token_and_no_others(server):
    reply = chat(server, **SAMPLED | {"max_tokens": 60}, logprobs=True, logit_bias={"0": -100, "1": -100, "2": -100})
    (choice,) = reply["choices"]
    entries = choice["logprobs"]["content"]
    assert len(entries) == 60 and all(entry["top_logprobs"] == [] for entry in entries)
    data = b"".join(bytes(entry["bytes"]) for entry in entries)
    assert data.decode(errors="replace") == choice["message"]["content"]
    for entry in entries:
        try:
            assert entry["token"] == bytes(entry["bytes"]).decode()
        except UnicodeDecodeError:
            assert entry["token"] == "bytes:" + "".join(f"\\x{byte:02x}" for byte in entry["bytes"])
    assert any(entry["token"].startswith("bytes:") for entry in entries)


def test_top_logprobs_lists_the_likeliest_first(server):
    for entry in chat(server, **SHORT, logprobs=True, top_logprobs=20)["choices"][0]["logprobs"]["content"]:
        top = entry.pop("top_logprobs")
        values = [item["logprob"] for item in top]
        assert len(top) == 20 and top[0] == entry
        assert values == sorted(values, reverse=True) and sum(map(math.exp, values)) < 1


def test_include_usage_adds_a_last_chunk_with_no_choices(server):
    plain = chat_chunks(server, **SHORT)
    *chunks, last = chat_chunks(server, **SHORT, stream_options={"include_usage": True})
    assert not any("usage" in chunk for chunk in plain) and all(chunk["usage"] is None for chunk in chunks)
    assert [chunk["choices"] for chunk in chunks] == [chunk["choices"] for chunk in plain]
    assert last["choices"] == [] and last["usage"] == chat(server, **SHORT)["usage"]


def test_continuous_usage_counts_in_every_chunk(server):
    options = {"include_usage": True, "continuous_usage_stats": True}
    chunks = chat_chunks(server, max_tokens=4, logit_bias={"100": 100}, stream_options=options)
    assert [chunk["usage"]["completion_tokens"] for chunk in chunks] == [0, 1, 2, 3, 4, 4, 4]


@pytest.mark.parametrize("include_usage", [False, True])
def test_only_the_last_chunk_has_timings(server, include_usage):
    *chunks, last = chat_chunks(server, **SAMPLED, n=2, stream_options={"include_usage": include_usage})
    timings = last["timings"]
    assert not any("timings" in chunk for chunk in chunks)
    assert (timings["cache_n"] + timings["prompt_n"], timings["predicted_n"]) == (len(prompt(server)), 24)
    assert timings["predicted_per_second"] > 0 and timings["prompt_ms"] > 0


def test_usage_counts_the_tokens_that_were_reused(server):
    first, second = (chat(server, "\x02" * 200, **SHORT) for _ in range(2))
    before, after = (reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in (first, second))
    assert before < 20 and 180 < after < second["usage"]["prompt_tokens"]
    assert first["choices"] == second["choices"]


# A model that suppresses token 60, and computes NaN once it reads token 5, which is #


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    def edit(_, tensors):
        tensors["model.embed_tokens.weight"][5] = np.nan

    folder = tiny_models.write(tmp_path_factory.mktemp("faulty"), "llama3", edit, max_position_embeddings=4096)
    (folder / "generation_config.json").write_text(json.dumps({"suppress_tokens": [60]}))
    with Server(folder) as started:
        yield started


def test_a_bias_cannot_bring_back_a_token_that_the_model_suppresses(faulty):
    assert ids(faulty, "a", logit_bias={"60": 100, "61": 50}) == [61] * 12


def test_a_failure_inside_a_stream_is_its_last_event(faulty):
    request = {"model": "any", "messages": user("a"), "logit_bias": {"5": 100}}
    error = refusal(faulty, CHAT, request, status=500)
    assert error.type == "server_error" and "NaN" in error.message
    *chunks, last = faulty.request("POST", CHAT, request | {"stream": True}).events()
    assert len(chunks) == 2 and last == {"error": error.model_dump(exclude_unset=True)}
    with pytest.raises(openai.APIError, match="NaN"):
        list(faulty.openai().chat.completions.create(**request, stream=True))


def test_the_log_probabilities_of_one_request_are_bounded(faulty):
    request = {"messages": user("a"), "n": 128, "logprobs": True, "top_logprobs": 20, "max_tokens": 781}
    assert "at most 780 tokens" in refusal(faulty, CHAT, request).message
    request = {"prompt": [1] * 700, "n": 128, "logprobs": 20, "echo": True, "max_tokens": 81}
    assert "at most 80 tokens" in refusal(faulty, "/v1/completions", request).message
    assert "99840 echoed tokens" in refusal(faulty, "/v1/completions", request | {"prompt": [1] * 780}).message
