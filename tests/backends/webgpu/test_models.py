"""Whole models over lavapipe: faithful, repeatable, and a real one's text. On a GPU, the tests marked `gpu` do more."""

import json

import numpy as np
import pytest
from support import BUILD, tiny_models, webgpu
from support.faithful import TOKENS, TOLERANCE, assert_same_bits, error_from_record, worst_error
from support.library import Model, Sampling, quantize
from support.sequences import Sequence, replies_together

PLAIN = "no-subgroups,default-limits"


@pytest.mark.slow
@pytest.mark.parametrize("name", [*tiny_models.LAYOUTS, "mistral", "mixtral", "gemma2", "gemma3_loud", "qwen3_moe"])
def test_each_family_gives_the_logits_of_transformers(tiny_model, name):
    with Model(tiny_model(name), "webgpu") as model:
        assert error_from_record(name, model.logits(TOKENS)) <= TOLERANCE


@pytest.mark.parametrize("name", ["gemma3", "gpt_oss", "qwen35_moe"])
def test_they_do_with_no_subgroups_and_the_default_limits(tiny_model, monkeypatch, name):
    monkeypatch.setenv("HEADRACE_WEBGPU", PLAIN)
    with Model(tiny_model(name), "webgpu") as model:
        assert error_from_record(name, model.logits(TOKENS)) <= TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize("settings", ["", PLAIN, "one-product"])
def test_the_batch_reuse_and_decoding_change_no_bit(tiny_gguf, monkeypatch, settings):
    monkeypatch.setenv("HEADRACE_WEBGPU", settings)
    path = tiny_gguf("llama", "q4_k_m", **tiny_models.WIDE | {"intermediate_size": 288, "num_hidden_layers": 1})
    with Model(path, "webgpu", "fast") as model:
        reply = model.generate(TOKENS[:58], max_tokens=12, ignore_end=True)  # into a second page
    text = TOKENS[:58] + reply
    with Model(path, "webgpu", "fast") as model:
        wanted = model.logits(text)
    assert reply == list(wanted[57:-1].argmax(-1)) and len({row.tobytes() for row in wanted}) == len(text)
    with Model(path, "webgpu", "fast", batch=3) as model, Sequence(model) as sequence:
        assert_same_bits(sequence.logits(text, len(text)), wanted)
        sequence.logits([*text[:66], 5, 6], 1)
        assert_same_bits(sequence.logits(text, 1), wanted[-1:])


@pytest.mark.slow
def test_a_gpus_kernels_give_the_same_bits_for_one_token_a_few_and_many(tiny_gguf, monkeypatch, tmp_path):
    """They differ in which of them starts a norm, in where V goes, and in which folds a lone span."""
    for name, value in webgpu.posing_as_a_gpu(BUILD / "tests/libfaulty_driver.so", tmp_path).items():
        monkeypatch.setenv(name, value)
    path = tiny_gguf("llama", "q4_k_m", **tiny_models.WIDE)
    with Model(path, "webgpu") as model, Model(path) as cpu:
        wanted = model.logits(TOKENS)
        assert worst_error(wanted, cpu.logits(TOKENS)) <= TOLERANCE
    with Model(path, "webgpu") as model, Sequence(model) as sequence:
        for end, count in ((1, 1), (4, 3), (11, 7), (126, 115), (128, 2), (129, 1)):
            assert_same_bits(sequence.logits(TOKENS[:end], count), wanted[end - count : end])


@pytest.mark.parametrize(("scale", "epsilon"), [(1e27, 1e-5), (1e-12, 1e-9), (1e-12, 1e-30)])
def test_a_norm_holds_for_huge_and_tiny_residuals(tmp_path, scale, epsilon):
    def scale_residual(config, tensors):
        config["rms_norm_eps"] = epsilon
        for name in tensors:
            if name.endswith(("embed_tokens.weight", "o_proj.weight", "down_proj.weight")):
                tensors[name] = tensors[name] * np.float32(scale)

    path = tiny_models.write(tmp_path, "llama", scale_residual, tie_word_embeddings=False)
    with Model(path, "webgpu") as model, Model(path, "reference") as reference:
        assert worst_error(model.logits(TOKENS[:3]), reference.logits(TOKENS[:3])) <= TOLERANCE


def test_replies_are_the_same_alone_and_together(tiny_model):
    requests = [(TOKENS[:length], Sampling(max_tokens=count, ignore_end=True)) for length, count in ((9, 7), (2, 4))]
    with Model(tiny_model("qwen3_moe"), "webgpu", "fast") as model:
        together = [[piece.token for piece in pieces] for pieces in replies_together(model, requests)]
    with Model(tiny_model("qwen3_moe"), "webgpu", "fast", batch=1) as model:
        for (prompt, _), reply in zip(requests, together, strict=True):
            assert reply == list(np.argmax(model.logits(prompt + reply[:-1], rows=len(reply)), -1))


@pytest.mark.oracle
def test_a_real_model_writes_the_text_that_it_writes_on_the_cpu(headrace, real_model, tmp_path):
    path = quantize(real_model("distilbert/distilgpt2"), tmp_path / "model.gguf", "q4_k_m")
    options = ["--raw", "-p", "A water mill takes its", "-n", 8, "--temperature", 0, "--precision", "exact", "--json"]
    found, wanted = (json.loads(headrace("run", path, *options, "--device", name).stdout) for name in ("webgpu", "cpu"))
    print(found["text"])
    assert found["device"] == "webgpu" and len(found["tokens"]) == 8 and found["text"] == wanted["text"]
    np.testing.assert_allclose(found["logprobs"], wanted["logprobs"], atol=1e-3)
