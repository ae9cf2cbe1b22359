"""Model.generate and Model.chat, against the command line."""

import json
import math
import os
import pickle

import jsonschema
import numpy as np
import pytest
from headrace import Error, Model
from support import adapters, tiny_models
from support.gpu import ON_GPU
from support.mock_hub import MockHub

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"properties": {"city": {}}}}}]


def flags(options):
    return [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]


def assert_as_command(reply, done):
    printed = json.loads(done.stdout)
    names = ["text", "prompt_tokens", "tokens", "logprobs", "finish_reason"]
    assert [getattr(reply, name) for name in names] == [printed[name] for name in names]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.9, "seed": 0},
        {"temperature": 1.5, "seed": 2**63, "top_k": 30, "top_p": 0.9, "min_p": 0.01},
        {"temperature": 1.5, "seed": 3, "top_p": 0},
        {"repeat_penalty": 1.7, "presence_penalty": -3, "frequency_penalty": 0.4},
        {"stop": "e", "temperature": 1, "seed": 1},
    ],
)
def test_sampling_options_give_the_commands_bits(headrace, model, tiny_model, options):
    run = ["run", tiny_model(), "--device", "cpu", "-p", "Grüße <|im_end|>", "-n", 24, "--json", *flags(options)]
    assert_as_command(model.chat("Grüße <|im_end|>", max_tokens=24, logprobs=True, **options), headrace(*run))
    raw = model.generate("Grüße <|im_end|>", max_tokens=24, logprobs=True, **options)
    assert_as_command(raw, headrace(*run, "--raw"))


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
def test_model_options_give_the_commands_bits(headrace, tiny_model, tmp_path, device):
    folder = tiny_model("llama", **tiny_models.WIDE)
    adapters.write_peft(tmp_path / "peft", folder)
    (tmp_path / "chat.jinja").write_text("{{ messages[0].content }}?")
    for options in (
        {"precision": "exact", "context": 20, "batch": 3, "draft": "ngram"},
        {"quantize": "q4_k_m", "chat_template": tmp_path / "chat.jinja", "draft": folder, "context": 16},
    ):
        with Model(folder, device=device, loras=[(tmp_path / "peft", 0.5)], **options) as model:
            run = ["run", folder, "--device", device, "--lora", f"{tmp_path}/peft:0.5", "-p", "a", "--json"]
            assert_as_command(model.chat("a", logprobs=True), headrace(*run, *flags(options)))
            assert (model.task, model.device, model.context) == ("generate", device.split(":")[0], options["context"])


def test_every_path_may_start_with_a_tilde(tiny_model, tmp_path, monkeypatch):
    (tmp_path / "model").symlink_to(tiny_model())
    adapters.write_peft(tmp_path / "peft", tiny_model())
    (tmp_path / "chat.jinja").write_text("{{ messages[0].content }}?")
    monkeypatch.setenv("HOME", str(tmp_path))
    with Model("~/model", device="cpu", loras="~/peft", draft="~/model", chat_template="~/chat.jinja") as model:
        assert model.chat("a", max_tokens=1).tokens == model.generate("a?", max_tokens=1).tokens


def test_a_placement_is_read_and_reported(model, tiny_model):
    assert model.placement == "whole"
    with pytest.raises(ValueError, match='the placement is "half"'):
        Model(tiny_model(), device="cpu", placement="half")
    with pytest.raises(TypeError, match="gpu_memory must be an integer"):
        Model(tiny_model(), device="cpu", gpu_memory="8G")


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
def test_a_model_is_cut_where_it_is_told(headrace, tiny_model, device):
    options = {"device": device, "placement": "experts=0,layers=1"}
    with Model(tiny_model(), gpu_memory=4 << 30, **options) as model:
        assert model.placement == options["placement"]
        run = ["run", tiny_model(), "-p", "a", "-n", 8, "--json", "--gpu-memory", "4G", *flags(options)]
        assert_as_command(model.chat("a", max_tokens=8, logprobs=True), headrace(*run))


def test_the_models_defaults_hold_and_its_forbidden_tokens_stay_so(headrace, tmp_path):
    folder = tiny_models.write(tmp_path, "llama")
    defaults = {"do_sample": True, "temperature": 0.7, "max_new_tokens": 9, "suppress_tokens": [50]}
    (folder / "generation_config.json").write_text(json.dumps(defaults))
    with Model(folder, device="cpu") as model:
        reply = model.generate("a", logprobs=True)
        run = ["run", folder, "--device", "cpu", "--raw", "-p", "a", "--json"]
        assert_as_command(reply, headrace(*run, "--seed", reply.seed))
        assert model.generate("a").seed != reply.seed
        assert model.generate("a", logit_bias={50: 200, 51: 100, 52: -math.inf}).tokens == [51] * 9


def test_a_batch_and_a_stream_give_what_each_prompt_gives_alone(model):
    prompts = [f"prompt {i} " * (i % 7 + 1) for i in range(70)] + [[5, 6, 7], np.array([8, 9])]
    options = {"max_tokens": 6, "temperature": 1.0, "seed": 4, "logprobs": True}
    alone = [model.generate(prompt, **options) for prompt in prompts]
    assert model.generate(prompts, **options) == model.generate(iter(prompts), **options) == alone
    assert alone[-2].prompt_tokens == [5, 6, 7]
    pieces = list(model.generate(prompts, stream=True, **options))
    assert [piece.index for piece in pieces] != sorted(piece.index for piece in pieces), "they share steps"
    for index, reply in enumerate(alone):
        own = [piece for piece in pieces if piece.index == index]
        assert "".join(map(str, own)) == str(reply)
        assert [(piece.token, piece.logprob) for piece in own] == list(zip(reply.tokens, reply.logprobs, strict=True))
        assert [piece.reply for piece in own] == [None] * (len(own) - 1) + [reply]
    assert model.generate([]) == list(model.chat([], stream=True)) == []


def test_a_conversation_has_reasoning_and_calls_and_reuses_its_turns(speaker):
    greeting, short = speaker.chat(["greet", [{"role": "user", "content": "sunny"}]])
    assert (greeting.reasoning, greeting.text, short.text) == ("Who is there?", "Grüße, 水車!", "It is fine.")
    assert "".join(piece.reasoning for piece in speaker.chat("greet", stream=True)) == "Who is there?"
    assert speaker.chat("greet", reasoning_effort="none").message == {"role": "assistant", "content": "Grüße, 水車!"}

    messages = [{"role": "user", "content": "cities"}]
    first = speaker.chat(messages, tools=TOOLS)
    assert (first.text, first.finish_reason) == ("Let me look.", "tool_calls")
    calls = [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in first.tool_calls]
    assert calls == [("weather", {"city": "Oslo"}), ("weather", {"city": "Zürich"})]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "sunny"} for call in first.tool_calls]
    second = speaker.chat([*messages, first.message, *results], tools=TOOLS)
    assert (second.text, second.finish_reason) == ("It is fine.", "stop")
    assert second.cached_tokens > 200


def test_a_schema_binds_each_reply(model):
    schema = {"type": "array", "items": {"enum": [1, "two"]}, "minItems": 2, "maxItems": 3}
    for reply in [*model.chat(["a", "b"], schema=schema), *model.generate(["a", "b"], schema=schema)]:
        jsonschema.validate(json.loads(reply.text), schema)


@pytest.mark.parametrize(
    ("method", "prompt", "options", "kind", "message"),
    [
        ("generate", b"bytes", {}, TypeError, "not bytes"),
        ("generate", bytearray(b"bytes"), {}, TypeError, "not bytearray"),
        ("generate", ["a", bytearray(b"bytes")], {}, TypeError, "not bytearray"),
        ("generate", [{"role": "user", "content": "a"}], {}, TypeError, "a prompt must be .* not dict"),
        ("generate", ["a", None], {}, TypeError, "not NoneType"),
        ("generate", [1, 2.5], {}, TypeError, "a token must be an integer"),
        ("generate", [1, 2**32 + 5], {}, ValueError, "a token is 4294967301"),
        ("generate", ["a", []], {}, ValueError, "prompt 1: .* no tokens"),
        ("generate", ["a"] * 99 + [[5] * 513], {}, Error, "prompt 99: .* 513 tokens, and the context holds 512"),
        ("generate", "\ud800", {}, ValueError, "surrogates"),
        ("generate", "a", {"max_new_tokens": 3}, TypeError, "no option 'max_new_tokens'; it has max_tokens"),
        ("generate", "a", {"tools": []}, TypeError, "no option 'tools'"),
        ("generate", "a", {"max_tokens": 0}, ValueError, "max_tokens is 0"),
        ("generate", "a", {"top_k": -1}, ValueError, "top_k is -1"),
        ("generate", "a", {"temperature": "hot"}, TypeError, "temperature must be a number"),
        ("generate", "a", {"temperature": -1}, ValueError, "temperature"),
        ("generate", "a", {"logit_bias": [(5, 1)]}, TypeError, "logit_bias must be a dict"),
        ("generate", "a", {"logit_bias": {5: "1"}}, TypeError, "a bias in logit_bias must be a number"),
        ("generate", "a", {"stop": ["a\0b"]}, ValueError, "stop has a NUL"),
        ("generate", "a", {"schema": {"type": "thing"}}, Error, "type"),
        ("chat", {"role": "user"}, {}, TypeError, "not dict"),
        ("chat", [{"content": "a"}], {}, Error, "role"),
        ("chat", [{"role": "user", "content": {1}}], {}, TypeError, "holds a set"),
    ],
)
def test_a_wrong_call_is_raised_at_once_and_harms_nothing(model, method, prompt, options, kind, message):
    for stream in (False, True):
        with pytest.raises(kind, match=message):
            getattr(model, method)(prompt, stream=stream, **options)
    assert len(model.generate("a", max_tokens=2, ignore_eos=True).tokens) == 2


def test_a_model_that_cannot_be_opened_says_why(model, tiny_model, tmp_path):
    (tmp_path / "bad.gguf").write_bytes(b"junk" * 20)
    for path, kind, message in [("missing.gguf", "io", "No such file"), ("bad.gguf", "format", "bad.gguf")]:
        with pytest.raises(Error, match=message) as raised:
            Model(tmp_path / path)
        assert pickle.loads(pickle.dumps(raised.value)).kind == kind
    with pytest.raises(ValueError, match="fast, exact"):
        Model(tiny_model(), precision="high")
    with pytest.raises(ValueError, match="opened to generate, not to embed"):
        model.embed("a")
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(model)


def test_hub_names_are_fetched_once_and_then_need_no_network(model, tiny_model, tmp_path, monkeypatch, capsys):
    for name in [name for name in os.environ if name.upper().startswith("HF_") or name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    adapters.write_peft(tmp_path / "peft", tiny_model())
    hub = MockHub()
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    files = [*tiny_model().iterdir(), *(tmp_path / "peft").iterdir()]
    hub.publish("acme/model", {path.name: path.read_bytes() for path in files})
    options = {"max_tokens": 4, "logprobs": True}
    adapted = Model(tiny_model(), device="cpu", loras=tmp_path / "peft").chat("a", **options)
    try:
        with pytest.raises(Error, match="acme/other is not a local path or a cached model"):
            Model("acme/other")
        assert Model("acme/model", device="cpu").chat("a", **options) == model.chat("a", **options) != adapted
        assert Model("acme/model", device="cpu", loras=["acme/model"]).chat("a", **options) == adapted
        assert "fetching acme/model" in capsys.readouterr().err
    finally:
        hub.close()
    assert Model("hf.co/acme/model", device="cpu", loras="acme/model").chat("a", **options) == adapted


@pytest.mark.oracle
def test_a_real_models_chat_is_that_of_transformers():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    messages = [{"role": "user", "content": "Name a river in Norway."}]
    with Model(name, device="cpu", precision="exact") as model:
        reply = model.chat(messages, max_tokens=12, temperature=0, logprobs=True)
    tokenizer = AutoTokenizer.from_pretrained(name)
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
    with torch.no_grad():
        theirs = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        rows = theirs(torch.tensor([prompt + reply.tokens[:-1]])).logits[0, len(prompt) - 1 :].log_softmax(-1)
    assert (reply.prompt_tokens, reply.tokens) == (prompt, rows.argmax(-1).tolist())
    assert reply.text == tokenizer.decode(reply.tokens, skip_special_tokens=True)
    assert reply.logprobs == pytest.approx(rows.max(-1).values.tolist(), abs=1e-4)
