"""/v1/chat/completions on a model that follows scripts: reasoning, calls of tools, and JSON."""

import json
import re

import jsonschema
import openai
import pydantic
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk
from support import scripted_models
from support.openai_replies import CHAT, assert_refused_by_name, chat, chat_chunks, complete, post, user
from support.scripted_models import call, cue
from support.server import Server


class Weather(pydantic.BaseModel):
    city: str


# Off its script, the model would spell a think tag and never close it.
BOUND = {"reasoning_effort": "none", "max_tokens": 200}
TOOLS = [{"type": "function", "function": {"name": "Weather", "parameters": Weather.model_json_schema()}}]
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}
SCRIPTS = {
    "greet": "<think>\nWho is there?\n</think>\n\nGrüße, 水車!",
    "two cities": call("Weather", city="Oslo") + "\n" + call("Weather", city="Zürich"),
    "everything": "<think>\nA tool knows.\n</think>\n\nLet me look.\n" + call("Weather", city="Lima"),
    "as json": '<think>\nNo JSON {here.\n</think>\n\n{"city": "Quito"}',
    "plain": "Just so: 水.",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(scripted_models.write(tmp_path_factory.mktemp("scripted"), SCRIPTS)) as started:
        yield started


def message(server, text, /, **fields):
    return chat(server, text, **fields)["choices"][0]["message"]


def accumulate(chunks):
    state = ChatCompletionStreamState()
    for chunk in chunks:
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    return state.current_completion_snapshot.model_dump()


def essence(choice):
    said = choice["message"]
    calls = [(made["function"]["name"], made["function"]["arguments"]) for made in said.get("tool_calls") or []]
    return said["content"], said.get("reasoning_content"), said.get("reasoning"), calls, choice["finish_reason"]


def test_reasoning_has_its_own_field_under_both_names(server):
    reply = chat(server, "greet")
    assert essence(reply["choices"][0]) == ("Grüße, 水車!", "Who is there?", "Who is there?", [], "stop")
    usage = reply["usage"]
    assert 0 < usage["completion_tokens_details"]["reasoning_tokens"] < usage["completion_tokens"] - 1


@pytest.mark.parametrize(
    ("fields", "thinks"),
    [
        ({"reasoning_effort": "none"}, False),
        ({"reasoning": {"effort": "none"}}, False),
        ({"reasoning_effort": "high"}, True),
        ({"chat_template_kwargs": {"enable_thinking": False}}, False),
        ({"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": True}}, True),
    ],
)
def test_a_request_can_turn_thinking_off(server, fields, thinks):
    said = message(server, "greet", **fields)
    assert (said["content"], "reasoning_content" in said) == ("Grüße, 水車!", thinks)


def test_the_tokens_of_a_reply_that_ends_its_turn_join_to_its_text(server):
    reply = chat(server, "plain", logprobs=True, top_logprobs=1)
    entries = reply["choices"][0]["logprobs"]["content"]
    assert b"".join(bytes(entry["bytes"]) for entry in entries).decode() == SCRIPTS["plain"]
    assert (len(entries), entries[-1]["id"]) == (reply["usage"]["completion_tokens"], scripted_models.END)


def test_two_calls_in_one_stream_have_separate_indices_and_ids(server):
    choices = [chunk["choices"][0] for chunk in chat_chunks(server, "two cities", tools=TOOLS)]
    deltas = [delta for choice in choices for delta in choice["delta"].get("tool_calls", [])]
    starts = [delta for delta in deltas if "id" in delta]
    assert [(start["index"], start["function"]["name"]) for start in starts] == [(0, "Weather"), (1, "Weather")]
    assert starts[0]["id"] != starts[1]["id"] and all(re.fullmatch("[A-Za-z0-9]{9}", start["id"]) for start in starts)
    arguments = ["".join(d["function"]["arguments"] for d in deltas if d["index"] == i) for i in (0, 1)]
    assert list(map(json.loads, arguments)) == [{"city": "Oslo"}, {"city": "Zürich"}]
    assert [choice["finish_reason"] for choice in choices if choice["finish_reason"]] == ["tool_calls"]
    assert not any(choice["delta"].get("content") for choice in choices)


def test_no_two_calls_share_an_id(server):
    choices = [choice for _ in range(2) for choice in chat(server, "two cities", tools=TOOLS, n=2)["choices"]]
    assert len({made["id"] for choice in choices for made in choice["message"]["tool_calls"]}) == 8


def test_a_streamed_reply_equals_the_whole_one_wherever_it_is_cut(server):
    full = chat(server, "everything", tools=TOOLS)
    content, reasoning, _, calls, reason = essence(full["choices"][0])
    assert (content.strip(), reasoning, len(calls), reason) == ("Let me look.", "A tool knows.", 1, "tool_calls")
    for limit in range(1, full["usage"]["completion_tokens"] + 1):
        fields = {"tools": TOOLS, "max_tokens": limit}
        (whole,) = chat(server, "everything", **fields)["choices"]
        assert essence(accumulate(chat_chunks(server, "everything", **fields))["choices"][0]) == essence(whole)
        assert whole["finish_reason"] == ("length" if limit < full["usage"]["completion_tokens"] else "tool_calls")


def test_a_call_that_was_cut_short_can_be_sent_back(server):
    def body(arguments):
        made = {"id": "Ab3dEf9hK", "type": "function", "function": {"name": "Weather", "arguments": arguments}}
        turns = [{"role": "assistant", "tool_calls": [made]}, {"role": "tool", "content": "again"}]
        return {"messages": user("a") + turns}

    for cut, whole in (('{"a": [1, "b', '{"a": [1]}'), ('{"city": "Os', "{}"), ('{"a": 1, ', '{"a": 1}')):
        assert post(server, "/tokenize", body(cut)) == post(server, "/tokenize", body(whole))
    assert_refused_by_name(server, CHAT, body("{a}"), "messages[1].tool_calls[0].function.arguments")


def test_the_client_parses_strict_calls_and_can_send_them_back(server):
    client, messages = server.openai(), user("two cities")
    tools = [openai.pydantic_function_tool(Weather)]
    with client.chat.completions.stream(model="any", messages=messages, tools=tools) as stream:
        said = stream.get_final_completion().choices[0].message
    assert said.content is None
    assert [made.function.parsed_arguments for made in said.tool_calls] == [
        Weather(city="Oslo"),
        Weather(city="Zürich"),
    ]
    messages += [said, *({"role": "tool", "tool_call_id": made.id, "content": "plain"} for made in said.tool_calls)]
    reply = client.chat.completions.create(model="any", messages=messages, tools=tools)
    assert reply.choices[0].message.content == SCRIPTS["plain"]


@pytest.mark.parametrize(
    ("text", "fields", "count"),
    [
        ("plain", {}, 0),
        ("plain", {"tool_choice": "required"}, 1),
        ("plain", {"tool_choice": {"type": "function", "function": {"name": "Weather"}}}, 1),
        ("two cities", {"tool_choice": "none"}, 0),
        ("two cities", {"parallel_tool_calls": False}, 1),
    ],
)
def test_the_choice_of_tools_binds_the_reply(server, text, fields, count):
    assert len(message(server, text, tools=TOOLS, **BOUND, **fields).get("tool_calls", [])) == count


def test_a_tool_or_a_format_that_we_cannot_honour_is_refused_by_name(server):
    unique = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "array", "uniqueItems": True}}}
    for fields, name, cause in [
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools[0].type", "custom"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "Tide"}}}, "tool_choice", "Tide"),
        ({"response_format": {"type": "xml"}}, "response_format", "json_schema"),
        ({"response_format": unique}, "response_format.json_schema.schema", "uniqueItems"),
    ]:
        assert cause in assert_refused_by_name(server, CHAT, {"messages": user("a")} | fields, name).message


def test_a_schema_binds_the_answer_and_not_the_thinking(server):
    reply = server.openai().chat.completions.parse(model="any", messages=user("as json"), response_format=Weather)
    said = reply.choices[0].message
    assert (said.parsed, said.reasoning_content) == (Weather(city="Quito"), "No JSON {here.")


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}},
        {"response_format": {"type": "json_object", "schema": SCHEMA}},
        {"json_schema": SCHEMA},
        {"guided_json": json.dumps(SCHEMA)},
        {"structured_outputs": {"json": SCHEMA}},
    ],
)
def test_each_spelling_of_a_schema_is_enforced(server, fields):
    jsonschema.validate(json.loads(message(server, "plain", **BOUND, **fields)["content"]), SCHEMA)
    jsonschema.validate(
        json.loads(complete(server, cue("plain"), max_tokens=50, **fields)["choices"][0]["text"]), SCHEMA
    )


@pytest.mark.parametrize(
    "fields", [{"response_format": {"type": "json_object"}}, {"structured_outputs": {"json_object": True}}]
)
def test_json_mode_gives_an_object(server, fields):
    assert isinstance(json.loads(message(server, "plain", **BOUND, **fields)["content"]), dict)


def test_a_completion_is_not_split(server):
    assert complete(server, cue("everything"))["choices"][0]["text"] == SCRIPTS["everything"]


def test_tokenize_counts_a_chat_as_chat_does(server):
    fields = {"messages": user("greet"), "tools": TOOLS, "reasoning_effort": "none"}
    assert (
        post(server, "/tokenize", fields)["tokens"] == chat(server, **fields, return_token_ids=True)["prompt_token_ids"]
    )
