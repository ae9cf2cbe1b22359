"""Drafts change no token, log probability or end of a reply. Each comparison shows that some were kept and some not."""

import functools
import json
from ctypes import c_char_p

import numpy as np
import pytest
from support import scripted_models
from support.gpu import ON_GPU, ON_GPU_BESIDE_CPU
from support.library import HeadraceError, Model, ReplyForm, Sampling, Template, Tokenizer, call, describe
from support.sequences import Sequence, replies_together, tokens_of
from support.tiny_models import random_tokens

CONTEXT = 300
SCHEMA = {"type": "array", "items": {"enum": [7, 7777777]}, "minItems": 40}
FORM = {"response_format": {"type": "json_schema", "json_schema": {"name": "numbers", "schema": SCHEMA}}}
STOPS = (c_char_p * 1)(b"7777777,7,7777777")
OPENING = random_tokens(70, "opening")


@functools.cache  # which also keeps the array
def bias_array(biases):
    return np.array(list(enumerate(biases, 40)), "i4, f4")


def favouring(*biases):
    """A random model repeats itself only if it has few tokens to choose from."""
    return {"biases": bias_array(biases).ctypes.data, "bias_count": len(biases), "ignore_end": True}


def requests_for(form):
    options = [
        {"ignore_end": True},
        {"ignore_end": True, "logprobs": True, "top_logprobs": 2, "prompt_logprobs": 5},
        {"temperature": 8, "logprobs": True, **favouring(200, 175)},
        {"temperature": 8, "choice": 1, "top_k": 20, **favouring(200, 175)},
        {"frequency_penalty": 0.5, "repeat_penalty": 1.1, "logprobs": True, **favouring(100, 60, 50)},
        {"temperature": 1, "form": form.handle, "logprobs": True},
        {"temperature": 2, "form": form.handle, "stops": STOPS, "stop_count": 1},
        {"max_tokens": 0, "logprobs": True, **favouring(200)},
    ]
    return [
        (OPENING + random_tokens(1 + 9 * (i // 2), "question"), Sampling(**{"max_tokens": 150 + i, "seed": 3} | each))
        for i, each in enumerate(options)
    ]


def replies(path, device, draft, together=False, **sizes):
    """The pieces of each request, and the model's counts."""
    with (
        Model(path, device, "fast", context=CONTEXT, draft=str(draft).encode(), **sizes) as model,
        ReplyForm(model, None, FORM) as form,
        Sequence(model) as sequence,
    ):
        requests = requests_for(form)
        pieces = replies_together(model, requests) if together else [sequence.reply(*each) for each in requests]
        return pieces, model.info


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
@pytest.mark.parametrize(
    ("name", "kv"),
    [("llama", "f16"), ("gemma3", "f16"), ("gpt_oss", "f16"), ("gemma3", "q8")],
    ids=["full", "windowed", "experts", "q8"],
)
def test_replies_are_the_same_with_drafts(tiny_model, name, kv, device):
    if kv == "q8" and device.startswith("webgpu"):
        pytest.skip("WebGPU has no q8 cache")
    path, kv = tiny_model(name), kv.encode()
    plain, info = replies(path, device, "none", kv=kv)
    assert info.drafted_tokens == 0 and len(plain[-1]) == CONTEXT - len(OPENING) - 28

    limit = 8 * 64 * describe(path)["kv_bytes_per_token"]
    counts = []
    for draft in ("ngram", tiny_model(name, num_hidden_layers=2, intermediate_size=64), path):
        alone, info = replies(path, device, draft, kv=kv)
        assert alone == plain and 100 < info.accepted_tokens < info.drafted_tokens
        assert [pieces[0].cached_tokens for pieces in alone] == [pieces[0].cached_tokens for pieces in plain]
        counts.append(info.accepted_tokens)
        together, info = replies(path, device, draft, together=True, kv=kv, batch=20, kv_limit=limit)
        assert together == plain and 20 < info.accepted_tokens < info.drafted_tokens
        assert info.pauses > 0 or name != "llama"
    assert counts[2] > counts[0]


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
@pytest.mark.parametrize("name", ["qwen35", "qwen35_moe"])
def test_recurrent_state_is_taken_back_after_a_wrong_draft(tiny_model, name, device):
    path = tiny_model(name)
    plain, _ = replies(path, device, "none")
    for together in (False, True):
        drafted, info = replies(path, device, "ngram", together, batch=20)
        assert drafted == plain and 20 < info.accepted_tokens < info.drafted_tokens


@pytest.mark.parametrize("device", ["cpu", ON_GPU_BESIDE_CPU])
def test_a_model_that_is_cut_drafts_too(tiny_model, device):
    path = tiny_model("gpt_oss")
    (plain, _), (drafted, info) = (
        replies(path, device, draft, together=True, placement=b"experts=all,layers=1") for draft in ("none", "ngram")
    )
    assert drafted == plain and 20 < info.accepted_tokens < info.drafted_tokens


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
@pytest.mark.parametrize("temperature", [0, 2])
def test_a_model_that_drafts_for_itself_is_never_wrong(tiny_model, device, temperature):
    path = tiny_model("llama")
    with Model(path, device, draft=bytes(path)) as model:
        model.generate(OPENING, max_tokens=8, temperature=temperature, repeat_penalty=1.5, ignore_end=True)
        assert model.info.accepted_tokens == model.info.drafted_tokens == 3


@pytest.mark.parametrize(("pages", "drafted"), [(5, 0), (8, 3)])
def test_the_draft_models_cache_leaves_the_main_one_its_room(headrace, tiny_model, pages, drafted):
    """The main cache may take 4 pages, and the draft model needs 2."""
    path = tiny_model("llama")
    info = json.loads(headrace("info", path, "--json", "--device", "reference", "--precision", "fast").stdout)
    page = 64 * info["kv_bytes_per_token"]
    cap = 2 * info["placement"]["device_bytes"] + pages * page
    with Model(path, "reference", "fast", draft=bytes(path), gpu_memory=cap, kv_limit=4 * page) as model:
        assert len(model.generate(OPENING, max_tokens=8, repeat_penalty=1.5, ignore_end=True)) == 8
        assert (model.info.placement, model.info.drafted_tokens) == (b"whole", drafted)


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty"])
def test_the_draft_model_penalises_what_the_reply_has_said(tiny_model, penalty):
    path = tiny_model("llama")
    with Model(path, draft=bytes(path)) as model:
        reply = model.generate(OPENING, max_tokens=8, **{penalty: 500}, **favouring(200))
        assert reply[0] == 40 and 40 not in reply[1:]
        assert model.info.accepted_tokens == model.info.drafted_tokens == 3


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
def test_a_form_that_starts_to_bind_inside_a_right_draft_holds_the_rest(tmp_path, device):
    """The prompt quotes a call of a tool that is not there, and the model would make that call again."""
    script = "Looking.\n" + scripted_models.call("forecast")
    folder = scripted_models.write(tmp_path, {"rain": script})
    request = {"tools": [{"type": "function", "function": {"name": "weather"}}]}
    found = {}
    for draft in (b"none", b"ngram"):
        with (
            Tokenizer(folder) as tokenizer,
            Template(folder) as template,
            Model(folder, device, draft=draft) as model,
            ReplyForm(model, template, request) as form,
            Sequence(model) as sequence,
        ):
            opening = tokenizer.encode("<|im_start|>assistant\n" + scripted_models.cue("rain"))
            quoted = model.generate(opening)
            found[draft] = sequence.reply(opening + quoted + opening, Sampling(form=form.handle, max_tokens=99))
            said = tokenizer.decode(tokens_of(found[draft]))
            assert "forecast" in tokenizer.decode(quoted) and "weather" in said
            assert (model.info.accepted_tokens > 0) == (draft == b"ngram")
    assert found[b"ngram"] == found[b"none"]


@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen35"])
def test_a_reply_that_is_stopped_between_the_pieces_of_a_draft_leaves_a_sound_cache(tiny_model, name):
    repeating = Sampling(temperature=8, seed=1, max_tokens=200, **favouring(200, 175))
    following = Sampling(max_tokens=3, logprobs=True, ignore_end=True)
    found = {}
    for draft in (b"none", b"ngram"):
        with Model(tiny_model(name), draft=draft) as model, Sequence(model) as own, Sequence(model) as other:
            text, found[draft], unread = OPENING, [], 0
            for taken in (9, 20, 33, 50):
                own.start(text, repeating)
                pieces = []
                while len(pieces) < taken:
                    call("hr_model_step", model.handle)
                    pieces += own.pieces("hr_sequence_poll")
                call("hr_sequence_stop", own.handle)
                unread += len(pieces) - taken
                text = text + tokens_of(pieces[:taken]) + [50]
                found[draft] += [pieces[:taken], other.reply(text, following), own.reply(text, following)]
            assert (unread > 0) == (draft == b"ngram")
    assert found[b"ngram"] == found[b"none"]


def test_a_reply_that_does_not_repeat_itself_pays_for_few_drafts(tiny_model):
    for draft in (b"ngram", bytes(tiny_model("llama", intermediate_size=64))):
        with Model(tiny_model("llama"), draft=draft) as model:
            reply = model.generate(OPENING * 2, max_tokens=300, presence_penalty=100, seed=1, ignore_end=True)
            assert len(reply) == 300 and model.info.drafted_tokens <= 9


@pytest.mark.parametrize(("draft", "in_steps", "in_next"), [(None, 0, 1), (b"auto", 1, 1), (b"none", 0, 0)])
def test_a_step_gives_a_reply_one_piece_unless_drafts_were_asked_for(tiny_model, draft, in_steps, in_next):
    with Model(tiny_model("llama"), draft=draft) as model, Sequence(model) as sequence:
        sequence.start(OPENING, Sampling(max_tokens=200, **favouring(200)))
        for _ in range(20):
            call("hr_model_step", model.handle)
        assert (len(sequence.pieces("hr_sequence_poll")) != 20) == in_steps
        sequence.pieces()
        assert (model.info.accepted_tokens > 0) == in_next


def test_the_default_is_off_on_other_devices(tiny_model):
    with Model(tiny_model("llama"), "reference", draft=b"auto") as model:
        assert len(model.generate(OPENING[:3], max_tokens=30, **favouring(200))) == 30
        assert model.info.drafted_tokens == 0


def test_drafts_that_cannot_be_made_are_refused(tiny_model, tmp_path):
    for path, draft, words in [
        (tiny_model("qwen35"), tiny_model("qwen35"), "the draft model: .* recurrent state"),
        (tiny_model("llama"), tiny_model("gemma3"), "the draft model: .* same vocabulary"),
        (tiny_model("llama"), tmp_path / "absent.gguf", "the draft model: .*absent.gguf"),
        (tiny_model("llama"), "", "draft is empty"),
    ]:
        with pytest.raises(HeadraceError, match=words):
            Model(path, draft=str(draft).encode())
    with pytest.raises(HeadraceError, match="not opened to generate"):
        Model(tiny_model("llama"), draft=b"ngram", pooling=b"last")
