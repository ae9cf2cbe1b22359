"""Finding a model's chat template, and reading a chat-completions body for it."""

import json
import re

import gguf
import pytest
from support import tiny_models
from support.library import HeadraceError, Template, Tokenizer, quantize

USER = {"role": "user", "content": "hi"}
TOOLS = [{"type": "function", "function": {"name": "f"}}]
PARTS = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
NAMED = [
    {"name": "tool_use", "template": "tools"},
    {"name": "rag", "template": "{{"},
    {"name": "default", "template": "plain"},
]


def each(body):
    return "{% for m in messages %}" + body + "{% endfor %}"


def calling(arguments):
    return {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}


def prompt_of(path, *messages, tokens_from=None, **fields):
    with Template(path, tokens_from) as template:
        return template.render({"messages": messages or [USER], **fields})[0]


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


@pytest.fixture
def render(tmp_path):
    return lambda source, *messages, **fields: prompt_of(
        save(tmp_path, {"t.jinja": source}) / "t.jinja", *messages, **fields
    )


@pytest.fixture
def folder(tmp_path):
    return lambda files: save(tmp_path, {"config.json": {}, "tokenizer.json": {}} | files)


def test_nulls_and_unknown_fields_are_accepted(render):
    nulls = dict.fromkeys(
        ["tools", "documents", "add_generation_prompt", "chat_template_kwargs", "continue_final_message"]
    )
    source = "{{ messages }} {{ tools }} {{ documents }} {{ add_generation_prompt }} {{ model }}"
    found = render(source, USER | {"name": None, "tool_calls": None, "mood": 1}, model="m", **nulls)
    assert found == "[{'role': 'user', 'content': 'hi', 'mood': 1}] None None True "
    assert render("{{ tools }} {{ add_generation_prompt }}", tools=[], add_generation_prompt=False) == "None False"


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("{{ '<' + m.content }}", "<a\nb"),
        ("{{ m.content|trim }}", "a\nb"),
        ("{{ m.content if m.content is string else m.content|tojson }}", "a\nb"),
        ("{{ m.content if m.content is string }}", "a\nb"),
        ("{{ m.content if m.content is string else m.content[0].text }}", "a\nb"),
        ("{% for part in m.content %}[{{ part.text }}]{% endfor %}", "[a][b]"),
        ("{{ m.content if m.content is string else m.content|join('+', 'text') }}", "a+b"),
    ],
)
def test_parts_are_joined_unless_the_template_reads_them(body, wanted, render):
    assert render(each(body), {"role": "user", "content": PARTS}) == wanted


def test_parts_are_judged_for_each_role(render):
    source = each("{{ m.content|join('+', 'text') if m.role == 'user' else m.content }};")
    messages = [{"role": role, "content": PARTS} for role in ("system", "user", "assistant", "tool", "other")]
    assert render(source, *messages) == "a\nb;a+b;a\nb;a\nb;a\nb;"


@pytest.mark.parametrize(("given", "wanted"), [('{"a":[1]}', {"a": [1]}), ({"a": 1}, {"a": 1}), ("", {}), (None, {})])
def test_arguments_reach_the_template_as_an_object(given, wanted, render):
    assert render("{{ messages[0].tool_calls[0].function.arguments }}", calling(given)) == str(wanted)


def test_shapes_that_a_template_fails_on_are_mended(render):
    assert render(each("{{ m.content is defined }}"), calling("{}")) == "False"
    assert render(each("{{ '<' + m.content + m.tool_calls[0].function.arguments }}"), calling('{"a":1}')) == '<{"a":1}'
    assert render(each("{{ m.tool_calls[0].x if 'tool_calls' in m else 'none' }}"), USER | {"tool_calls": []}) == "none"


def test_the_last_message_can_be_continued(render):
    reply = {"role": "assistant", "content": "So "}
    assert render(each("<{{ m.content }}>"), USER, reply, continue_final_message=True) == "<hi><So "
    assert render(each("<{{ m.content|trim }}>"), USER, reply, continue_final_message=True) == "<hi><So"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"messages": None}, "messages is missing"),
        ({"messages": "hi"}, "messages must be an array"),
        ({"messages": []}, "messages is empty"),
        ({"messages": [USER, "hi"]}, "messages[1] must be an object"),
        ({"messages": [{"content": "hi"}]}, "messages[0].role is missing"),
        ({"messages": [USER | {"content": 7}]}, "messages[0].content must be a string or an array"),
        ({"messages": [USER | {"content": [{"type": "text"}]}]}, "messages[0].content[0].text is missing"),
        ({"messages": [USER | {"content": [{"type": "image_url"}]}]}, "content[0] has the type 'image_url'"),
        ({"messages": [USER | {"tool_calls": {}}]}, "messages[0].tool_calls must be an array"),
        ({"messages": [calling('{"a"')]}, "messages[0].tool_calls[0].function.arguments"),
        ({"messages": [calling("[]")]}, "function.arguments must hold a JSON object"),
        ({"tools": {}}, "tools must be an array"),
        ({"documents": ["a"]}, "documents[0] must be an object"),
        ({"add_generation_prompt": "no"}, "add_generation_prompt must be true or false"),
        ({"add_generation_prompt": True, "continue_final_message": True}, "choose one"),
        ({"continue_final_message": True}, "drops or changes the last message"),
        ({"chat_template_kwargs": []}, "chat_template_kwargs must be an object"),
        ({"chat_template_kwargs": {"messages": []}}, "cannot set messages"),
    ],
)
def test_a_bad_request_names_the_field(fields, message, render):
    with pytest.raises(HeadraceError, match=re.escape(message)):
        render("x", **fields)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_template_saved_by_another_editor(encoding, newline, tmp_path):
    source = "{% for m in messages %}\n  {% if true %}\né {{ m.content + '\n' }}\n  {% endif %}\n{% endfor %}\nend\n"
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    (tmp_path / "t.jinja").write_bytes((mark + source.replace("\n", newline)).encode(encoding))
    assert prompt_of(tmp_path / "t.jinja") == "é hi\n\nend"


@pytest.mark.parametrize(
    ("files", "plain", "with_tools"),
    [
        ({"tokenizer_config.json": {"chat_template": "\ufeffa\r\nb"}}, "a\nb", "a\nb"),
        ({"tokenizer_config.json": {"chat_template": NAMED}}, "plain", "tools"),
        ({"tokenizer_config.json": {"chat_template": NAMED}, "chat_template.jinja": "file"}, "file", "file"),
        ({"chat_template.jinja": "a", "additional_chat_templates/tool_use.jinja": "b"}, "a", "b"),
        ({"tokenizer_config.json": {"chat_template": None}, "chat_template.json": {"chat_template": "a"}}, "a", "a"),
    ],
)
def test_finding_the_template_of_a_folder(files, plain, with_tools, folder):
    path = folder(files)
    assert (prompt_of(path), prompt_of(path, tools=[]), prompt_of(path, tools=TOOLS)) == (plain, plain, with_tools)


@pytest.mark.parametrize(
    ("template", "message"),
    [(None, "has no chat template"), (7, "chat_template must be a string"), (NAMED[:1], "has no default")],
)
def test_a_folder_with_no_usable_template(template, message, folder):
    with pytest.raises(HeadraceError, match=message):
        prompt_of(folder({"tokenizer_config.json": {"chat_template": template}}))


@pytest.mark.parametrize("nothing", ["", "\n", "\ufeff\r\n"])
@pytest.mark.parametrize("name", ["chat_template.jinja", "additional_chat_templates/tool_use.jinja"])
def test_an_empty_file_is_named_in_a_folder_and_alone(name, nothing, folder):
    path = folder({"chat_template.jinja": "a", name: nothing})
    for given in (path, path / name):
        with pytest.raises(HeadraceError, match=f"{name} is empty"):
            prompt_of(given, tools=TOOLS)


def test_a_faulty_template_for_tools_leaves_plain_chat_working(folder):
    path = folder({"chat_template.jinja": "a", "additional_chat_templates/tool_use.jinja": "{{"})
    assert prompt_of(path) == "a"
    with pytest.raises(HeadraceError, match="tool_use.jinja, line 1"):
        prompt_of(path, tools=TOOLS)


@pytest.mark.parametrize(("newer", "eos"), [({}, "old"), ({"added_tokens_decoder": {}}, "E")])
def test_special_tokens_of_a_folder(newer, eos, folder):
    config = {"bos_token": {"content": "B"}, "eos_token": "E", "pad_token": None, "add_bos_token": True}
    path = folder(
        {
            "t.jinja": "{{ [bos_token, eos_token, unk_token, boi_token, pad_token, add_bos_token]|join(',') }}",
            "tokenizer_config.json": config | newer | {"extra_special_tokens": {"boi_token": "I"}},
            "special_tokens_map.json": {"eos_token": "old", "unk_token": {"content": "U"}},
        }
    )
    assert prompt_of(path / "t.jinja", tokens_from=path) == f"B,{eos},U,I,,"
    overrides = {"bos_token": None, "eos_token": "X"}
    assert prompt_of(path / "t.jinja", tokens_from=path, chat_template_kwargs=overrides) == "B,X,U,I,,"


def test_templates_and_tokens_of_a_gguf_file(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "v.gguf", "llama")
    writer.add_token_list(["a", "</s>", "<s>"])
    writer.add_bos_token_id(2)
    writer.add_eos_token_id(1)
    writer.add_pad_token_id(99)
    writer.add_chat_template([NAMED[0], {"name": "default", "template": "{{ bos_token ~ eos_token ~ pad_token }}"}])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert (prompt_of(tmp_path / "v.gguf"), prompt_of(tmp_path / "v.gguf", tools=TOOLS)) == ("<s></s>", "tools")


def test_quantizing_keeps_the_templates(tmp_path):
    model = tiny_models.write(tmp_path / "model", "llama")
    save(model, {"chat_template.jinja": "{{ eos_token }}", "additional_chat_templates/tool_use.jinja": "tools"})
    converted = quantize(model, tmp_path / "m.gguf", "f16")
    assert prompt_of(converted) == prompt_of(model) != ""
    assert prompt_of(converted, tools=TOOLS) == "tools"
    assert gguf.GGUFReader(converted).fields["tokenizer.chat_templates"].contents() == ["tool_use"]


def test_a_control_token_in_a_message_stays_text(tmp_path):
    model = save(tiny_models.write(tmp_path / "model", "llama"), {"chat_template.jinja": "{{ eos_token }}"})
    eos = prompt_of(model)
    save(model, {"chat_template.jinja": "{{ messages[0].content|trim + eos_token }}"})
    with Template(model) as template, Tokenizer(model) as tokenizer:
        text, tokens = template.render({"messages": [USER | {"content": eos}]}, tokenizer)
    assert text == eos + eos
    assert len(tokens) > 2 and tokens.count(tokens[-1]) == 1
