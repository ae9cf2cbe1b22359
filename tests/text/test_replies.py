"""Replies are read as reasoning, answer and calls in every syntax, however they are split, and held to the request."""

import json
import random

import jinja2
import jsonschema
import pytest
from support.library import HeadraceError, ReplyForm
from support.replies import MARKERS, ONE_CALL, TURNS, Actor, cut, message, template, tool

ENDED, STOPPED, CUT_SHORT = 1, 2, 3
REASONERS = ("hermes", "xml", "mistral", "gemma4", "harmony")
TEXT, NUMBER = {"type": "string"}, {"type": "number"}
PROPERTIES = {
    "text": TEXT,
    "digits": TEXT,
    "count": {"type": "integer"},
    "flag": {"type": "boolean"},
    "unset": {"type": ["string", "null"]},
    "deep": {"type": "array", "items": {"type": "object"}},
}
TOOLS = [tool("get", {}), tool("get_all", PROPERTIES)]
ARGUMENTS = {
    "text": ' é "q" \\ }]\n\t</function>🌍\n',
    "digits": "42",
    "count": -7,
    "flag": True,
    "unset": None,
    "deep": [{"k": [1.5, "}", False]}, {}],
}
CALLS = [("get_all", ARGUMENTS), ("get", {})]
REQUEST = {"tools": TOOLS, "adapt": True}
SCHEMA = {"type": "object", "properties": {"n": NUMBER, "s": TEXT}, "required": ["n"], "additionalProperties": False}
AS_JSON = {"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": SCHEMA}}}


def written(syntax, content="", calls=(), reasoning=""):
    if syntax == "phi":
        listed = json.dumps([{"name": name, "arguments": arguments} for name, arguments in calls])
        return content + f"<|tool_call|>{listed}<|/tool_call|>" * bool(calls)
    environment = jinja2.Environment()
    environment.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
    return environment.from_string(TURNS[syntax]).render(m=message(content, calls, reasoning))


def actor(folder, syntax, texts, kind="control", **options):
    """It says each text with a token for each byte or marker."""
    markers = MARKERS.get(syntax, []) if kind != "text" else []
    return Actor(folder, template(syntax), markers, kind, [cut(text, markers) for text in texts], **options)


@pytest.mark.parametrize("kind", ["control", "added", "text"])
@pytest.mark.parametrize("syntax", MARKERS)
def test_every_split_gives_the_same_parts(tmp_path, syntax, kind):
    calls = CALLS[:1] if syntax in ONE_CALL else CALLS
    content = "" if syntax == "llama" else "  See <b>\n\nthis."
    reasoning = "Hm < [so]\n\né " if syntax in REASONERS else ""
    text, markers, rng = (
        written(syntax, content, calls, reasoning),
        MARKERS[syntax] * (kind != "text"),
        random.Random(1),
    )
    scripts = [cut(text, markers, rng, size) for size in (1, 4, 9, 40)] + [cut(text, markers, size=len(text) * 4)]
    with Actor(tmp_path, template(syntax), markers, kind, scripts) as model:
        replies = [model.recite(i, REQUEST) for i in range(len(scripts))]
    first = replies[0]
    assert (first.text("reasoning"), first.text(), first.calls, first.finish) == (reasoning, content, calls, ENDED)
    assert all(reply.blocks == first.blocks for reply in replies)
    assert "".join(text for text, reasons, _ in first.pieces if reasons) == reasoning
    assert "".join(text for text, reasons, _ in first.pieces if not reasons) == content
    assert max(len(text) for _, _, parts in first.pieces for kind, text in parts if kind == "arguments") < 20


@pytest.mark.parametrize(
    ("syntax", "text"),
    [
        ("harmony", '<|channel|>commentary to=functions.get <|constrain|>json<|message|>{}'),
        ("harmony", "<|channel|>analysis to=functions.get<|message|>{}"),
        ("harmony", "<|channel|>analysis to=functions.get code<|message|>{}"),
        ("hermes", '<tool_call>{"name":"get","arguments":{}}</tool_call>\n\n'),
        ("hermes", '\n<think>\n</think><tool_call>{"name":"get","arguments":{}}</tool_call>'),
        ("gemma4", "<|tool_call>call:get{}<tool_call|>\n"),
        ("gemma4", "<|channel>thought\n<|tool_call>call:get{}<tool_call|>"),
        ("mistral", "[THINK][TOOL_CALLS]get[ARGS]{}"),
        ("llama", '<|python_tag|>{"type": "function", "name": "get", "parameters": {}}'),
        ("hermes", '\n\n<tool_call>{"name":"get","arguments":{}}</tool_call>\n'),
        ("xml", "<function=get>\n</function>\n</tool_call>"),
        ("xml", "<think>\n<tool_call>\n<function=get>\n</function>\n</tool_call>"),
        ("mistral_array", '[TOOL_CALLS] [{"name": "get", "arguments": {}}]'),
        ("none", '<tool_call>\n{"name": "get", "arguments": {}}\n</tool_call>'),
    ],
)  # fmt: skip
def test_other_ways_that_models_write_a_call(tmp_path, syntax, text):
    with actor(tmp_path, syntax, [text], "added" if syntax in ("hermes", "xml") else "control") as model:
        for request in (REQUEST, REQUEST | {"tool_choice": "required"}, REQUEST | AS_JSON):
            assert model.recite(0, request).blocks == [("call", "get"), ("arguments", "{}")]


def test_a_message_to_the_assistant_is_no_call_in_harmony(tmp_path):
    text = "<|channel|>commentary to=assistant<|channel|>analysis<|message|>Hm<|end|><|start|>assistant"
    texts = [text + "<|channel|>final<|message|>So", text + " to=functions.get<|message|>{}", " to=python"]
    with actor(tmp_path, "harmony", texts) as model:
        assert model.recite(0, REQUEST).blocks == [("reasoning", "Hm"), ("answer", "So")]
        assert model.recite(1, REQUEST).calls == [("get", {})]
        assert model.say(2, REQUEST, max_tokens=5).tokens[4] != model.ids[b"p"]


@pytest.mark.parametrize(
    ("syntax", "text", "request_"),
    [
        ("hermes", "a <tool_cal> <think> b </think>\n\n", REQUEST),
        ("hermes", " <thin", REQUEST),
        ("hermes", '<tool_call>\n{"name": "get", "arguments": {}}\n</tool_call>', {}),
        ("xml", "<function=other>\n", REQUEST),
        ("xml", "Write <function=get>, and so on.", REQUEST),
        ("llama", '{"name": "Ada", "parameters": {}}', REQUEST),
        ("llama", '{"name": "get", "age": 3}', REQUEST),
        ("llama", 'Write {"name": "get", "parameters": {}}', REQUEST),
        ("mistral", "[TOOL_CALLS]get[ARGS]{}", REQUEST | {"tool_choice": "none"}),
    ],
)
def test_what_only_looks_like_markup_is_answer(tmp_path, syntax, text, request_):
    with actor(tmp_path, syntax, [text], "text") as model:
        assert model.recite(0, request_).blocks == [("answer", text)]


@pytest.mark.parametrize("strict", [False, True])
def test_gemma_writes_keys_sorted_and_may_space_or_quote_them(tmp_path, strict):
    tools = [tool("f", dict.fromkeys("fedCb", NUMBER) | {"a": {"type": "object"}}, strict=strict)]
    text = "<|tool_call>call:f{a:{LLM Chain:[ true ],Qx:yQ: Q z Q},b:2, C: 3,d:4,e:5,f:6}<tool_call|>"
    with actor(tmp_path, "gemma4", [text.replace("Q", '<|"|>')]) as model:
        arguments = {"a": {"LLM Chain": [True], "x:y": " z "}, "b": 2, "C": 3, "d": 4, "e": 5, "f": 6}
        assert model.recite(0, {"tools": tools}).calls == [("f", arguments)]


@pytest.mark.parametrize("strict", [False, True])
def test_a_value_in_xml_may_be_xml(tmp_path, strict):
    xml = "<a>\n  <parameter>1</parameter>\n  <parameter>\n  </parameter>\n</a></parameter>"
    tools = [tool("f", {"s": TEXT, "any": {"type": ["string", "object"]}, "list": {"type": "array"}}, strict=strict)]
    calls = [("f", {"s": xml, "any": {"k": xml}, "list": [xml]})]
    texts = [written("xml", "", calls)]
    texts += [texts[0].replace("\n</parameter>", "</parameter>")] * (not strict)
    with actor(tmp_path, "xml", texts, "added") as model:
        assert [model.recite(i, {"tools": tools}).calls for i in range(len(texts))] == [calls] * len(texts)


def test_llama_may_join_calls_with_semicolons(tmp_path):
    text = '{"name": "get", "arguments": {}}; {"type": "function", "name": "get", "parameters": {}};'
    with actor(tmp_path, "llama", [text]) as model:
        assert model.recite(0, REQUEST).blocks == [("call", "get"), ("arguments", "{}")] * 2


def test_a_model_that_never_learnt_tools_makes_one_call_unless_asked_for_more(tmp_path):
    with actor(tmp_path, "none", [written("hermes", "", CALLS[1:] * 2)]) as model:
        assert model.say(0, REQUEST).calls == CALLS[1:]
        assert model.recite(0, REQUEST | {"parallel_tool_calls": True}).calls == CALLS[1:] * 2


def test_a_control_token_that_is_spelled_out_is_text(tmp_path):
    text = "[THINK]a[/THINK][TOOL_CALLS]get[ARGS]{}"
    with Actor(tmp_path, template("mistral"), MARKERS["mistral"], "control", [cut(text, [])]) as model:
        assert model.recite(0, REQUEST).blocks == [("answer", text)]


def test_a_token_that_ends_the_marker_with_no_call_leaves_the_reply_free(tmp_path):
    with Actor(tmp_path, template("hermes"), [], "text", [[b"A <tool_", b"call> tag", b"."]]) as model:
        assert model.recite(0, REQUEST).blocks == [("answer", "A <tool_call> tag.")]


@pytest.mark.parametrize("syntax", ["hermes", "xml", "gemma4"])
def test_a_reply_that_is_cut_short_loses_nothing(tmp_path, syntax):
    text = written(syntax, "So", [("get_all", ARGUMENTS)], "Hm")
    with actor(tmp_path, syntax, [text], "text") as model, model.form(REQUEST) as form:
        whole = model.recite(0, REQUEST, form=form).text("arguments")

        def until(words):
            return model.recite(0, REQUEST, form=form, max_tokens=len(text[: text.index(words) + len(words)].encode()))

        assert until("H").blocks == [("reasoning", "H")]
        assert until("get_a").text() == text[text.index("So") : text.index("get_a") + 5]
        for words in ("4", "-", "1."):
            reply = until(words)
            assert reply.finish == CUT_SHORT and reply.text("arguments").endswith(words)
            assert whole.startswith(reply.text("arguments")[: -len(words) - 1])


@pytest.mark.parametrize(
    ("syntax", "opening", "text", "reasoning"),
    [
        ("hermes", "<think>\n", "Hm\n</think>\n\nSo", "Hm"),
        ("hermes", "<think>\n\n</think>\n\n", "So", ""),
        ("hermes", "", "\n<think>\n\n</think>\n\nSo", ""),
        ("gemma4", "<|channel>", "thought Hm<channel|>So", " Hm"),
        ("gemma4", "<|channel>thought\n", "Hm\n<channel|>So", "Hm"),
        ("harmony", "<|channel|>final<|message|>", "So", ""),
    ],
)
def test_a_reply_goes_on_where_its_prompt_leaves_off(tmp_path, syntax, opening, text, reasoning):
    with actor(tmp_path, syntax, [text], "added") as model:
        reply = model.recite(0, {"chat_template_kwargs": {"opening_token": opening}})
    assert (reply.text("reasoning"), reply.text()) == (reasoning, "So")


def test_a_message_opens_reasoning_only_if_it_is_continued(tmp_path):
    with actor(tmp_path, "hermes", [" so</think>\nYes"], "added") as model:
        asks = [{"role": "user", "content": "<think>"}]
        assert model.recite(0, {"messages": asks}).blocks == [("answer", " so</think>\nYes")]
        continued = {"messages": [*asks, message("<think>\nHm")], "continue_final_message": True}
        assert model.recite(0, continued).blocks == [("reasoning", " so"), ("answer", "Yes")]


def test_all_tokens_of_the_reasoning_are_marked_and_only_with_a_form(tmp_path):
    text = "<think>\né\n</think>\n\nSo"
    with actor(tmp_path, "hermes", [text], "added") as model, ReplyForm(model.model, None, {}) as bare:
        assert [reasons for _, reasons, _ in model.recite(0, {}).pieces] == [True] * 6 + [False] * 5
        for form in (False, bare):
            reply = model.recite(0, {}, form=form)
            assert reply.blocks == [("answer", text)] and not any(reasons for _, reasons, _ in reply.pieces)


def test_with_no_form_a_marker_that_is_passed_over_splits_no_character(tmp_path):
    script = [b"\xc3", "<|end|>", b"\xa9"]
    with Actor(tmp_path, "<|message|>", MARKERS["harmony"], "control", [script]) as model:
        assert model.recite(0, {}, form=False).text() == "é"


def test_stop_strings_bind_the_answer_alone(tmp_path):
    with actor(tmp_path, "hermes", [written("hermes", "So on", CALLS, "Hm")], "added") as model:
        reply = model.recite(0, REQUEST, stops=["Hm", "42", "get", "on!", "think"])
        assert (reply.text(), reply.calls, reply.finish) == ("So on", CALLS, ENDED)
        reply = model.recite(0, REQUEST, stops=["Hm", " o"])
        assert (reply.blocks, reply.finish, reply.stop) == ([("reasoning", "Hm"), ("answer", "So")], STOPPED, 1)


@pytest.mark.parametrize("syntax", REASONERS)
def test_a_schema_binds_the_answer_and_not_the_reasoning(tmp_path, syntax):
    answer, reasoning = '{"n": 1, "s": "<tool_call> [TOOL_CALLS] <think>"}', "Not JSON"
    texts = [written(syntax, answer, (), reasoning), written(syntax, answer), written(syntax, "", CALLS[1:], reasoning)]
    with actor(tmp_path, syntax, texts, "text") as model:
        found = [model.recite(i, REQUEST | AS_JSON).blocks for i in range(3)]
    thought = ("reasoning", reasoning)
    assert found == [
        [thought, ("answer", answer)],
        [("answer", answer)],
        [thought, ("call", "get"), ("arguments", "{}")],
    ]


STRICT = {
    "word": {"type": "string", "pattern": "^[a-c]{2,3}$"},
    "free": {"type": "string", "minLength": 1, "maxLength": 5},
    "size": {"type": "integer", "minimum": 10, "maximum": 99},
    "either": {"anyOf": [{"type": "string", "maxLength": 2}, {"const": 77}, {"type": "null"}]},
    "pair": {"type": "array", "items": {"enum": ['"', True, {"k": None}]}, "maxItems": 2},
}
WALKED = [tool("one", STRICT, strict=True), tool("one_more", {"n": {"enum": [1, 2]}}), tool("never", {})]
PIECES = [b'"}', b'":', b"},", b">\n", b">x", b"\n</", b"think>", b"think>{", b"think>no", b"null", b"12"]
CLOSERS = {b'"': 5, b"}": 4, b",": 3, "<|im_end|>": 6, b" ": -3, b"\t": -3, b"\r": -3, b"\n": 0, b"]": 4, b"\n</": 3}


def walks(model, syntax, request, count):
    """Random replies, each of which ended by itself."""
    biases = CLOSERS | {marker: 5 for marker in MARKERS[syntax] if marker in model.ids}
    with model.form(request) as form:
        replies = [
            model.say(None, request, form, biases=biases, temperature=1, seed=seed + 1, max_tokens=900)
            for seed in range(count)
        ]
    ended = [reply for reply in replies if reply.finish == ENDED]
    assert len(ended) >= count / 2
    return ended


def allowed(mode, *names):
    listed = [{"type": "function", "function": {"name": name}} for name in names]
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": listed}}


@pytest.mark.parametrize("syntax", MARKERS)
def test_random_replies_keep_to_the_request(tmp_path, syntax):
    schemas = {entry["function"]["name"]: entry["function"]["parameters"] for entry in WALKED}
    kind = "added" if syntax in ("hermes", "xml") else "control"
    base = {"tools": WALKED, "adapt": True}
    with actor(tmp_path, syntax, [], kind, pieces=PIECES, room=1000) as model:
        replies = walks(model, syntax, base | {"tool_choice": allowed("required", "one", "one_more")}, 4)
        assert {name for reply in replies for name, _ in reply.calls} <= {"one", "one_more"}
        named = walks(model, syntax, base | {"tool_choice": {"type": "function", "function": {"name": "one"}}}, 6)
        single = walks(model, syntax, base | {"tool_choice": "required", "parallel_tool_calls": False}, 3)
        assert all([name for name, _ in reply.calls] == ["one"] for reply in named)
        assert all(len(reply.calls) == 1 for reply in single)
        for reply in replies + named + single:
            assert reply.calls and not reply.text()
            for name, arguments in reply.calls:
                jsonschema.validate(arguments, schemas[name])

        schema = WALKED[0]["function"]["parameters"]
        for reply in walks(model, syntax, {"response_format": {"type": "json_object", "schema": schema}}, 3):
            jsonschema.validate(json.loads(reply.text()), schema)


@pytest.mark.parametrize("syntax", MARKERS)
def test_a_call_that_a_free_reply_starts_is_bound_and_none_forbids_it(tmp_path, syntax):
    text = written(syntax, "", [("one_more", {"n": 7})])
    text = "<|python_tag|>" * (syntax == "llama") + text
    request = {"tools": WALKED[1:2], "adapt": True, "parallel_tool_calls": False}
    with actor(tmp_path, syntax, [text], room=400) as model:
        assert model.say(0, request, biases={b" ": -3, b"\n": -1, b"\t": -3, b"\r": -3}).calls in (
            [("one_more", {"n": n})] for n in (1, 2)
        )
        reply = model.say(0, request | {"tool_choice": "none"}, max_tokens=len(model.scripts[0]))
        assert reply.tokens[0] != model.scripts[0][0] and not reply.calls


def test_reasoning_cannot_end_the_turn_or_run_on_into_a_wrong_answer(tmp_path):
    scripts = [[b"<think>", b"Hm", "<|im_end|>"], [b"<think>", b"Hm</", b"think>no"]]
    with Actor(tmp_path, template("hermes"), [], "text", scripts) as model:
        for index, script in enumerate(model.scripts):
            assert model.say(index, {}, max_tokens=3).tokens == script[:3]
            bound = model.say(index, AS_JSON, max_tokens=3).tokens
            assert bound[:2] == script[:2] and bound[2] != script[2]


def function(**fields):
    return {"tools": [{"type": "function", "function": fields}]}


UNENFORCEABLE = {"type": "object", "properties": {"s": {"type": "string", "pattern": r"(.)\1"}}}


def test_faulty_requests_are_refused_by_field(tmp_path):
    refusals = [
        ({"tools": {}}, "tools must be an array"),
        ({"tools": [{"type": "custom"}]}, 'tools[0].type is "custom"'),
        ({"tools": TOOLS * 2}, 'tools[0] and tools[2] are both named "get"'),
        ({"tools": TOOLS * 600}, "the limit is 1024"),
        (function(name='a"b'), "tools[0].function.name"),
        (function(name="f", parameters=[]), "tools[0].function.parameters"),
        (function(name="f", parameters=UNENFORCEABLE, strict=True), "tools[0].function.parameters"),
        ({"tool_choice": "required"}, "no tool to call"),
        ({"tools": TOOLS, "tool_choice": "any"}, "tool_choice must be"),
        ({"tools": TOOLS, "tool_choice": allowed("auto", "put")}, 'tool_choice names "put"'),
        ({"parallel_tool_calls": 1}, "parallel_tool_calls"),
        ({"response_format": {"type": "xml"}}, "response_format must be"),
        ({"response_format": {"type": "json_schema", "json_schema": {}}}, "schema is missing"),
        ({"response_format": {"type": "json_schema", "schema": UNENFORCEABLE}}, "response_format.schema"),
        (AS_JSON | {"continue_final_message": True}, "continue_final_message"),
    ]
    with actor(tmp_path / "a", "hermes", ["So"]) as model, actor(tmp_path / "b", "none", []) as plain:
        for request, words in refusals:
            with pytest.raises(HeadraceError) as caught:
                model.form(request)
            assert words in str(caught.value)
        model.form(function(name="f", parameters=UNENFORCEABLE)).close()
        with pytest.raises(HeadraceError, match="tools cannot be used with this chat template"):
            plain.form({"tools": TOOLS})
        with pytest.raises(HeadraceError, match="ignore_end"):
            model.say(0, AS_JSON, ignore_end=True)
        assert len(model.say(0, REQUEST, ignore_end=True, max_tokens=5).tokens) == 5
