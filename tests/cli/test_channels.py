"""Replies that come in channels, as those of gpt-oss and Gemma 4 do; the tokens that end them; and --think."""

import importlib.util
import json
import re
from pathlib import Path

import pytest
from support import texts, tiny_models
from support.library import Template, Tokenizer, quantize

TEMPLATES = {
    "harmony": "{% for m in messages %}<|start|>{{ m.role }}{{ '<|channel|>final' if m.role == 'assistant' }}"
    "<|message|>{{ m.content }}<|end|>{% endfor %}<|start|>assistant",
    "gemma4": "{% for m in messages %}<|turn>{{ m.role }}\n{{ m.content }}<turn|>\n{% endfor %}"
    "<|turn>assistant{{ '\\n' }}",
}
REPLIES = {
    "harmony": "<|channel|>analysis<|message|>Hm, a mill.<|end|><|start|>assistant<|channel|>final<|message|>It turns."
    "<|return|>",
    "gemma4": "<|channel>thought\nHm, a mill.<channel|>It turns.<turn|>",
}
HELLO = {"role": "user", "content": "Hello"}


def real_template(name):
    return Path(importlib.util.find_spec("trl").origin).parent / "chat_templates" / f"{name}.jinja"


def actor(folder, style, turns, template=None, ends=None, oracle=None):
    """A model that gives each (messages, reply) of `turns`. It is a GPT-2 that sees only its position."""
    oracle = oracle or texts.trained(style)

    def write(edit=None):
        sizes = {"vocab_size": oracle.get_vocab_size(), "n_positions": 1024, "n_ctx": 1024, "n_layer": 1}
        tiny_models.write(folder, "gpt2_untied", edit, bos_token_id=None, eos_token_id=ends, **sizes)
        oracle.save(str(folder / "tokenizer.json"))
        (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template or TEMPLATES[style]}))

    write()
    script = {}
    with Template(folder) as chat, Tokenizer(folder) as tokenizer:
        for messages, reply in turns:
            start = len(chat.render({"messages": messages}, tokenizer)[1]) - 1
            lines = dict(enumerate(oracle.encode(reply, add_special_tokens=False).ids, start))
            assert not script.keys() & lines.keys()
            script |= lines

    def direct(_, tensors):
        for values in tensors.values():
            values[:] = 0
        tensors["transformer.ln_f.weight"][:] = 1
        columns = {token: column for column, token in enumerate(set(script.values()))}
        for position, token in script.items():
            tensors["transformer.wpe.weight"][position, columns[token]] = 1
            tensors["lm_head.weight"][token, columns[token]] = 1

    write(direct)
    return folder


@pytest.mark.parametrize("form", ["folder", "gguf"])
@pytest.mark.parametrize("style", REPLIES)
def test_the_answer_goes_to_stdout_and_the_reasoning_to_stderr(headrace, result, tmp_path, style, form):
    model = actor(tmp_path / "model", style, [([HELLO], REPLIES[style])])
    if form == "gguf":
        model = quantize(model, tmp_path / "model.gguf", "f32")
    done = headrace("run", model, "-p", "Hello")
    assert done.stdout == b"It turns.\n"
    assert done.stderr.startswith(b"Hm, a mill.\n\n")
    record = result("run", model, "-p", "Hello")
    assert (record["text"], record["reasoning"], record["finish_reason"]) == ("It turns.", "Hm, a mill.", "stop")


@pytest.mark.parametrize("style", REPLIES)
def test_stop_strings_look_at_the_answer_alone(result, tmp_path, style):
    model = actor(tmp_path, style, [([HELLO], REPLIES[style])])
    stops = [word for stop in ("mill", "final", "thought", ".It", "rns") for word in ("--stop", stop)]
    record = result("run", model, "-p", "Hello", *stops)
    assert (record["text"], record["reasoning"]) == ("It tu", "Hm, a mill.")


@pytest.mark.parametrize(
    ("style", "opening", "reply", "text", "reasoning"),
    [
        ("harmony", "", "It turns.<|return|>", "It turns.", None),
        ("harmony", "", " to=f<|channel|>commentary <|constrain|>json<|message|>{}<|call|>", "{}", None),
        ("harmony", "<|channel|>final<|message|>", "It turns.<|return|>", "It turns.", None),
        ("harmony", "<|channel|>analysis<|message|>", "Hm<|end|><|channel|>final<|message|>So<|return|>", "So", "Hm"),
        ("gemma4", "<|channel>thought\n<channel|>", "It turns.<|tool_response>", "It turns.", None),
        ("gemma4", "<|channel>thought\n", "Hm<channel|>So<eos>", "So", "Hm"),
    ],
)
def test_a_reply_goes_on_in_the_channel_that_its_prompt_opens(result, tmp_path, style, opening, reply, text, reasoning):
    record = result(
        "run", actor(tmp_path, style, [([HELLO], reply)], TEMPLATES[style] + opening + "{##}"), "-p", "Hello"
    )
    assert (record["text"], record.get("reasoning"), record["finish_reason"]) == (text, reasoning, "stop")


def test_harmony_goes_on_past_the_end_of_a_message_whatever_the_config_says(result, tmp_path):
    end = texts.trained("harmony").token_to_id("<|end|>")
    model = actor(tmp_path, "harmony", [([HELLO], REPLIES["harmony"])], ends=[end])
    assert result("run", model, "-p", "Hello")["text"] == "It turns."


@pytest.mark.parametrize("end", ["<|end|>", "<|im_end|>", "<|endoftext|>", "<end_of_turn>", "<|eot_id|>"])
def test_other_families_end_at_their_usual_tokens_though_no_file_names_them(result, tmp_path, end):
    oracle = texts.trained("gpt2")
    oracle.add_tokens([end])
    folder = actor(tmp_path / "model", "harmony", [([HELLO], f"So{end}on")], oracle=oracle)
    for model in (folder, quantize(folder, tmp_path / "model.gguf", "f32")):
        record = result("run", model, "-p", "Hello", "-n", 9)
        assert (record["text"], record["finish_reason"]) == ("So", "stop")


@pytest.mark.parametrize("style", REPLIES)
def test_a_message_cannot_spell_a_marker_that_the_file_calls_a_plain_token(tmp_path, style):
    document = json.loads(texts.trained_json(style))
    markers = [token for token in document["added_tokens"] if "channel" in token["content"]]
    for token in markers:
        token["special"] = False
    (tmp_path / "tokenizer.json").write_text(json.dumps(document))
    with Tokenizer(tmp_path) as ours:
        assert markers and all(ours.encode(token["content"], 0) != [token["id"]] for token in markers)


@pytest.mark.parametrize(
    ("style", "real"),
    [("harmony", None), ("gemma4", None)]
    + [pytest.param(*case, marks=pytest.mark.oracle) for case in [("harmony", "gptoss"), ("gemma4", "gemma4")]],
)
def test_chat_keeps_the_answer_alone_and_reuses_the_turn_before(headrace, tmp_path, style, real):
    """The second reply comes out whole only if its prompt has the length of this history."""
    more = "Tell me more of the wheel, and of the water that turns it"
    history = [HELLO, {"role": "assistant", "content": "It turns."}, {"role": "user", "content": more}]
    turns = [([HELLO], REPLIES[style]), (history, REPLIES[style].replace("It turns", "Slowly"))]
    model = actor(tmp_path, style, turns, real and real_template(real).read_text())
    done = headrace("chat", model, stdin=f"Hello\n{more}\n".encode())
    assert done.stdout == b"It turns.\nSlowly.\n"
    (first, _), (_, reused) = re.findall(rb"prompt: (\d+) tokens(?: \((\d+) reused)?", done.stderr)
    assert int(reused) >= int(first)


def test_chat_sets_think_tags_apart_and_run_keeps_them(headrace, tmp_path):
    """The second reply comes out whole only if the history holds the answer alone."""
    source = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}assistant:"
    more = "Tell me more of the wheel, and of the water that turns it"
    history = [HELLO, {"role": "assistant", "content": "It turns."}, {"role": "user", "content": more}]
    first = "<think>\nHm, a mill.\n</think>\n\nIt turns."
    model = actor(tmp_path, "gpt2", [([HELLO], first + "<|endoftext|>"), (history, "Slowly.<|endoftext|>")], source)
    done = headrace("chat", model, stdin=f"Hello\n{more}\n".encode())
    assert done.stdout == b"It turns.\nSlowly.\n"
    assert done.stderr.startswith(b"Hm, a mill.\n\n")
    assert headrace("run", model, "-p", "Hello").stdout == first.encode() + b"\n"


def rendered(headrace, path, *options, **variables):
    request = {"messages": [HELLO], "chat_template_kwargs": {"bos_token": "<s>", "eos_token": "</s>"} | variables}
    return headrace("template", path, "--request", "-", *options, stdin=json.dumps(request).encode())


@pytest.mark.parametrize(
    ("source", "on", "off"),
    [
        ("{{ enable_thinking }}{{ reasoning_effort }}", b"True", b"False"),
        ("{{ reasoning_effort }}", b"medium", b"low"),
        ("{{ {'high': 1, 'none': 0}[reasoning_effort] + 1 }}", b"2", b"1"),
        ("{{ thinking }}", b"True", b"False"),
    ],
)
def test_think_sets_the_switch_that_the_template_has(headrace, tmp_path, source, on, off):
    (tmp_path / "t.jinja").write_text(source)
    for choice, wanted in (("on", on), ("off", off)):
        done = rendered(headrace, tmp_path / "t.jinja", "--think", choice)
        assert (done.stdout, done.stderr) == (wanted, b"")


def test_think_says_when_the_template_has_no_switch(headrace, model):
    done = rendered(headrace, model, "--think", "off")
    assert done.stdout == rendered(headrace, model).stdout
    assert b"no switch for thinking" in done.stderr


@pytest.mark.oracle
@pytest.mark.parametrize(
    ("name", "variable", "on", "off"),
    [(name, "enable_thinking", True, False) for name in ("qwen3", "qwen3_5_think", "qwen3_5_nothink", "gemma4")]
    + [("gptoss", "reasoning_effort", "medium", "low"), ("mistral_medium_3_5", "reasoning_effort", "high", "none")],
)
def test_think_works_with_real_templates(headrace, name, variable, on, off):
    path = real_template(name)
    wanted = [rendered(headrace, path, **{variable: value}).stdout for value in (on, off)]
    assert [rendered(headrace, path, "--think", choice).stdout for choice in ("on", "off")] == wanted
    assert wanted[0] != wanted[1]


@pytest.mark.oracle
@pytest.mark.parametrize(("style", "real"), [("harmony", "gptoss"), ("gemma4", "gemma4_v10")])
def test_a_windowed_model_reuses_the_turn_that_its_template_rewrites(headrace, tmp_path, style, real):
    """The reply is longer than the window, and the next prompt parts from it at its start."""
    oracle = texts.trained(style)
    sizes = {"vocab_size": oracle.get_vocab_size(), "max_position_embeddings": 2048, "eos_token_id": None}
    model = tiny_models.write(tmp_path, "gemma4_experts", **sizes)
    oracle.save(str(model / "tokenizer.json"))
    opening = oracle.token_to_id("<|channel|>" if style == "harmony" else "<|channel>")
    options = ("--chat-template", real_template(real), "-n", 200, "--logit-bias", f"{opening}=1000")
    done = headrace("chat", model, *options, stdin=b"water " * 100 + b"\nMore\n")
    (first, _), (_, reused) = re.findall(rb"prompt: (\d+) tokens(?: \((\d+) reused)?", done.stderr)
    assert int(reused) >= int(first) - 20  # Gemma's prompt ends with a channel that its history leaves out
