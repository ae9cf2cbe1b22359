"""What is particular to Gemma 2 and 4. test_faithful.py compares their variants with transformers."""

import json

import numpy as np
import pytest
from support import gguf_files, tiny_models
from support.faithful import TOKENS, TOLERANCE, error_from_record, worst_error
from support.families.gemma import E2B
from support.library import HeadraceError, Model, describe, quantize
from support.tiny_models import FULL, SLIDING


def logits_of(path):
    with Model(path) as model:
        return model.logits(TOKENS)


def with_settings(folder, name, settings):
    return tiny_models.write(folder, name, lambda config, _: config.get("text_config", config).update(settings))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("gemma2", {"attn_logit_softcapping": None}),
        ("gemma2", {"final_logit_softcapping": 5.5}),
        ("gemma2_scaled", {"query_pre_attn_scalar": 21}),
        ("gemma4_e2b", {"num_kv_shared_layers": 1, "use_double_wide_mlp": False}),
        ("gemma4_e2b", {"rope_parameters": None}),
        ("gemma4_experts", {"top_k_experts": 3}),
    ],
)
def test_the_record_shows_a_small_mistake(tiny_model, name, settings):
    nested = {"text_config": E2B | settings} if name == "gemma4_e2b" else settings
    assert error_from_record(name, logits_of(tiny_model(name, **nested))) > 10 * TOLERANCE


@pytest.mark.parametrize(
    ("name", "settings", "status", "part"),
    [
        ("gemma4_e2b", {"num_kv_shared_layers": 3}, "format", "layer 2 with no earlier layer"),
        ("gemma4_e2b", {"num_kv_shared_layers": 6}, "format", "num_kv_shared_layers"),
        ("gemma4_e2b", {"vocab_size_per_layer_input": 300}, "unsupported", "vocab_size_per_layer_input"),
        ("gemma4_e2b", {"hidden_size_per_layer_input": 0}, "unsupported", "no place"),
        ("gemma4_e2b", {"hidden_size_per_layer_input": 1 << 20}, "limit", "hidden_size_per_layer_input"),
        ("gemma4_experts", {"global_head_dim": 514}, "limit", "global_head_dim"),
        ("gemma4_experts", {"num_global_key_value_heads": 3}, "format", "3 KV heads of layer 1"),
        ("gemma4_experts", {"attention_k_eq_v": False, "num_key_value_heads": 1}, "format", "k_proj"),
        ("gemma4_experts", {"moe_intermediate_size": None}, "format", "moe_intermediate_size"),
        ("gemma4_dense", {"use_bidirectional_attention": "all"}, "unsupported", "use_bidirectional_attention"),
        ("gemma4_dense", {"attention_bias": True}, "unsupported", "attention_bias"),
        ("gemma4_dense", {"per_layer_config": [1]}, "format", "per_layer_config"),
        ("gemma4_dense", {"per_layer_config": {"2": {}}}, "format", '"2"'),
        ("gemma4_dense", {"per_layer_config": {"1": {"sliding_window": 3}}}, "unsupported", "sets sliding_window"),
    ],
)
def test_a_config_that_we_would_run_wrongly_is_refused(tmp_path, name, settings, status, part):
    with pytest.raises(HeadraceError, match=part) as caught:
        describe(with_settings(tmp_path, name, settings))
    assert caught.value.status == status


@pytest.mark.parametrize(
    ("values", "tensors", "part"),
    [
        ({"gemma4.attention.head_count_kv": [2]}, {}, "head_count_kv must have a count"),
        ({"gemma4.attention.head_count_kv": [2, 0]}, {}, "head_count_kv must have a count"),
        ({"gemma4.feed_forward_length": ["a", "b"]}, {}, "feed_forward_length must have a count"),
        ({"gemma4.attention.key_length_swa": None}, {}, "key_length_swa is missing"),
        ({"gemma4.attention.shared_kv_layers": 2}, {}, "shared_kv_layers"),
        ({}, {"blk.1.layer_output_scale.weight": np.zeros(1, np.float32)}, "scalar of layer 1"),
    ],
)
def test_a_damaged_gguf_is_refused(tiny_gguf, tmp_path, values, tensors, part):
    with pytest.raises(HeadraceError, match=part):
        describe(gguf_files.rewrite(tiny_gguf("gemma4_experts"), tmp_path / "a.gguf", values, tensors))


def joined(stored, new, parts, axis):
    whole = np.concatenate([gguf_files.values(stored[part]) for part in parts], axis)
    return {new: whole} | dict.fromkeys(parts)


def test_gemma4_loads_as_the_converter_of_llama_cpp_writes_it(tiny_gguf, tmp_path):
    """It fuses the experts' two matrices, may fuse Q, K and V, and keeps the keys of layers that share a cache."""
    stored = gguf_files.tensors(tiny_gguf("gemma4_experts"))
    fused = joined(stored, "blk.0.attn_qkv.weight", [f"blk.0.attn_{part}.weight" for part in "qkv"], 0)
    fused |= joined(stored, "blk.1.ffn_gate_up_exps.weight", [f"blk.1.ffn_{p}_exps.weight" for p in ("gate", "up")], 1)
    unused = {f"blk.3.attn_{part}.weight": np.ones((32, 64), np.float32) for part in "kv"}
    for name, tensors in (("gemma4_experts", fused), ("gemma4_e2b", unused)):
        path = gguf_files.rewrite(tiny_gguf(name), tmp_path / f"{name}.gguf", tensors=tensors)
        assert error_from_record(name, logits_of(path)) <= TOLERANCE


def test_the_first_gguf_files_of_gemma2_have_the_usual_caps_and_window(tiny_gguf, tmp_path):
    keys = ["attn_logit_softcapping", "final_logit_softcapping", "attention.sliding_window"]
    stated = tiny_gguf("gemma2", attn_logit_softcapping=50, final_logit_softcapping=30, sliding_window=4096)
    silent = gguf_files.rewrite(stated, tmp_path / "a.gguf", {f"gemma2.{key}": None for key in keys})
    assert describe(silent) == describe(stated)
    assert np.array_equal(logits_of(silent), logits_of(stated))


@pytest.mark.parametrize(
    "settings", [{"attn_logit_softcapping": None}, {"layer_types": [FULL] * 3}, {"query_pre_attn_scalar": 20}]
)
def test_what_a_gguf_of_gemma2_would_lose_is_not_exported(tiny_model, tmp_path, settings):
    with pytest.raises(HeadraceError, match=next(iter(settings))):
        quantize(tiny_model("gemma2", **settings), tmp_path / "a.gguf", "f32")


@pytest.mark.parametrize("name", ["gemma2", "gemma4_e2b", "gemma4_experts"])
def test_a_gguf_exports_as_itself(tiny_gguf, tmp_path, name):
    assert (
        worst_error(logits_of(quantize(tiny_gguf(name), tmp_path / "a.gguf", "f32")), logits_of(tiny_gguf(name))) == 0
    )


def test_the_last_layer_is_global_whatever_the_config_says(tmp_path):
    folder = with_settings(tmp_path, "gemma4_experts", {"layer_types": [SLIDING, SLIDING]})
    assert error_from_record("gemma4_experts", logits_of(folder)) <= TOLERANCE


def test_layers_that_share_a_cache_take_no_memory(tiny_model):
    windowed, whole = 2 * 2 * 16, 2 * 32
    assert describe(tiny_model("gemma4_e2b"))["kv_bytes_per_token"] == (windowed + whole) * 2 * 2


@pytest.mark.parametrize(("name", "is_multimodal"), [("gemma4_e2b", True), ("gemma4_dense", False)])
def test_the_commands_say_when_only_the_text_model_is_used(headrace, tiny_model, tmp_path, name, is_multimodal):
    folder = tiny_model(name)
    for command in (("run", folder, "-p", "a", "-n", 1), ("quantize", folder, tmp_path / "a.gguf")):
        assert (b"only its text model" in headrace(*command).stderr) == is_multimodal
    assert json.loads(headrace("info", folder, "--json").stdout)["skips_vision"] == is_multimodal


def test_suppressed_tokens_are_never_written(headrace, tmp_path):
    def first(model, *options):
        return json.loads(headrace("run", model, "-p", "a", "-n", 1, "--json", *options).stdout)["tokens"][0]

    folder = tiny_models.write(tmp_path / "model", "gemma4_dense")
    best = first(folder)
    second = first(folder, "--logit-bias", f"{best}=-1000")
    (folder / "generation_config.json").write_text(json.dumps({"suppress_tokens": [1 << 20, best]}))
    for model in (folder, quantize(folder, tmp_path / "a.gguf", "f32")):
        assert first(model) == first(model, "--logit-bias", f"{best}=1000") == second
