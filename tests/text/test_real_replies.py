"""A turn that a real template writes, through jinja2, is allowed by the masks and is read back as the same message."""

import importlib.util
import json
import os
import random
from pathlib import Path

import jinja2.sandbox
import pytest
from support.library import Template
from support.replies import MARKERS, ONE_CALL, Actor, cut, message, tool

pytestmark = pytest.mark.oracle

TRL = {
    "hermes": "qwen2_5 qwen3 qwen3_instruct_2507 qwen3_thinking_2507 qwen3_vl",
    "xml": "qwen3_coder qwen3_coder_next qwen3_5_think qwen3_5_nothink qwen3_6 qwen3_8 nemotron_3_nano",
    "llama": "llama3_1 llama3_2",
    "mistral": "mistral_medium_3_5 mistral_large_4",
    "gemma4": "gemma4 gemma4_v2 gemma4_v10",
    "harmony": "gptoss",
}
LLAMA_CPP = {
    "hermes": "NousResearch-Hermes-3-Llama-3.1-8B-tool_use ibm-granite-granite-4.0",
    "llama": "meta-llama-Llama-3.3-70B-Instruct",
    "mistral_array": "mistralai-Mistral-Nemo-Instruct-2407",
    "mistral_ids": "Mistral-Small-3.2-24B-Instruct-2506",
    "mistral": "unsloth-mistral-Devstral-Small-2507 mistralai-Ministral-3-14B-Reasoning-2512",
}
CASES = [(syntax, name) for table in (TRL, LLAMA_CPP) for syntax, names in table.items() for name in names.split()]
TOKENS = {"bos_token": "", "eos_token": "</s>"}
ENDS = ("<|im_end|>", "</s>", "<|eot_id|>", "<|call|>", "<|return|>", "<turn|>", "<|tool_response>", "<|end_of_text|>")
USER = {"role": "user", "content": "Hi"}
ARGUMENTS = {"city": 'Zürich\n"🌍"', "code": "007", "days": [1, 2.5], "area": {"wet": True, "name": "x"}, "fast": False}
KINDS = {"city": "string", "code": "string", "days": "array", "area": "object", "fast": "boolean"}
TOOLS = [tool("weather", {key: {"type": kind, "description": "d"} for key, kind in KINDS.items()}), tool("now", {})]
CALLS = [("weather", ARGUMENTS), ("now", {})]


def path_of(name):
    folders = [Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"]
    folders += [folder / "models" / "templates" for folder in Path(os.environ.get("HEADRACE_LLAMA_CPP", "")).parents]
    found = [folder / f"{name}.jinja" for folder in folders if (folder / f"{name}.jinja").exists()]
    return found[0] if found else pytest.skip("HEADRACE_LLAMA_CPP is not in a checkout of llama.cpp with this template")


def refuse(words):
    raise jinja2.TemplateError(words)


@pytest.mark.parametrize(("syntax", "name"), CASES)
def test_a_turn_is_read_back(tmp_path, syntax, name):
    source = path_of(name).read_text()
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
    variables = TOKENS | {"enable_thinking": True}
    theirs = environment.from_string(source, {"raise_exception": refuse, "strftime_now": str, **variables})
    prompt = theirs.render(messages=[USER], tools=TOOLS, add_generation_prompt=True)

    def turn(made):
        text = theirs.render(messages=[USER, made | {"thinking": "Hm."}], tools=TOOLS, add_generation_prompt=False)
        assert text.startswith(prompt)
        reply = text[len(prompt) :]
        return reply[: min(reply.index(end) for end in ENDS if end in reply)]

    calls = CALLS[:1] if syntax in ONE_CALL else CALLS
    content = "" if syntax in (*ONE_CALL, "gemma4") else "One moment."
    texts = [turn(message(content, calls, "Hm.")), turn(message("It rains.", (), "Hm."))]
    markers = MARKERS[syntax]
    scripts = [cut(text, markers, random.Random(1), 6) for text in texts]
    request = {"messages": [USER], "tools": TOOLS, "chat_template_kwargs": variables}
    with Actor(tmp_path, source, markers, "added" if syntax in ("hermes", "xml") else "control", scripts) as model:
        for index, (said, called) in enumerate([(content, calls), ("It rains.", [])]):
            reply, text = model.recite(index, request), texts[index]
            assert reply.calls == called
            assert (reply.text("reasoning"), reply.text()) == ("Hm." * ("Hm." in text), said * (said in text))


@pytest.mark.parametrize(
    "name", [name for _, name in CASES] + ["smollm2", "gemma", "gemma3", "phi3_5", "phi4_mini", "mistral_v3", "glm4moe"]
)
def test_an_agents_history_loses_nothing_in_any_template(name):
    """As clients send it: two instructions, a bare tool, long ids, and parallel calls with text and reasoning."""
    caller = json.loads(json.dumps(message("", CALLS, "Hm.")).replace("call0000", "call_abcdefghijkl"))
    caller["content"] = "One moment."
    results = [{"role": "tool", "tool_call_id": f"call_abcdefghijkl{i}", "content": f"RESULT{i}"} for i in range(2)]
    first = [{"role": "system", "content": "SYSTEM"}, {"role": "developer", "content": "DEVELOPER"}]
    last = [message("It rains."), {"role": "developer", "content": "LATE"}, {"role": "user", "content": "THANKS"}]
    tools = [TOOLS[0], {"type": "function", "function": {"name": "now"}}]
    request = {"tools": tools, "reasoning_effort": "minimal", "chat_template_kwargs": TOKENS, "adapt": True}
    with Template(path_of(name)) as template:
        midway = template.render(request | {"messages": [USER, caller, *results]})[0]
        text = template.render(request | {"messages": [*first, USER, caller, *results, *last]})[0]
    words = ["SYSTEM", "DEVELOPER", "fast", "Zürich", "RESULT0", "RESULT1", "It rains.", "LATE", "THANKS"]
    assert not midway.endswith("<turn|>\n")
    assert [word for word in words if word not in text] == []
