"""Qwen 3.5 and Qwen3-Next: the forms that their files take, what is refused, and a chat's recurrent state."""

import gguf
import numpy as np
import pytest
from support import gguf_files, library, tiny_models
from support.faithful import TOKENS, TOLERANCE, assert_same_bits, error_from_record
from support.families.qwen35 import RECURRENT
from support.gpu import ON_GPU
from support.library import HeadraceError, Model, Sampling, describe
from support.sequences import Sequence, tokens_of
from support.tiny_models import VARIANTS, random_tokens

END = 2


def error_of(name, path):
    with Model(path) as model:
        return error_from_record(name, model.logits(TOKENS))


def stacked(path, layers, whole, *parts):
    """The changes that replace some tensors of each layer by one with all their rows."""
    tensors, changes = gguf_files.tensors(path), {}
    for layer in layers:
        names = [f"blk.{layer}.{part}.weight" for part in parts]
        changes |= dict.fromkeys(names)
        changes[f"blk.{layer}.{whole}.weight"] = np.concatenate([tensors[name].data for name in names])
    return changes


def test_stacked_projections_give_the_same_logits(tiny_gguf, tmp_path):
    path = tiny_gguf("qwen35")
    changes = stacked(path, range(3), "attn_qkv_gate", "attn_qkv", "attn_gate")
    changes |= stacked(path, range(3), "ssm_beta_alpha", "ssm_beta", "ssm_alpha")
    changes |= stacked(path, [3], "attn_qkv", "attn_q", "attn_k", "attn_v")
    assert error_of("qwen35", gguf_files.rewrite(path, tmp_path / "model.gguf", tensors=changes)) <= TOLERANCE


def test_an_early_gguf_of_qwen3_next_keeps_its_folders_widest_tensor(tiny_gguf, tmp_path):
    variant = VARIANTS["qwen3_next"]
    fused = variant.weights(variant.config)["model.layers.0.linear_attn.in_proj_qkvz.weight"]
    rounded = (fused.view(np.uint32) & 0xFFFF0000).view(np.float32)
    changes = {"blk.0.attn_qkv.weight": None, "blk.0.attn_gate.weight": None, "blk.0.ssm_in.weight": rounded}
    path = gguf_files.rewrite(tiny_gguf("qwen3_next"), tmp_path / "model.gguf", tensors=changes)
    assert error_of("qwen3_next", path) <= TOLERANCE


def test_blocks_that_predict_further_tokens_are_not_run_but_survive_quantising(tiny_gguf, tmp_path):
    source = tiny_gguf("qwen35_moe")
    tensors = gguf_files.tensors(source)
    block = {name.replace("blk.1.", "blk.2."): tensors[name].data for name in tensors if name.startswith("blk.1.")}
    block["blk.2.nextn.enorm.weight"] = np.ones(64, np.float32)
    values = {"block_count": 3, "nextn_predict_layers": 1, "attention.recurrent_layers": [True, False, False]}
    values = {f"qwen35moe.{key}": value for key, value in values.items()}
    path = gguf_files.rewrite(source, tmp_path / "model.gguf", values, block)
    assert describe(path) == describe(source)
    assert error_of("qwen35_moe", path) <= TOLERANCE

    again = gguf_files.tensors(library.quantize(path, tmp_path / "again.gguf", "q8_0"))
    for name in block:
        twin = again.get(name.replace("blk.2.", "blk.1."), again["output_norm.weight"])
        assert (list(again[name].shape), again[name].tensor_type) == (list(twin.shape), twin.tensor_type)
    assert again["blk.2.ffn_up_exps.weight"].tensor_type == gguf.GGMLQuantizationType.Q8_0


def for_mlx(_, tensors):
    for name in tensors:
        if "conv1d" in name:
            tensors[name] = np.ascontiguousarray(tensors[name].swapaxes(1, 2))


def setting(**settings):
    return lambda config, _: config.update(settings)


@pytest.mark.parametrize(
    ("edit", "status", "message"),
    [
        (setting(model_type="qwen4"), "unsupported", '"qwen4", an architecture'),
        (setting(model_type="qwen4_exp_text"), "unsupported", '"qwen4_exp_text", an architecture'),
        (setting(hidden_act="gelu"), "unsupported", 'hidden_act .* "gelu"'),
        (setting(output_gate_type="sigmoid"), "unsupported", 'output_gate_type .* "sigmoid"'),
        (setting(layer_types=["sliding_attention"] * 4), "unsupported", '"sliding_attention".* linear_attention'),
        (setting(layer_types=[RECURRENT]), "format", "layer_types .* 4 layers"),
        (setting(full_attention_interval=0), "format", "full_attention_interval"),
        (setting(full_attention_interval=2), "format", "layers.1.self_attn.q_proj.weight is missing"),
        (setting(linear_num_key_heads=4), "format", "6 recurrent value heads .* 4 key heads"),
        (setting(linear_num_key_heads=0), "format", "linear_num_key_heads"),
        (setting(linear_num_value_heads=0), "format", "linear_num_value_heads"),
        (setting(linear_key_head_dim=256), "limit", "linear_key_head_dim .*128"),
        (setting(linear_conv_kernel_dim=5), "limit", "linear_conv_kernel_dim .*4"),
        (for_mlx, "unsupported", "conv1d.weight is laid out for MLX"),
    ],
)
def test_a_folder_that_would_run_wrongly_is_refused(tmp_path, edit, status, message):
    with pytest.raises(HeadraceError, match=message) as raised:
        describe(tiny_models.write(tmp_path, "qwen35", edit))
    assert raised.value.status == status


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"general.architecture": "qwen4exp"}, '"qwen4exp", an architecture'),
        ({"qwen35.ssm.inner_size": 97}, "ssm.inner_size is 97"),
        ({"qwen35.ssm.inner_size": 6 * 129}, "ssm.inner_size"),
        ({"qwen35.ssm.group_count": None}, "ssm.group_count .*missing"),
        ({"qwen35.nextn_predict_layers": 4}, "nextn_predict_layers"),
        ({"qwen35.attention.recurrent_layers": [True]}, "recurrent_layers .* 4 layers"),
        ({"prism.hadamard.version": 1}, "prism.hadamard.version"),
    ],
)
def test_a_gguf_that_would_run_wrongly_is_refused(tiny_gguf, tmp_path, values, message):
    with pytest.raises(HeadraceError, match=message):
        describe(gguf_files.rewrite(tiny_gguf("qwen35"), tmp_path / "model.gguf", values))


def test_its_description_counts_the_state_apart_from_the_pages(tiny_model):
    found = describe(tiny_model("qwen35"))
    columns, recurrent_layers = (2 + 2 + 6) * 16, 3
    assert found["state_bytes"] == recurrent_layers * (3 * columns + 6 * 16 * 16) * 4
    assert found["kv_bytes_per_token"] == 2 * 2 * 32 * 2  # of one layer: K and V, heads, head size, f16
    assert describe(tiny_model("qwen35_moe"))["skips_vision"]


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
def test_a_chat_that_drops_its_thinking_reads_only_the_last_turn_again(tiny_model, device):
    opening, thinking = random_tokens(3, "opening"), random_tokens(2, "thinking")
    sampling = Sampling(max_tokens=40, ignore_end=True)
    chat, known = [*random_tokens(30, "system"), END], 0
    with Model(tiny_model("qwen35"), device, precision="fast") as model, Sequence(model) as sequence:
        turns = []
        for turn in range(4):
            chat += [*random_tokens(25, f"question {turn}"), END]
            prompt = chat + opening + thinking
            pieces = sequence.reply(prompt, sampling)
            assert pieces[0].cached_tokens == known
            turns.append((prompt, tokens_of(pieces)))
            known = len(chat)
            chat += [*opening, *random_tokens(10, f"answer {turn}"), END]
        whole = turns[-1][0] + turns[-1][1]
        went_on = sequence.logits(whole, 1)
    with Model(tiny_model("qwen35"), device, precision="fast") as model:
        assert_same_bits(went_on, model.logits(whole, rows=1))
        for prompt, reply in turns:
            assert list(model.logits(prompt + reply[:-1], rows=len(reply)).argmax(-1)) == reply
