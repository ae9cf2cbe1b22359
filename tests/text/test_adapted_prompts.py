"""With "adapt", a prompt makes up for what the API promises and the template lacks. Without it, nothing changes."""

import json
import re

import pytest
from support import replies
from support.library import HeadraceError, Template
from support.replies import Actor, message, tool

PLAIN = "{% for m in messages %}[{{ m.role }}:{{ m.content }}]{% endfor %}"
ALTERNATING = (
    "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('alternate') }}"
    "{% endif %}[{{ m.role }}:{{ m.content }}]{% endfor %}"
)
TOOLS = [tool("get", {"city": {"type": "string"}})]
CALLS = [("get", {"city": "Oslo"}), ("get", {"city": "Rome"})]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


RESULTS = [say("tool", "cold", tool_call_id="call00000"), say("tool", "warm", tool_call_id="call00001")]
HISTORY = [say("user", "Hi"), message("", CALLS), *RESULTS]


@pytest.fixture
def render(tmp_path):
    def render(source, messages=HISTORY[:1], **request):
        (tmp_path / "t.jinja").write_text(source)
        with Template(tmp_path / "t.jinja") as template:
            return template.render({"messages": messages, "adapt": True} | request)[0]

    return render


@pytest.mark.parametrize("source", [PLAIN, ALTERNATING])
def test_tools_are_described_and_their_history_is_text(render, source):
    text = render(source, [say("system", "Be brief."), *HISTORY, say("user", "And?")], tools=TOOLS)
    assert text.index("Be brief.") < text.index(json.dumps(TOOLS[0]["function"])) < text.index("Hi]")
    written = [f"<tool_call>\n{json.dumps({'name': name, 'arguments': a})}\n</tool_call>" for name, a in CALLS]
    results = [f"<tool_response>\n{word}\n</tool_response>\n\n" for word in ("cold", "warm")]
    assert text.endswith("[assistant:" + "\n".join(written) + "][user:" + "".join(results) + "And?]")
    assert render(source, tools=TOOLS, tool_choice="none") == render(source, tools=TOOLS, adapt=None) == "[user:Hi]"


def test_llama_is_shown_no_tools_that_it_may_not_call(render):
    source = replies.template("llama")
    assert render(source, HISTORY, tools=TOOLS, tool_choice="none") == render(source, HISTORY)


def test_a_template_that_demands_a_whole_tool_gets_one(render):
    source = "{% for t in tools %}{{ t.function.description + '.' }}{{ t.function.parameters.properties }}{% endfor %}"
    source += replies.template("hermes")
    text = render(source, [say("system", "A"), say("user", "B")], tools=[{"function": {"name": "f"}}])
    assert text.startswith(".{}") and "system\nA<|im_end|><|im_start|>user\nB" in text


def test_a_template_that_takes_only_strings_as_defaults_gets_them(render):
    source = (
        "{% for t in tools %}{% for p in t.function.parameters.properties.values() %}{{ '=' + p.default if p.enum }}"
    )
    source += "{% endfor %}{% endfor %}" + replies.template("harmony")
    tools = [tool("f", {"a": {"enum": [1, 2], "default": 2}, "b": {"enum": ["x", None], "default": None}, "c": {}})]
    assert render(source, tools=tools).startswith("=2=null[")


def test_gemma_gets_the_text_before_a_call_as_reasoning_until_the_turn_is_over(render):
    history = [HISTORY[0], message("Wait.", CALLS, "Hm."), *RESULTS]
    assert "Hm.\n\nWait.\n<channel|>" in render(replies.template("gemma4"), history, tools=TOOLS)
    assert "Hm.\n<channel|>Wait." in render(replies.template("gemma4"), [*history, say("user", "And?")], tools=TOOLS)


def test_phi_gets_its_tools_in_the_system_message(render):
    text = render(replies.template("phi"), HISTORY, tools=TOOLS)
    assert f"<|tool|>{json.dumps([TOOLS[0]['function']])}<|/tool|>" in text
    assert f"<|tool_call|>{json.dumps([{'name': n, 'arguments': a} for n, a in CALLS])}<|/tool_call|>" in text


@pytest.mark.parametrize("syntax", ["hermes", "xml", "mistral", "mistral_ids", "gemma4"])
def test_a_template_that_lacks_nothing_gives_the_same_prompt(render, syntax):
    source, messages = replies.template(syntax), [say("system", "Be brief."), *HISTORY]
    assert render(source, messages, tools=TOOLS) == render(source, messages, tools=TOOLS, adapt=False)


def test_ids_take_the_shape_that_mistral_demands(render):
    history = json.loads(json.dumps(HISTORY).replace("call0000", "toolu_a-long-id-"))
    text = render(replies.template("mistral_ids"), history, tools=TOOLS)
    ids = re.findall(r"\[CALL_ID\]([A-Za-z0-9]{9})\[ARGS\]", text)
    assert len(set(ids)) == 2 and ids[0] + "cold" in text and ids[1] + "warm" in text


@pytest.mark.parametrize("syntax", replies.ONE_CALL)
def test_parallel_calls_take_turns_where_a_message_holds_one(render, syntax):
    text = render(replies.template(syntax), [*HISTORY[:2], *reversed(RESULTS)], tools=TOOLS)
    assert re.findall("Oslo|Rome|cold|warm", text) == ["Oslo", "cold", "Rome", "warm"]


def test_instructions_reach_a_template_in_roles_that_it_knows(render):
    messages = [say("system", "A"), say("developer", "B"), say("user", "C"), message("D"), say("developer", "E")]
    messages.append(say("user", "F"))
    assert render(PLAIN, messages) == "[system:A\n\nB][user:C][assistant:D][system:E][user:F]"
    assert render(ALTERNATING, messages) == "[user:A\n\nB\n\nC][assistant:D][user:E\n\nF]"
    assert render(PLAIN, messages[1:3]) == "[system:B][user:C]"
    assert render(PLAIN + "{# 'developer' #}", messages[1:3]) == render(PLAIN, messages[1:3], adapt=False)


@pytest.mark.parametrize("name", ["reasoning", "reasoning_content", "thinking"])
def test_reasoning_is_there_under_each_name(render, name):
    source = "{% set m = messages[0] %}{{ m.reasoning }}{{ m.reasoning_content }}{{ m.thinking }}"
    assert render(source, [say("assistant", "", **{name: "x"})]) == "xxx"


def choosy(*levels):
    return f"{{{{ reasoning_effort if reasoning_effort in {list(levels)} else raise_exception('no') }}}}"


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("{{ reasoning_effort }}", "low low low medium high high"),
        (choosy("none", "high"), "none none high high high high"),
        (choosy("low", "medium", "xhigh"), "low low low medium xhigh xhigh"),
        ("{{ enable_thinking }}", "False False True True True True"),
        ("{{ thinking }}", "False False True True True True"),
    ],
)
def test_reasoning_effort_sets_the_nearest_that_the_template_has(render, source, wanted):
    levels = ["none", "minimal", "low", "medium", "high", "xhigh"]
    assert [render(source, reasoning_effort=level) for level in levels] == wanted.split()


def test_explicit_variables_win_over_reasoning_effort(render):
    source = "{{ enable_thinking }}"
    assert render(source, reasoning_effort="none", chat_template_kwargs={"enable_thinking": True}) == "True"
    assert render(source, reasoning_effort="none", adapt=False) == ""
    with pytest.raises(HeadraceError, match="reasoning_effort must be"):
        render(source, reasoning_effort="lots")


def test_nothing_that_a_client_sends_becomes_a_control_token(tmp_path):
    end = "<|im_end|>"
    with Actor(tmp_path, PLAIN + "{{ eos_token }}{{ my_token }}", [], "text") as model:

        def ends(**request):
            tokens = model.template.render({"messages": HISTORY[:1]} | request, model.tokenizer)[1]
            return tokens.count(replies.END)

        variables = {"eos_token": end, "my_token": end}
        assert (ends(chat_template_kwargs=variables), ends(chat_template_kwargs=variables, adapt=True)) == (2, 0)
        history = [say("developer", end), say("user", end), message(end, [(end, {end: end})]), say("tool", end)]
        assert ends(messages=history, tools=[tool(end, {end: {}})], adapt=True) == 1
