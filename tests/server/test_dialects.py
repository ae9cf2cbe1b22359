"""What the three chat dialects share: one prompt for a conversation, whatever the template, and a stream that fails."""

import json

import anthropic
import numpy as np
import pytest
from support import dialects, scripted_models, tiny_models
from support.dialects import CITY, MESSAGES, RESPONSES, message, message_body, message_events, respond, response_events
from support.openai_replies import CHAT, chat, refusal
from support.server import Server


def serve(folder, model, template):
    (folder / "chat.jinja").write_text("{% macro cue(thinking=true) %}{% endmacro %}" + template)
    return Server(model, "--chat-template", folder / "chat.jinja")


def say(role, content, **fields):
    return {"role": role, "content": content} | fields


def test_one_conversation_gives_one_reply(tiny_model, tmp_path):
    """The weights are random, so any change of the prompt changes the text."""
    function = {"name": "weather", "description": "Today's.", "parameters": CITY}
    city, call = {"city": "Zürich"}, "Ab3dEf9hK"
    made = {"name": "weather", "arguments": json.dumps(city)}
    opening, closing = [say("user", "Rain?")], [say("system", "Mind <|im_end|>.")]
    as_chat = [
        say("assistant", "A moment.", reasoning_content="Ask.", tool_calls=[{"id": call, "function": made}]),
        say("tool", "wet", tool_call_id=call),
    ]
    as_items = [
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Ask."}]},
        say("assistant", "A moment."),
        {"type": "function_call", "call_id": call} | made,
        {"type": "function_call_output", "call_id": call, "output": "wet"},
    ]
    blocks = [
        {"type": "thinking", "thinking": "Ask.", "signature": ""},
        {"type": "text", "text": "A moment."},
        {"type": "tool_use", "id": call, "name": "weather", "input": city},
    ]
    as_blocks = [
        say("assistant", blocks),
        say("user", [{"type": "tool_result", "tool_use_id": call, "content": "wet"}]),
    ]
    drawn = {"temperature": 1, "top_k": 40, "seed": 7, "ignore_eos": True}

    with serve(tmp_path, tiny_model(max_position_embeddings=4096), scripted_models.TEMPLATE) as server:
        messages = [say("system", "Be brief."), *opening, *as_chat, *closing]
        tools = [{"type": "function", "function": function}]
        reply = chat(server, messages=messages, tools=tools, max_tokens=24, **drawn)
        wanted = reply["choices"][0]["message"]["content"], reply["usage"]["prompt_tokens"]
        assert len(wanted[0]) > 12

        tools = [{"type": "function"} | function]
        reply = respond(
            server, opening + as_items + closing, instructions="Be brief.", tools=tools, max_output_tokens=24, **drawn
        )
        assert (reply["output"][0]["content"][0]["text"], reply["usage"]["input_tokens"]) == wanted

        tools = [{"name": "weather", "description": "Today's.", "input_schema": CITY}]
        reply = message(server, opening + as_blocks + closing, system="Be brief.", tools=tools, max_tokens=24, **drawn)
        usage = reply["usage"]
        assert (reply["content"][0]["text"], usage["input_tokens"] + usage["cache_read_input_tokens"]) == wanted

        begun = [*opening, say("assistant", "It is")]
        reply = chat(server, messages=begun, continue_final_message=True, max_tokens=24, **drawn)
        (block,) = message(server, begun, max_tokens=24, **drawn)["content"]
        assert block["text"] == reply["choices"][0]["message"]["content"]


EACH = "{% for m in messages %}CASE{% endfor %}"
LATE = "m.role == 'system' and not loop.first"
REPEATS = "(not loop.first and loop.previtem.role == m.role)"
TEMPLATES = {
    "refuses": EACH.replace("CASE", f"{{{{ raise_exception('Too late') if {LATE} else m.content }}}}"),
    "drops": EACH.replace("CASE", f"{{{{ '' if {LATE} else m.content }}}}"),
    "hoists": EACH.replace("CASE", f"{{{{ m.content if {LATE} }}}}")
    + EACH.replace("CASE", f"{{{{ m.content if not ({LATE}) }}}}"),
    "alternates": EACH.replace(
        "CASE",
        f"{{{{ raise_exception('Alternate') if {LATE} or {REPEATS} else m.content }}}}",
    ),
}


@pytest.mark.parametrize("kind", TEMPLATES)
def test_a_late_system_message_stays_in_its_place_whatever_the_template(tiny_model, tmp_path, kind):
    roles = ["system", "user", "assistant", "system", "user", "system"]
    messages = [say(role, text) for role, text in zip(roles, "bcdefg", strict=True)]
    wanted = [("system", "a\n\nb"), ("user", "c"), ("assistant", "d"), ("user", "e\n\nf\n\ng")]
    with serve(tmp_path, tiny_model(), dialects.TELL + TEMPLATES[kind]) as server:
        assert dialects.turns(server, CHAT, {"messages": [say("system", "a"), *messages]}) == wanted
        assert dialects.turns(server, RESPONSES, {"instructions": "a", "input": messages}) == wanted
        assert dialects.turns(server, MESSAGES, message_body(messages, system="a")) == wanted
        twice = {"input": [say("user", "a"), say("user", "b")]}
        assert len(dialects.turns(server, RESPONSES, twice)) == (1 if kind == "alternates" else 2)


def test_a_reminder_joins_a_result_where_turns_must_alternate(tiny_model, tmp_path):
    strict = "{% for m in messages if m.role == 'user' or (m.role == 'assistant' and not m.tool_calls) %}"
    strict += f"{{{{ raise_exception('Alternate') if {REPEATS} }}}}{{% endfor %}}"
    made = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
    result = [{"type": "tool_result", "tool_use_id": "a", "content": "wet"}, {"type": "text", "text": "Mind."}]
    body = message_body([say("user", "Rain?"), say("assistant", [made]), say("user", result)], max_tokens=1)
    with serve(tmp_path, tiny_model(), dialects.TELL + strict + scripted_models.TEMPLATE) as server:
        assert dialects.turns(server, MESSAGES, body)[2:] == [("tool", "wet\n\nMind.")]
        assert server.request("POST", MESSAGES, body).status == 200


def test_a_failure_inside_a_stream_is_its_last_event(tmp_path):
    def edit(_, tensors):
        tensors["model.embed_tokens.weight"][5] = np.nan

    forced = {"logit_bias": {"5": 100}}
    with Server(tiny_models.write(tmp_path, "llama", edit, tie_word_embeddings=False)) as server:
        last = response_events(server, "a", **forced)[-1]
        failed = last["response"]
        assert (last["type"], failed["status"], failed["output"][0]["status"]) == (
            "response.failed",
            "failed",
            "incomplete",
        )
        assert "NaN" in failed["error"]["message"]
        assert refusal(server, RESPONSES, {"input": "a", "previous_response_id": failed["id"]}).code
        assert refusal(server, RESPONSES, {"input": "a"} | forced, status=500).type == "server_error"

        last = message_events(server, "a", **forced)[-1]
        error = anthropic.types.ErrorResponse.model_validate(last, strict=True).error
        assert error == dialects.message_error(server.request("POST", MESSAGES, message_body("a", **forced)), 500)
        assert error.type == "api_error"
        with pytest.raises(anthropic.APIStatusError, match="NaN"):
            list(server.anthropic().messages.create(**message_body("a"), extra_body=forced, stream=True))
