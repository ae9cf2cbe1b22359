"""Raw replies of Responses and Messages, checked against the types of the official clients, which are lenient."""

import json
import re
from functools import cache

from pydantic import TypeAdapter

from support import scripted_models
from support.openai_replies import post
from support.scripted_models import Loop, call

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
NESTED = {"a": [1, 'b"\\', {"c": None, "d": True}], "e": -1.5e-7, "f": False, "g": {}, "h": "水車"}
PATCH = '*** Begin Patch\n+say "水"\n*** End Patch'
SCRIPTS = {
    "greet": "<think>\nWho is there?\n</think>\n\nGrüße, 水車!",
    "plain": "Just so: 水車, and no more.",
    "everything": "<think>\nA tool knows.\n</think>\n\nLet me look.\n" + call("weather", city="Lima"),
    "two cities": call("weather", city="Oslo") + "\n" + call("weather", city="Zürich"),
    "nested": call("store", **NESTED),
    "patch": call("apply_patch", input=PATCH),
    "namespace": call("mcp__maps__weather", city="Bern"),
    "as json": '<think>\nNo JSON {here.\n</think>\n\n{"city": "Quito"}',
    "drone": Loop("and on ", start="<think>\nAt length.\n</think>\n\n"),
    "ponder": Loop("hmm, well, ", start="<think>\n"),
}
CONTEXT = 2048

# With the variable `tell`, the template fails with what it was given.
TELL = """{%- if tell %}{{ raise_exception('@' + {'messages': messages, 'tools': tools,
    'effort': 'none' if enable_thinking is false else reasoning_effort or none} | tojson + '@') }}{% endif %}"""


def write_model(folder):
    return scripted_models.write(folder, SCRIPTS, TELL + scripted_models.TEMPLATE, CONTEXT)


def told(server, path, body):
    """What the template gets for a request."""
    reply = server.request("POST", path, body | {"chat_template_kwargs": {"tell": True}})
    found = re.search("@(.*)@", reply.json()["error"]["message"])
    assert found, reply.body
    return json.loads(found[1])


def turns(server, path, body):
    return [(message["role"], message.get("content")) for message in told(server, path, body)["messages"]]


adapter = cache(TypeAdapter)


def named_events(server, path, body, kind):
    reply = server.request("POST", path, body | {"stream": True})
    assert reply.status == 200, reply.body
    events = reply.events()
    assert re.findall(r"^event: (.*)$", reply.body.decode(), re.MULTILINE) == [event["type"] for event in events]
    for event in events:
        if event["type"] not in ("ping", "error"):  # the clients handle these two before they reach a type
            adapter(kind).validate_python(event, strict=True)
    return events


def respond(server, given, /, **fields):
    from openai.types.responses import Response

    return post(server, RESPONSES, {"model": "any", "input": given} | fields, Response)


def response_events(server, given, /, **fields):
    from openai.types.responses import ResponseStreamEvent

    events = named_events(server, RESPONSES, {"model": "any", "input": given} | fields, ResponseStreamEvent)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def message_body(given, /, **fields):
    messages = [{"role": "user", "content": given}] if isinstance(given, str) else given
    return {"model": "any", "max_tokens": 200, "messages": messages} | fields


def message(server, given, /, **fields):
    from anthropic.types import Message

    return post(server, MESSAGES, message_body(given, **fields), Message)


def message_events(server, given, /, **fields):
    from anthropic.types import RawMessageStreamEvent

    return named_events(server, MESSAGES, message_body(given, **fields), RawMessageStreamEvent)


def message_error(reply, status=400):
    from anthropic.types import ErrorResponse

    assert reply.status == status, reply.body
    return ErrorResponse.model_validate_json(reply.body, strict=True).error
