"""/v1/responses, with the official client and the requests that agents send."""

import json
import re

import jiter
import jsonschema
import openai
import pydantic
import pytest
from support import dialects
from support.dialects import CITY, PATCH, RESPONSES, respond, response_events, told, turns
from support.openai_replies import assert_refused_by_name, chat, refusal
from support.server import Server

WEATHER = {"type": "function", "name": "weather", "description": "Today's.", "parameters": CITY, "strict": True}
STORE = {"type": "function", "name": "store", "parameters": {"type": "object"}}
CUSTOM = {
    "type": "custom",
    "name": "apply_patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "a: b"},
}
SPACE = {"type": "namespace", "name": "mcp__maps", "description": "Maps.", "tools": [WEATHER]}
TOOLS = [WEATHER, STORE, CUSTOM, SPACE]
DIRECT = {"reasoning": {"effort": "none"}}  # off its script, the model might think for ever


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(dialects.write_model(tmp_path_factory.mktemp("scripted"))) as started:
        yield started


@pytest.fixture(scope="module")
def client(server):
    return server.openai()


def text_of(item):
    return (
        "".join(part["text"] for part in item["content"])
        if "content" in item
        else item.get("arguments", item.get("input"))
    )


def essence(response):
    return [(item["type"], text_of(item), item["status"]) for item in response["output"]]


def user(text):
    return {"role": "user", "content": text}


def test_reasoning_text_and_calls_are_items(server):
    response = respond(server, "everything", tools=[WEATHER], metadata={"run": "7"}, temperature=0.7, instructions="Hi")
    assert essence(response) == [
        ("reasoning", "A tool knows.", "completed"),
        ("message", "Let me look.", "completed"),
        ("function_call", '{"city": "Lima"}', "completed"),
    ]
    wanted = {"status": "completed", "tools": [WEATHER], "metadata": {"run": "7"}, "temperature": 0.7, "store": True}
    assert response | wanted | {"instructions": "Hi", "tool_choice": "auto", "error": None} == response


def test_usage_counts_cached_and_reasoning_tokens(server):
    text = "greet " + "and more " * 30
    first, again = (respond(server, text)["usage"] for _ in range(2))
    same = chat(server, text)["usage"]
    assert (again["input_tokens"], again["output_tokens"]) == (same["prompt_tokens"], same["completion_tokens"])
    assert again["total_tokens"] == same["total_tokens"]
    assert (
        again["output_tokens_details"]["reasoning_tokens"] == same["completion_tokens_details"]["reasoning_tokens"] > 0
    )
    assert first["input_tokens_details"]["cached_tokens"] < 64 < again["input_tokens_details"]["cached_tokens"]


def test_a_seed_is_reported_only_if_it_had_a_say(server):
    for temperature in (0, 1):
        events = response_events(server, "plain", temperature=temperature)
        for response in (events[0]["response"], events[-1]["response"], respond(server, "a", temperature=temperature)):
            assert ("seed" in response) == (temperature > 0)


# Streams

ITEM_EVENTS = {
    "reasoning": "content_part.added (reasoning_text.delta )+reasoning_text.done content_part.done ",
    "message": "content_part.added (output_text.delta )+output_text.done content_part.done ",
    "function_call": "(function_call_arguments.delta )*function_call_arguments.done ",
    "custom_tool_call": "custom_tool_call_input.delta custom_tool_call_input.done ",
}


def check_stream(events):
    """Gives the response that the events add up to."""
    response = events[-1]["response"]
    items = "".join(f"output_item.added {ITEM_EVENTS[item['type']]}output_item.done " for item in response["output"])
    order = " ".join(event["type"].removeprefix("response.") for event in events)
    assert re.fullmatch(f"created in_progress {items}{response['status']}", order), order
    assert (events[0]["response"]["status"], events[0]["response"]["output"]) == ("in_progress", [])
    for index, item in enumerate(response["output"]):
        added, *inner, done = (event for event in events if event.get("output_index") == index)
        assert (added["item"]["id"], text_of(added["item"]), done["item"]) == (item["id"], "", item)
        assert {event["item_id"] for event in inner} == {item["id"]}
        assert "".join(event.get("delta", "") for event in inner) == text_of(item)
        whole = [event[key] for event in inner for key in ("text", "arguments", "input") if key in event]
        assert whole == [text_of(item)]
    return response


@pytest.mark.parametrize("script", ["everything", "patch"])
def test_a_stream_adds_up_to_the_whole_reply_wherever_it_is_cut(server, script):
    count = respond(server, script, tools=TOOLS)["usage"]["output_tokens"]
    for limit in range(1, count + 1):
        whole = respond(server, script, tools=TOOLS, max_output_tokens=limit)
        streamed = check_stream(response_events(server, script, tools=TOOLS, max_output_tokens=limit))
        assert essence(streamed) == essence(whole)
        ending = ("completed", None) if limit == count else ("incomplete", {"reason": "max_output_tokens"})
        for response in (whole, streamed):
            assert (response["status"], response["incomplete_details"]) == ending
            assert [item["status"] for item in response["output"][-1:]] in ([ending[0]], [])


def test_the_client_accumulates_and_parses_a_stream(server, client):
    class City(pydantic.BaseModel):
        city: str

    with client.responses.stream(model="any", input="as json", text_format=City) as stream:
        snapshots = [event.snapshot for event in stream if event.type == "response.output_text.delta"]
        response = stream.get_final_response()
    assert (snapshots[-1], response.output_parsed) == ('{"city": "Quito"}', City(city="Quito"))
    assert response.output[0].content[0].text == "No JSON {here."
    check_stream(response_events(server, "two cities", tools=[WEATHER]))
    with client.responses.stream(model="any", input="two cities", tools=[WEATHER]) as stream:
        calls = stream.get_final_response().output
    assert [made.parsed_arguments for made in calls] == [{"city": "Oslo"}, {"city": "Zürich"}]
    assert len({made.call_id for made in calls}) == len({made.id for made in calls}) == 2


@pytest.mark.parametrize("script", ["greet", "plain"])
def test_log_probabilities_are_those_of_the_answer(server, script):
    fields = {"include": ["message.output_text.logprobs"], "top_logprobs": 2}
    (part,) = respond(server, script, **fields)["output"][-1]["content"]
    spelled = b"".join(bytes(entry["bytes"]) for entry in part["logprobs"])
    # The first token may start with the end of the reasoning.
    assert spelled.endswith(part["text"].encode()) and len(spelled) - len(part["text"].encode()) < 8
    everything = chat(server, script, logprobs=True, top_logprobs=2)["choices"][0]["logprobs"]["content"]
    assert part["logprobs"] == everything[-1 - len(part["logprobs"]) : -1]
    events = response_events(server, script, **fields)
    deltas = [event for event in events if event["type"] == "response.output_text.delta"]
    assert [entry for event in deltas for entry in event["logprobs"]] == part["logprobs"]
    assert check_stream(events)["output"][-1]["content"] == [part]
    assert respond(server, script)["output"][-1]["content"][0]["logprobs"] == []


# Tools and formats


@pytest.mark.parametrize(
    ("script", "fields", "names"),
    [
        ("two cities", {"tool_choice": "none"}, []),
        ("two cities", {"parallel_tool_calls": False}, ["weather"]),
        ("plain", {"tool_choice": "auto"}, []),
        ("plain", {"tool_choice": "required", "tools": [WEATHER]}, ["weather"]),
        ("two cities", {"tool_choice": {"type": "function", "name": "store"}}, ["store"]),
        ("plain", {"tool_choice": {"type": "custom", "name": "apply_patch"}}, ["apply_patch"]),
        ("plain", {"tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [STORE]}}, ["store"]),
    ],
)
def test_the_choice_of_tools_binds(server, script, fields, names):
    output = respond(server, script, **{"tools": TOOLS} | DIRECT | fields)["output"]
    assert [item["name"] for item in output if "call_id" in item] == names


def test_custom_tools_and_namespaces_are_functions_to_the_model(server):
    (patch,) = respond(server, "patch", tools=TOOLS)["output"]
    assert (patch["type"], patch["name"], patch["input"]) == ("custom_tool_call", "apply_patch", PATCH)
    added = {"type": "additional_tools", "role": "developer", "tools": [SPACE]}
    (maps,) = respond(server, [added, user("namespace")])["output"]
    assert (maps["type"], maps["namespace"], maps["name"]) == ("function_call", "mcp__maps", "weather")

    result = {"type": "custom_tool_call_output", "call_id": patch["call_id"], "output": "done"}
    _, said, answered = told(server, RESPONSES, {"input": [user("a"), patch, maps, result]})["messages"]
    assert [made["function"] for made in said["tool_calls"]] == [
        {"name": "apply_patch", "arguments": {"input": PATCH}},
        {"name": "mcp__maps__weather", "arguments": {"city": "Bern"}},
    ]
    assert answered == {"role": "tool", "tool_call_id": patch["call_id"], "content": "done"}
    custom, spaced = told(server, RESPONSES, {"input": "a", "tools": [CUSTOM, SPACE]})["tools"]
    assert custom["function"]["description"].endswith("\na: b")
    assert spaced["function"]["description"] == "Today's.\n\nMaps."


def test_a_format_and_an_effort_bind(server):
    held = {"format": {"type": "json_schema", "name": "city", "schema": CITY, "strict": True}}
    jsonschema.validate(json.loads(text_of(respond(server, "plain", text=held, **DIRECT)["output"][-1])), CITY)
    loose = respond(server, "plain", text={"format": {"type": "json_object"}}, **DIRECT)
    assert isinstance(json.loads(text_of(loose["output"][-1])), dict)
    assert essence(respond(server, "greet", reasoning={"effort": "none"})) == [("message", "Grüße, 水車!", "completed")]
    assert told(server, RESPONSES, {"input": "a", "reasoning": {"effort": "low", "summary": "auto"}})["effort"] == "low"


# Conversations


def run_agent(client, way):
    """Two rounds of calls and an answer. Gives each response's count of input tokens."""
    items, new, previous, counts = [], [user("everything")], None, []
    for result in ("two cities", "plain", None):
        items += new
        if way == "chain":
            response = client.responses.create(model="any", tools=[WEATHER], input=new, previous_response_id=previous)
        else:
            response = client.responses.create(model="any", tools=[WEATHER], input=items, store=way == "references")
        previous = response.id
        counts.append(response.usage.input_tokens)
        items += [
            {"type": "item_reference", "id": item.id} if way == "references" else item for item in response.output
        ]
        calls = [item for item in response.output if item.type == "function_call"]
        new = [{"type": "function_call_output", "call_id": made.call_id, "output": result} for made in calls]
    assert response.output_text == dialects.SCRIPTS["plain"]
    return counts


def test_a_tool_loop_is_the_same_with_items_references_or_a_chain(client):
    counts = run_agent(client, "items")
    assert counts == sorted(set(counts)) == run_agent(client, "chain") == run_agent(client, "references")


def test_a_chain_has_every_item_but_only_the_latest_instructions(server):
    first = respond(server, "greet", instructions="old")["id"]
    second = response_events(server, "plain", previous_response_id=first)[-1]["response"]
    assert second["previous_response_id"] == first
    assert server.request("DELETE", f"{RESPONSES}/{first}").json() == {
        "id": first,
        "object": "response",
        "deleted": True,
    }
    assert turns(server, RESPONSES, {"previous_response_id": second["id"], "instructions": "new", "input": "c"}) == [
        ("system", "new"),
        ("user", "greet"),
        ("assistant", "Grüße, 水車!"),
        ("user", "plain"),
        ("assistant", dialects.SCRIPTS["plain"]),
        ("user", "c"),
    ]


def test_a_response_can_be_fetched_until_it_is_gone(server, client):
    last = response_events(server, "greet")[-1]["response"]
    assert server.request("GET", f"{RESPONSES}/{last['id']}").json() == last
    assert client.responses.retrieve(last["id"]).output_text == "Grüße, 水車!"
    client.responses.delete(last["id"])
    for gone in (last, respond(server, "greet", store=False)):
        for action in (client.responses.retrieve, client.responses.delete):
            with pytest.raises(openai.NotFoundError, match=gone["id"]):
                action(gone["id"])
        error = refusal(server, RESPONSES, {"input": "a", "previous_response_id": gone["id"]})
        assert (error.code, error.param) == ("previous_response_not_found", "previous_response_id")
        assert error.message.startswith(f"Previous response with id '{gone['id']}' not found.")
        assert refusal(server, RESPONSES, {"input": [{"id": gone["output"][0]["id"]}]}, 404).param == "input[0].id"


def test_a_reference_must_name_an_item(server):
    known = respond(server, "greet")["output"][1]["id"]
    for wrong in (known[:-1] + "2", known[:-1] + "0", known[:-4], known + "f" * 40, "msg_", "", "_"):
        assert "not found" in refusal(server, RESPONSES, {"input": [{"id": wrong}]}, 404).message


def test_what_a_request_takes_from_the_store_is_bounded(server):
    references = [{"id": respond(server, "drone")["output"][0]["id"]} for _ in range(2)]
    error = refusal(server, RESPONSES, {"input": references * 5000})
    assert error.param.startswith("input[") and "32 MiB" in error.message


def test_neighbouring_items_fold_into_one_turn(server):
    def call(name, arguments):
        return {"type": "function_call", "call_id": name, "name": name, "arguments": arguments}

    parts = [{"type": "input_text", "text": "a"}, {"type": "input_text", "text": "b"}]
    items = [
        {"type": "message", "role": "user", "content": parts},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}], "content": None},
        {"type": "reasoning", "summary": [], "encrypted_content": "gAAAA"},
        {"role": "assistant", "content": [{"type": "output_text", "text": "So."}], "phase": "commentary"},
        call("f", ""),
        call("g", '{"whole": 1, "cut": "sho'),
        {"type": "function_call_output", "call_id": "f", "output": parts},
        {"role": "developer", "content": "Mind."},
    ]
    asked, said, answered, minded = told(server, RESPONSES, {"input": items})["messages"]
    assert (asked["content"], said["reasoning_content"], said["content"]) == ("a\nb", "Hm.", "So.")
    assert [(made["id"], made["function"]["arguments"]) for made in said["tool_calls"]] == [
        ("f", {}),
        ("g", {"whole": 1}),
    ]
    assert answered == {"role": "tool", "tool_call_id": "f", "content": "a\nb"}
    assert minded == {"role": "system", "content": "Mind."}


def test_arguments_cut_anywhere_are_read_as_the_clients_parser_reads_them(server):
    text = json.dumps(dialects.NESTED, indent=1)
    for end in range(1, len(text) + 1):
        made = {"type": "function_call", "call_id": "a", "name": "f", "arguments": text[:end]}
        (read,) = told(server, RESPONSES, {"input": [made]})["messages"][0]["tool_calls"]
        assert read["function"]["arguments"] == jiter.from_json(text[:end].encode(), partial_mode=True), text[:end]


# Fields


def test_nulls_unknown_fields_and_neutral_values_are_accepted(server):
    nulls = dict.fromkeys(openai.types.responses.response_create_params.ResponseCreateParamsBase.__annotations__)
    neutral = {"background": False, "truncation": "auto", "prompt_cache_key": "k", "client_metadata": {"a": 1}}
    neutral |= {"include": ["reasoning.encrypted_content"], "tools": [], "text": {"verbosity": "medium"}}
    for fields in (nulls, neutral):
        assert (
            text_of(respond(server, "plain", **fields | {"input": "plain"})["output"][0]) == dialects.SCRIPTS["plain"]
        )


UNENFORCED = {"type": "object", "properties": {"a": {"type": "array", "unevaluatedItems": {"type": "string"}}}}
CALL = {"type": "function_call", "call_id": "a", "name": "f"}
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AA=="}


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("background", {"background": True}),
        ("conversation", {"conversation": "conv_1"}),
        ("prompt", {"prompt": {"id": "pmpt_1"}}),
        ("context_management", {"context_management": [{"type": "compaction"}]}),
        ("text.verbosity", {"text": {"verbosity": "low"}}),
        ("text.format.type", {"text": {"format": {"type": "yaml"}}}),
        ("text.format.schema", {"text": {"format": {"type": "json_schema", "name": "a"}}}),
        ("text.format.schema", {"text": {"format": {"type": "json_schema", "name": "a", "schema": UNENFORCED}}}),
        ("reasoning.effort", {"reasoning": {"effort": "huge"}}),
        ("max_output_tokens", {"max_output_tokens": 0}),
        ("top_logprobs", {"top_logprobs": 21}),
        ("include[0]", {"include": [1]}),
        ("metadata", {"metadata": {"a": 1}}),
        ("instructions", {"instructions": []}),
        ("tools[1].type", {"tools": [WEATHER, {"type": "web_search"}]}),
        ("tools[0].name", {"tools": [{"type": "function", "function": {"name": "f"}}]}),
        ("tools[1].name", {"tools": [SPACE | {"tools": [WEATHER, STORE]}, STORE | {"name": "a<b"}]}),
        ("tools[1].tools[0].parameters", {"tools": [STORE, SPACE | {"tools": [WEATHER | {"parameters": UNENFORCED}]}]}),
        ("tool_choice", {"tool_choice": "any"}),
        ("tool_choice", {"tools": [WEATHER], "tool_choice": {"type": "function", "name": "other"}}),
        ("tool_choice.type", {"tool_choice": {"type": "file_search"}}),
        ("input", {"input": None}),
        ("input", {"input": []}),
        ("input[0]", {"input": ["a"]}),
        ("input[0].role", {"input": [{"role": "tool", "content": "a"}]}),
        ("input[1].type", {"input": [user("a"), {"type": "web_search_call", "id": "ws_1"}]}),
        ("input[0].content[0].type", {"input": [user([IMAGE])]}),
        ("input[0].content[0].type", {"input": [user([{"type": "input_file", "file_id": "a"}])]}),
        ("input[0].output[0].type", {"input": [{"type": "function_call_output", "call_id": "a", "output": [IMAGE]}]}),
        *(("input[0].arguments", {"input": [CALL | {"arguments": a}]}) for a in ("ls", "[1]", "{a: 1}", "{} {", "}")),
        ("input[0].arguments", {"input": [CALL | {"arguments": '{"a":' + "[" * 5000}]}),
    ],
)
def test_a_refusal_names_the_field_as_the_client_wrote_it(server, name, fields):
    assert_refused_by_name(server, RESPONSES, {"model": "any", "input": "plain"} | fields, name)


def test_a_long_prompt_is_never_cut(server):
    for truncation, name in (("disabled", "input"), ("auto", "truncation")):
        error = refusal(server, RESPONSES, {"input": "x" * 3000, "truncation": truncation, "stream": True})
        assert (error.code, error.param) == ("context_length_exceeded", name)
        assert re.search(rf"maximum context length is {dialects.CONTEXT} tokens.* 30\d\d tokens", error.message)
    assert respond(server, "drone" + "x" * 2000)["status"] == "incomplete"
