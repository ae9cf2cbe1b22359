"""A model that we would run wrongly is an error that names the cause."""

import itertools
import json

import gguf
import numpy as np
import pytest
from support import gguf_files, library, tiny_models
from support.tiny_models import FULL, LINEAR, LLAMA3, SLIDING

UP = "model.layers.1.mlp.up_proj"


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def check_refused(path, status, *parts):
    with pytest.raises(library.HeadraceError) as caught:
        library.describe(path)
    assert str(path) in str(caught.value)
    assert all(part in str(caught.value).replace(str(path), "") for part in parts), caught.value
    assert caught.value.status == status


@pytest.mark.parametrize(
    ("name", "settings", "status", "parts"),
    [
        ("llama", {"model_type": "mamba"}, "unsupported", ['"mamba"', "llama, mistral"]),
        ("llama", {"model_type": "llama\0\x1b[2J"}, "unsupported", ['"llama??[2J"']),
        ("llama", {"model_type": None}, "format", ["model_type", "missing"]),
        ("llama", {"hidden_act": "relu2"}, "unsupported", ["hidden_act", '"relu2"']),
        ("gpt2", {"activation_function": "relu"}, "unsupported", ["activation_function", '"relu"']),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "unsupported", ['"dynamic"']),
        ("gemma3", {"rope_parameters": {SLIDING: {"rope_type": "longrope"}}}, "format", ["long_factor", "16 numbers"]),
        ("gemma3", {"rope_parameters": LINEAR}, "unsupported", ["rope_parameters", "each type of layer"]),
        ("llama", {"rope_parameters": {FULL: LINEAR}}, "unsupported", ["rope_parameters", "each type of layer"]),
        ("llama", {"rope_scaling": {"factor": 2}}, "format", ["rope_type"]),
        ("llama", {"rope_scaling": "linear"}, "format", ["rope_scaling", "object"]),
        ("llama", {"rope_scaling": {"rope_type": "linear"}}, "format", ["factor", "missing"]),
        ("llama", {"rope_scaling": LLAMA3 | {"low_freq_factor": 0}}, "format", ["low_freq_factor", "above 0"]),
        ("llama", {"rope_theta": float("nan")}, "format", ["rope_theta"]),
        ("llama", {"rope_theta": 1e-37}, "format", ["RoPE base"]),
        ("llama", {"partial_rotary_factor": 0.5}, "unsupported", ["partial_rotary_factor"]),
        ("llama", {"num_local_experts": 8}, "unsupported", ["num_local_experts", "experts"]),
        ("llama", {"mlp_bias": True}, "format", ["gate_proj.bias", "missing"]),
        ("llama", {"quantization_config": {"quant_method": "gptq"}}, "unsupported", ["gptq"]),
        ("llama", {"is_causal": False}, "unsupported", ["bidirectional"]),
        ("gemma3", {"use_bidirectional_attention": True}, "unsupported", ["use_bidirectional_attention"]),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "unsupported", ["attn_logit_softcapping"]),
        ("gemma3", {"sliding_window": None}, "format", ["sliding_window"]),
        ("gemma3", {"layer_types": [FULL]}, "format", ["layer_types", "7 layers"]),
        ("gemma3", {"layer_types": ["linear_attention"] * 7}, "unsupported", ['"linear_attention"']),
        ("gpt2", {"add_cross_attention": True}, "unsupported", ["add_cross_attention"]),
        ("llama", {"num_hidden_layers": 2**40}, "limit", ["num_hidden_layers", "1024"]),
        ("llama", {"hidden_size": 1e300}, "limit", ["hidden_size"]),
        ("llama", {"vocab_size": 2**63}, "limit", ["vocab_size"]),
        ("llama", {"max_position_embeddings": 2**31}, "limit", ["max_position_embeddings"]),
        ("llama", {"head_dim": 1024}, "limit", ["head_dim", "512"]),
        ("llama", {"head_dim": 15}, "format", ["head size is 15", "even"]),
        ("llama", {"num_attention_heads": 128}, "limit", ["head size is 0"]),
        ("llama", {"num_attention_heads": 0}, "format", ["num_attention_heads", "above 0"]),
        ("llama", {"num_hidden_layers": -1}, "format", ["num_hidden_layers"]),
        ("llama", {"num_hidden_layers": 1.5}, "format", ["num_hidden_layers", "whole"]),
        ("llama", {"hidden_size": "64"}, "format", ["hidden_size", "number"]),
        ("llama", {"tie_word_embeddings": "yes"}, "format", ["tie_word_embeddings", "true or false"]),
        ("llama", {"num_key_value_heads": 3}, "format", ["4 attention heads", "3 KV heads"]),
        ("gpt2", {"n_head": 5}, "format", ["64", "5 heads"]),
        ("llama", {"intermediate_size": 161}, "format", ["gate_proj.weight", "[160, 64]", "[161, 64]"]),
        ("llama", {"vocab_size": 401}, "format", ["embed_tokens.weight", "[400, 64]", "[401, 64]"]),
        ("gpt2", {"n_positions": 1024}, "format", ["wpe.weight", "[512, 64]", "[1024, 64]"]),
        ("llama", {"num_hidden_layers": 1000}, "format", ["model.layers.2.input_layernorm.weight", "missing"]),
        ("llama", {"num_hidden_layers": 1}, "unsupported", ["model.layers.1."]),
        ("llama", {"tie_word_embeddings": False}, "format", ["lm_head.weight", "missing"]),
        ("llama", {"attention_bias": True}, "format", ["q_proj.bias", "missing"]),
        ("llama_biased", {"attention_bias": False}, "unsupported", ["q_proj.bias"]),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_config(tmp_path, name, settings, status, parts):
    check_refused(tiny_models.write(tmp_path, name, lambda config, _: config.update(settings)), status, *parts)


@pytest.mark.parametrize(
    ("tensor", "values", "status", "part"),
    [
        (f"{UP}.weight", None, "format", "missing"),
        (f"{UP}.weight", zeros(64, 160), "format", "[64, 160]"),
        (f"{UP}.weight", zeros(2, 160, 64), "format", "[2, 160, 64]"),
        (f"{UP}.weight", zeros(160, 64, dtype=np.int32), "unsupported", "I32"),
        ("model.norm.weight", zeros(), "format", "[64]"),
        (f"{UP}.bias", zeros(160), "unsupported", "no place"),
        (f"{UP}.lora_A.weight", zeros(4, 64), "unsupported", "--lora"),
        ("model.layers.0.self_attn.q_norm.weight", zeros(16), "unsupported", "no place"),
    ],
)
def test_a_tensor_of_a_folder(tmp_path, tensor, values, status, part):
    def edit(_, tensors):
        tensors[tensor] = values
        if values is None:
            del tensors[tensor]

    check_refused(tiny_models.write(tmp_path, "llama", edit), status, tensor, part)


@pytest.mark.parametrize(
    ("values", "status", "parts"),
    [
        ({"general.architecture": "rwkv7"}, "unsupported", ['"rwkv7"', "it runs llama, "]),
        ({"general.architecture": None}, "format", ["general.architecture", "missing"]),
        ({"general.type": "adapter"}, "unsupported", ["adapter"]),
        ({"llama.expert_count": 8}, "format", ["llama.expert_used_count", "missing"]),
        ({"llama.rope.scaling.type": "dynamic"}, "unsupported", ['"dynamic"']),
        ({"llama.hidden_activation": "relu"}, "unsupported", ["llama.hidden_activation", '"relu"']),
        ({"llama.attention.causal": False}, "unsupported", ["bidirectional"]),
        ({"llama.attention.head_count": None}, "format", ["llama.attention.head_count", "missing"]),
        ({"llama.attention.head_count_kv": [2, 1]}, "format", ["llama.attention.head_count_kv", "one whole number"]),
        ({"llama.attention.value_length": 8}, "unsupported", ["llama.attention.value_length", "8", "16"]),
        ({"llama.rope.dimension_count": 8}, "unsupported", ["llama.rope.dimension_count"]),
        ({"llama.block_count": 2**62}, "limit", ["llama.block_count"]),
        ({"llama.embedding_length": 128}, "format", ["token_embd.weight", "[400, 64]", "[400, 128]"]),
        (
            {"llama.attention.sliding_window": 8, "llama.attention.sliding_window_pattern": [True]},
            "format",
            ["sliding_window_pattern", "2 layers"],
        ),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_gguf_metadata(tiny_gguf, tmp_path, values, status, parts):
    check_refused(gguf_files.rewrite(tiny_gguf("llama"), tmp_path / "model.gguf", values), status, *parts)


@pytest.mark.parametrize(
    ("tensor", "values", "status", "part"),
    [
        ("blk.1.ffn_up.weight", None, "format", "missing"),
        (
            "blk.1.ffn_up.weight",
            (zeros(160, 36, dtype=np.uint8), gguf.GGMLQuantizationType.NVFP4),
            "unsupported",
            "NVFP4",
        ),
        ("blk.1.ffn_norm.bias", zeros(64), "unsupported", "no place"),
        ("blk.0.ffn_gate_inp.weight", zeros(8, 64), "unsupported", "no place"),
        ("rope_freqs.weight", zeros(7), "format", "[8]"),
        ("rope_freqs.weight", zeros(8), "format", "frequency"),
    ],
)
def test_a_tensor_of_a_gguf(tiny_gguf, tmp_path, tensor, values, status, part):
    path = gguf_files.rewrite(tiny_gguf("llama"), tmp_path / "model.gguf", tensors={tensor: values})
    check_refused(path, status, tensor, part)


@pytest.mark.parametrize(
    ("name", "values", "tensor"),
    [
        ("gpt_oss", {"general.architecture": "gptoss"}, "blk.0.attn_sinks"),
        ("qwen3_next", {"qwen3next.attention.head_count_kv": [0, 2]}, "blk.0.ssm_dt"),
        ("gemma3", {"gemma3.attention.layer_norm_rms_epsilon": None}, "v.blk.0.attn_q.weight"),
    ],
)
def test_ollamas_own_form_is_not_called_damaged(tiny_gguf, tmp_path, name, values, tensor):
    path = gguf_files.rewrite(tiny_gguf(name), tmp_path / "model.gguf", values, {tensor: zeros(4)})
    check_refused(path, "unsupported", tensor, "Ollama")


def test_a_vocabulary_alone(tiny_gguf, tmp_path):
    tensors = {tensor.name: None for tensor in gguf.GGUFReader(tiny_gguf("llama")).tensors}
    check_refused(
        gguf_files.rewrite(tiny_gguf("llama"), tmp_path / "model.gguf", tensors=tensors), "format", "no tensors"
    )


@pytest.mark.parametrize(
    ("name", "settings", "part"),
    [
        ("gpt2_scaled_by_layer", {}, "scale_attn_by_inverse_layer_idx"),
        ("llama", {"hidden_act": "gelu_new"}, "hidden_act"),
        ("gemma3", {"rope_scaling": LLAMA3}, "llama3"),
        ("gemma3", {"rope_parameters": {SLIDING: LINEAR}}, "windowed layers"),
    ],
)
def test_a_setting_that_gguf_would_lose_stops_an_export(tmp_path, name, settings, part):
    folder = tiny_models.write(tmp_path / "model", name, **settings)
    assert library.describe(folder)["format"] == "safetensors"
    with pytest.raises(library.HeadraceError, match=f"cannot state.*{part}"):
        library.quantize(folder, tmp_path / "model.gguf", "f32")
    assert not (tmp_path / "model.gguf").exists()


@pytest.mark.parametrize("name", ["llama3", "ministral", "gemma3_new_config", "gpt2"])
def test_no_value_of_a_setting_crashes_the_command(headrace, tmp_path, name):
    """Through the command, which the sanitised build checks for leaks."""
    folder = tiny_models.write(tmp_path, name)
    config = tiny_models.VARIANTS[name].config
    unread = ("architectures", "bos_token_id", "eos_token_id", "n_ctx", "rope_theta")
    for key, value in zip(sorted(config.keys() - unread), itertools.cycle([-1, 1e300, [[]]])):
        (folder / "config.json").write_text(json.dumps(config | {key: value}))
        assert key.encode() in headrace("info", folder, status=1).stderr
