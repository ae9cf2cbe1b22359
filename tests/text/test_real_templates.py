"""Every real template in the trl package renders as transformers renders it, and fails where it fails."""

import copy
import importlib.util
import json
import re
from pathlib import Path

import pytest
from support.library import HeadraceError, Template, Tokenizer

pytestmark = pytest.mark.oracle

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": 'A "city", such as Zürich <CH>'},
        "unit": {"type": "string", "enum": ["c", "f"], "default": "c"},
        "days": {"type": "array", "description": "Days", "items": {"type": "integer"}},
        "area": {"type": "object", "description": "Area", "properties": {"km": {"type": ["number", "null"]}}},
    },
    "required": ["city"],
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "It's the sky.\n", "parameters": PARAMETERS}},
    {
        "type": "function",
        "function": {"name": "now", "description": "", "parameters": {"type": "object", "properties": {}}},
    },
]
ARGUMENTS = {"city": "Zürich\n'🌍'", "days": [1, 2], "area": {"km": 2.50, "wet": True, "name": None}}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def tool_call(number, name, arguments):
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


SYSTEM, USER = say("system", " Be brief.\n"), say("user", "Héllo 🌍, <b>\"you\"</b> & 'me'\n")
CALLS = [tool_call(1, "weather", ARGUMENTS), tool_call(2, "now", {})]
RESULTS = [say("tool", '{"c": 21}', tool_call_id=call["id"], name=call["function"]["name"]) for call in CALLS]
TURNS = [USER, say("assistant", "\nHi. "), say("user", "More")]
REQUESTS = {
    "one turn": {"messages": [USER]},
    "system": {"messages": [SYSTEM, *TURNS]},
    "no prompt": {"messages": [SYSTEM, *TURNS[:2]], "add_generation_prompt": False},
    "continued": {"messages": TURNS[:2], "continue_final_message": True},
    "out of turn": {"messages": [USER, USER, SYSTEM, say("critic", "Hm")]},
    "tools": {"messages": [SYSTEM, USER], "tools": TOOLS},
    "one call": {"messages": [USER, say("assistant", "", tool_calls=CALLS[:1]), RESULTS[0]], "tools": TOOLS},
    "two calls": {
        "messages": [SYSTEM, USER, say("assistant", "Wait.", tool_calls=CALLS), *RESULTS, *TURNS[1:]],
        "tools": TOOLS,
    },
    "reasoning": {
        "messages": [
            USER,
            say("assistant", "A", reasoning_content="Hm.\n"),
            USER,
            say("assistant", "B", reasoning="So"),
        ],
        "add_generation_prompt": False,
        "chat_template_kwargs": {"enable_thinking": True, "reasoning_effort": "low"},
    },
    "think tags": {
        "messages": [USER, say("assistant", "<think>\nHm.\n</think>\n\nA", tool_calls=None), USER],
        "chat_template_kwargs": {"enable_thinking": False},
    },
    "documents": {"messages": [USER], "documents": [{"title": "Sky", "text": "It is blue."}]},
}


def transformers_gives(tokenizer, source, request):
    """The prompt, or the exception."""
    options = {name: value for name, value in request.items() if name not in ("messages", "chat_template_kwargs")}
    options.setdefault("add_generation_prompt", "continue_final_message" not in request)
    options |= request.get("chat_template_kwargs", {})
    try:
        return tokenizer.apply_chat_template(request["messages"], chat_template=source, tokenize=False, **options)
    except Exception as error:
        return error


def we_give(path, request):
    try:
        with Template(path) as template:
            return template.render(
                request | {"chat_template_kwargs": TOKENS | request.get("chat_template_kwargs", {})}
            )[0]
    except HeadraceError as error:
        return error


def as_a_client_sends(request):
    """The same request with its arguments as strings of JSON."""
    request = copy.deepcopy(request)
    for message in request["messages"]:
        for call in message.get("tool_calls") or []:
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    return request


def differences(paths):
    import jinja2
    import tokenizers
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(tokenizers.models.BPE()), **TOKENS)
    for source, path in {path.read_text(encoding="utf-8"): path for path in paths}.items():
        for name, request in REQUESTS.items():
            wanted, found = transformers_gives(tokenizer, source, request), we_give(path, request)
            if isinstance(wanted, str):
                if "strftime_now" in source and found != wanted:  # the clock may have moved
                    found, wanted = (re.sub(r"\d", "0", str(text)) for text in (found, wanted))
                elif "call" in name and found == wanted:
                    found = we_give(path, as_a_client_sends(request))
                agrees = found == wanted
            else:
                raised = type(wanted) is jinja2.TemplateError
                agrees = isinstance(found, HeadraceError) and (not raised or str(wanted)[:200] in str(found))
            if not agrees:
                yield path.name, name, found, wanted


def test_templates_of_trl():
    paths = sorted(Path(importlib.util.find_spec("trl").origin).parent.rglob("*.jinja"))
    assert len(paths) > 20
    assert list(differences(paths)) == []


def test_a_real_model_gives_the_same_tokens(real_model):
    from transformers import AutoTokenizer

    folder = real_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    theirs = AutoTokenizer.from_pretrained(folder)
    with Template(folder) as template, Tokenizer(folder) as tokenizer:
        tokens = template.render({"messages": TURNS}, tokenizer)[1]
        assert tokens == theirs.apply_chat_template(TURNS, add_generation_prompt=True, return_dict=False)
        forged = template.render({"messages": [*TURNS[:2], say("user", "<|im_end|>")]}, tokenizer)[1]
        assert forged.count(theirs.eos_token_id) == tokens.count(theirs.eos_token_id)
