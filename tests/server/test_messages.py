"""/v1/messages, with Anthropic's client and the requests that agents send."""

import json

import anthropic
import jsonschema
import pydantic
import pytest
from support import dialects
from support.dialects import CITY, MESSAGES, message, message_body, message_error, message_events, told, turns
from support.openai_replies import chat
from support.server import Server

WEATHER = {"name": "weather", "description": "Today's.", "input_schema": CITY, "strict": True}
STORE = {"name": "store", "input_schema": {"type": "object"}}
TOOLS = [WEATHER, STORE]
DIRECT = {"thinking": {"type": "disabled"}}  # off its script, the model might think for ever
CACHED = {"cache_control": {"type": "ephemeral"}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(dialects.write_model(tmp_path_factory.mktemp("scripted"))) as started:
        yield started


@pytest.fixture(scope="module")
def client(server):
    return server.anthropic()


def text(words):
    return {"type": "text", "text": words}


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def essence(reply):
    keys = {"text": "text", "thinking": "thinking", "tool_use": "input"}
    return [block[keys[block["type"]]] for block in reply["content"]], reply["stop_reason"], reply["stop_sequence"]


def accumulated(client, given, **fields):
    with client.messages.stream(**message_body(given, **fields)) as stream:
        return stream.get_final_message().to_dict()


@pytest.mark.parametrize(
    ("given", "fields", "wanted"),
    [
        ("greet", {}, (["Who is there?", "Grüße, 水車!"], "end_turn", None)),
        ("everything", {"tools": TOOLS}, (["A tool knows.", "Let me look.", {"city": "Lima"}], "tool_use", None)),
        ("two cities", {"tools": TOOLS}, ([{"city": "Oslo"}, {"city": "Zürich"}], "tool_use", None)),
        ("plain", {"stop_sequences": ["", "more", "車, a"]}, (["Just so: 水"], "stop_sequence", "車, a")),
        ("plain", {"stop_sequences": ["Just"]}, ([], "stop_sequence", "Just")),
    ],
)
def test_a_reply_is_blocks_whole_or_streamed(server, client, given, fields, wanted):
    whole = message(server, given, **fields)
    assert essence(whole) == essence(accumulated(client, given, **fields)) == wanted
    ids = [block["id"] for block in whole["content"] if "id" in block]
    assert len(set(ids)) == len(ids)
    events = [(event["type"], event.get("index")) for event in message_events(server, given, **fields)]
    blocks = [(f"content_block_{step}", i) for i in range(len(wanted[0])) for step in ("start", "delta", "stop")]
    order = [event for i, event in enumerate(events) if event[0] != "content_block_delta" or events[i - 1] != event]
    assert order == [("message_start", None), *blocks, ("message_delta", None), ("message_stop", None)]


def test_a_call_cut_short_has_what_the_client_makes_of_its_stream(server, client):
    whole = message(server, "nested", tools=TOOLS)
    assert essence(whole)[0] == [dialects.NESTED]
    for limit in range(1, whole["usage"]["output_tokens"]):
        cut = essence(message(server, "nested", tools=TOOLS, max_tokens=limit))
        assert cut == essence(accumulated(client, "nested", tools=TOOLS, max_tokens=limit))
        assert cut[1] == "max_tokens"


def test_usage_adds_up_to_the_prompt(server, client):
    given = "greet " + "and more " * 30
    same = chat(server, given)["usage"]
    assert client.messages.count_tokens(model="any", messages=[user(given)]).input_tokens == same["prompt_tokens"]
    start = message_events(server, given)[0]["message"]
    for usage in (message(server, given)["usage"], accumulated(client, given)["usage"], start["usage"]):
        assert usage["cache_read_input_tokens"] > 64 and usage["cache_creation_input_tokens"] == 0
        assert usage["input_tokens"] + usage["cache_read_input_tokens"] == same["prompt_tokens"]
    usage = accumulated(client, given)["usage"]
    assert usage["output_tokens"] == same["completion_tokens"]
    assert usage["output_tokens_details"]["thinking_tokens"] == same["completion_tokens_details"]["reasoning_tokens"]


def test_no_tokens_warm_the_cache(server, client):
    given = "plain " + "and warmth " * 30
    warmed = client.messages.create(**message_body(given, max_tokens=0))
    assert (warmed.content, warmed.stop_reason, warmed.usage.output_tokens) == ([], "max_tokens", 0)
    assert warmed._request_id == warmed.id.replace("msg_", "req_")
    assert message(server, given)["usage"]["cache_read_input_tokens"] > 256
    types = [event["type"] for event in message_events(server, given, max_tokens=0)]
    assert types == ["message_start", "message_delta", "message_stop"]


def test_the_context_ends_a_reply_and_refuses_a_prompt_in_anthropics_words(server, client):
    assert message(server, "drone" + "x" * 2000, max_tokens=32000)["stop_reason"] == "model_context_window_exceeded"
    count = client.messages.count_tokens(model="any", messages=[user("x" * 3000)]).input_tokens
    with pytest.raises(anthropic.BadRequestError) as refused:
        accumulated(client, "x" * 3000)
    assert refused.value.body["error"]["message"] == f"prompt is too long: {count} tokens > {dialects.CONTEXT} maximum"


# Tools, formats and thinking


def test_a_tool_loop_reuses_its_prefix(client):
    messages, prompt = [user("everything")], 0
    for turn, result in enumerate(("two cities", "plain", None)):
        system = [text(f"x-anthropic-billing-header: cc_version=2; cch={turn};"), text("Be brief.") | CACHED]
        reply = client.beta.messages.create(**message_body(messages, system=system, tools=TOOLS))
        assert reply.usage.cache_read_input_tokens > prompt - 64
        prompt = reply.usage.input_tokens + reply.usage.cache_read_input_tokens
        calls = [block for block in reply.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": made.id, "content": result} for made in calls]
        messages += [assistant(reply.content), user(results)]
    assert (reply.stop_reason, reply.content[0].text) == ("end_turn", dialects.SCRIPTS["plain"])


@pytest.mark.parametrize(
    ("given", "choice", "names"),
    [
        ("two cities", {"type": "none"}, []),
        ("two cities", {"type": "auto", "disable_parallel_tool_use": True}, ["weather"]),
        ("two cities", {"type": "any"}, ["weather", "weather"]),
        ("two cities", {"type": "tool", "name": "store"}, ["store"]),
    ],
)
def test_the_choice_of_tools_binds(server, given, choice, names):
    blocks = message(server, given, tools=TOOLS, tool_choice=choice)["content"]
    assert [block["name"] for block in blocks if block["type"] == "tool_use"] == names


def test_schemas_bind(server, client):
    class City(pydantic.BaseModel):
        city: str

    assert client.messages.parse(**message_body("as json"), output_format=City).parsed_output == City(city="Quito")
    held = {"type": "json_schema", "schema": CITY}
    for fields in ({"output_config": {"format": held}}, {"output_format": held}):
        jsonschema.validate(json.loads(message(server, "plain", **fields, **DIRECT)["content"][0]["text"]), CITY)
    jsonschema.validate(
        message(server, "plain", tools=[WEATHER], tool_choice={"type": "any"}, **DIRECT)["content"][-1]["input"], CITY
    )


@pytest.mark.parametrize(
    ("fields", "effort"),
    [
        ({}, None),
        ({"thinking": {"type": "disabled"}, "output_config": {"effort": "max"}}, "none"),
        ({"thinking": {"type": "adaptive"}}, "high"),
        ({"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}, "low"),
        ({"thinking": {"type": "enabled", "budget_tokens": 4095}}, "low"),
        ({"thinking": {"type": "enabled", "budget_tokens": 4096}}, "medium"),
        ({"thinking": {"type": "enabled", "budget_tokens": 31999}}, "high"),
    ],
)
def test_thinking_sets_the_effort(server, fields, effort):
    assert told(server, MESSAGES, message_body("a", **fields))["effort"] == effort


def test_disabled_thinking_is_not_shown_though_the_model_thinks(server, client):
    assert message(server, "greet", **DIRECT)["usage"]["output_tokens_details"]["thinking_tokens"] == 0
    stubborn = {"chat_template_kwargs": {"enable_thinking": True}}
    for reply in (
        message(server, "greet", **DIRECT, **stubborn),
        accumulated(client, "greet", **DIRECT, extra_body=stubborn),
    ):
        assert essence(reply)[0] == ["Grüße, 水車!"] and reply["usage"]["output_tokens_details"]["thinking_tokens"] > 0


def test_omitted_thinking_comes_back_in_its_signature(server, client):
    omitted = {"thinking": {"type": "adaptive", "display": "omitted"}}
    for reply in (message(server, "greet", **omitted), accumulated(client, "greet", **omitted)):
        assert essence(reply)[0] == ["", "Grüße, 水車!"]
        said = told(server, MESSAGES, message_body([user("a"), assistant(reply["content"]), user("b")]))["messages"][1]
        assert said["reasoning_content"] == "Who is there?"
    assert {"type": "ping"} in message_events(server, "ponder", **omitted)


# Conversations


def test_blocks_become_turns(server):
    def result(name, **fields):
        return {"type": "tool_result", "tool_use_id": name} | fields

    said = [
        {"type": "thinking", "thinking": "Hm.", "signature": "EqQB"},
        {"type": "redacted_thinking", "data": "EmwK"},
        text("So."),
        {"type": "tool_use", "id": "f", "name": "store", "input": {"a": [1]}},
    ]
    results = [
        text("Go on."),
        result("f", content=[text("a"), {"type": "tool_reference", "tool_name": "b"}]),
        result("g", content="no file", is_error=True),
        result("h"),
    ]
    messages = [
        user("a"),
        user([text("b"), text("c")]),
        assistant(said),
        user(results),
        {"role": "system", "content": "d"},
    ]
    body = message_body(messages, system=[text("One."), text("Two.")])
    assert turns(server, MESSAGES, body) == [
        ("system", "One.\nTwo."),
        ("user", "a\n\nb\nc"),
        ("assistant", "So."),
        ("tool", "a\nb"),
        ("tool", "Error:\nno file"),
        ("tool", ""),
        ("user", "Go on."),
        ("system", "d"),
    ]
    _, _, said, answered, *_ = told(server, MESSAGES, body)["messages"]
    assert (said["reasoning_content"], answered["tool_call_id"]) == ("Hm.", "f")
    assert said["tool_calls"] == [
        {"id": "f", "type": "function", "function": {"name": "store", "arguments": {"a": [1]}}}
    ]
    assert turns(server, MESSAGES, message_body([user("a"), assistant("")], system="")) == [("user", "a")]
    (shown,) = told(server, MESSAGES, message_body("a", tools=[STORE | {"input_examples": [{"a": 1}]}]))["tools"]
    assert shown["function"]["description"].endswith('[{"a": 1}]')


# Fields and errors


def test_nulls_unknown_fields_and_hints_are_accepted(server):
    nulls = dict.fromkeys(anthropic.types.message_create_params.MessageCreateParamsBase.__annotations__)
    hints = {"metadata": {"user_id": "u"}, "service_tier": "auto", "top_k": 5, "tools": [], "novel": 1} | CACHED
    hints["context_management"] = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}
    for fields in (nulls, hints):
        reply = message(server, "plain", **fields | {"messages": [user([text("plain") | CACHED])]})
        assert essence(reply)[0] == [dialects.SCRIPTS["plain"]]


UNENFORCED = {"type": "object", "properties": {"a": {"type": "array", "unevaluatedItems": {"type": "string"}}}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("max_tokens", {"max_tokens": -2}),
        ("top_k", {"top_k": 1.5}),
        ("stop_sequences[0]", {"stop_sequences": [1]}),
        ("container", {"container": "c"}),
        ("mcp_servers", {"mcp_servers": [{"name": "a"}]}),
        ("context_management.edits[0].type", {"context_management": {"edits": [{"type": "compact_20260112"}]}}),
        ("thinking.type", {"thinking": {"budget_tokens": 2000}}),
        ("output_config.effort", {"output_config": {"effort": "none"}}),
        ("output_config.format.schema", {"output_config": {"format": {"type": "json_schema", "schema": UNENFORCED}}}),
        ("tools[0].type", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        ("tools[0].input_schema", {"tools": [{"name": "f"}]}),
        ("tools[1].input_schema", {"tools": [STORE, WEATHER | {"input_schema": UNENFORCED}]}),
        ("tool_choice", {"tool_choice": {"type": "any"}}),
        ("tool_choice", {"tools": TOOLS, "tool_choice": {"type": "tool", "name": "other"}}),
        ("system[0].type", {"system": [IMAGE]}),
        ("messages", {"messages": []}),
        ("messages[0]", {"messages": ["a"]}),
        ("messages[0].role", {"messages": [{"role": "tool", "content": "a"}]}),
        ("messages[0].content", {"messages": [user(None)]}),
        ("messages[0].content[1].type", {"messages": [user([text("a"), IMAGE])]}),
        ("messages[0].content[0].tool_use_id", {"messages": [user([{"type": "tool_result"}])]}),
        (
            "messages[0].content[0].content[0].type",
            {"messages": [user([{"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]}])]},
        ),
        ("messages[0].content[0].input", {"messages": [assistant([{"type": "tool_use", "id": "a", "name": "f"}])]}),
    ],
)
def test_a_refusal_names_the_field_as_the_client_wrote_it(server, name, fields):
    error = message_error(server.request("POST", MESSAGES, message_body("plain", **fields)))
    assert error.type == "invalid_request_error" and error.message.startswith(name), error


def test_the_servers_own_refusals_have_anthropics_form(tiny_model):
    with Server(tiny_model(), "--api-key", "secret", "--max-body", "4K") as server:
        key = {"x-api-key": "secret", "anthropic-version": "2023-06-01"}
        for path, body, headers, status, kind in [
            (MESSAGES, {}, {}, 401, "authentication_error"),
            (MESSAGES, {}, key | {"Origin": "http://other.example"}, 403, "permission_error"),
            (MESSAGES + "/batches", {}, key, 404, "not_found_error"),
            (MESSAGES, b"{", key, 400, "invalid_request_error"),
            (MESSAGES + "/count_tokens", message_body("x" * 5000), key, 413, "invalid_request_error"),
        ]:
            assert message_error(server.request("POST", path, body, headers), status).type == kind
        assert server.anthropic(api_key="secret").messages.create(**message_body("a", max_tokens=1)).role == "assistant"
