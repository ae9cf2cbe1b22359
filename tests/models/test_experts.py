"""Experts in each way that files store them, and what is said of them."""

import gguf
import numpy as np
import pytest
from support import gguf_files, library, tiny_models
from support.faithful import TOKENS, assert_same_bits, worst_error
from support.families.gpt_oss import MXFP4, YARN, gpt_oss_weights
from support.library import Model, describe
from support.llama_cpp import centred, llama_cpp_logits

EXPERTS = "model.layers.1.mlp.experts"
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def logits_of(path):
    with Model(path) as model:
        return model.logits(TOKENS[:12])


def stack_experts(config, tensors, transposed=False):
    for layer in range(config["num_hidden_layers"]):
        name = f"model.layers.{layer}.mlp.experts"
        gate, up, down = (
            np.stack([tensors.pop(f"{name}.{i}.{part}_proj.weight") for i in range(config["num_experts"])])
            for part in ("gate", "up", "down")
        )
        for part, values in (("gate_up_proj", np.concatenate([gate, up], axis=1)), ("down_proj", down)):
            tensors[f"{name}.{part}"] = np.ascontiguousarray(values.swapaxes(1, 2) if transposed else values)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("ffn", [32, 64], ids=["a square gate_up_proj", "a square down_proj"])
def test_stacked_experts_are_the_same_model(tiny_model, tiny_gguf, tmp_path, ffn, transposed):
    size = {"moe_intermediate_size": ffn}
    folder = tiny_models.write(tmp_path / "model", "qwen3_moe", lambda *m: stack_experts(*m, transposed), **size)
    assert_same_bits(logits_of(folder), logits_of(tiny_model("qwen3_moe", **size)))
    converted = library.quantize(folder, tmp_path / "model.gguf", "f32")
    assert converted.read_bytes() == tiny_gguf("qwen3_moe", **size).read_bytes()


def test_a_gguf_with_fused_tensors_is_the_same_model(tiny_gguf, tmp_path):
    source = tiny_gguf("qwen2_moe", "q8_0")
    tensors, changes = gguf_files.tensors(source), {}
    for fused, parts, axis in [
        ("ffn_gate_up_exps.weight", ["ffn_gate_exps.weight", "ffn_up_exps.weight"], 1),
        ("attn_qkv.weight", ["attn_q.weight", "attn_k.weight", "attn_v.weight"], 0),
        ("attn_qkv.bias", ["attn_q.bias", "attn_k.bias", "attn_v.bias"], 0),
    ]:
        found = [tensors[f"blk.1.{part}"] for part in parts]
        changes |= {tensor.name: None for tensor in found}
        changes[f"blk.1.{fused}"] = (np.concatenate([tensor.data for tensor in found], axis), found[0].tensor_type)
    path = gguf_files.rewrite(source, tmp_path / "fused.gguf", tensors=changes)
    assert_same_bits(logits_of(path), logits_of(source))
    assert_same_bits(logits_of(library.quantize(path, tmp_path / "again.gguf", "q8_0")), logits_of(source))


def test_an_early_gguf_need_not_state_the_widths_of_its_experts(tiny_gguf, tmp_path):
    source = tiny_gguf("qwen2_moe", intermediate_size=64, shared_expert_intermediate_size=64)
    keys = dict.fromkeys(["qwen2moe.expert_feed_forward_length", "qwen2moe.expert_shared_feed_forward_length"])
    assert describe(gguf_files.rewrite(source, tmp_path / "early.gguf", keys)) == describe(source)


@pytest.mark.parametrize("weight_type", ["q4_k_m", "bf16"])
def test_quantize_keeps_mxfp4_experts_as_they_are(tiny_gguf, weight_type):
    stored, written = gpt_oss_weights(MXFP4), gguf_files.tensors(tiny_gguf("gpt_oss", weight_type))
    for part, source, rows in [
        ("gate", "gate_up_proj", slice(0, None, 2)),
        ("up", "gate_up_proj", slice(1, None, 2)),
        ("down", "down_proj", slice(None)),
    ]:
        codes, exponents = (stored[f"{EXPERTS}.{source}_{kind}"][:, rows] for kind in ("blocks", "scales"))
        values = E2M1[np.stack([codes & 15, codes >> 4], -1)] * 2.0 ** (exponents[..., None, None] - 127.0)
        tensor = written[f"blk.1.ffn_{part}_exps.weight"]
        assert tensor.tensor_type == gguf.GGMLQuantizationType.MXFP4
        np.testing.assert_array_equal(gguf_files.values(tensor), values.reshape(*codes.shape[:2], -1))


@pytest.mark.oracle
def test_llama_cpp_reads_our_mxfp4_experts(llama_cpp, tiny_model, tiny_gguf, tmp_path):
    """It rounds their inputs to 8 bits, which could change a choice, so here each token uses every expert."""
    settings = {"num_experts_per_tok": 6, "rope_scaling": YARN | {"truncate": True}}
    tokens, expected = llama_cpp_logits(llama_cpp("llama-perplexity"), tiny_gguf("gpt_oss", **settings), tmp_path)
    with Model(tiny_model("gpt_oss", **settings)) as model:
        found = model.logits(tokens[:-1], rows=len(expected))
    # Each of the 6 such products may be off by 1e-2, and independent errors add in squares.
    assert worst_error(centred(found), centred(expected)) <= 1e-2 * np.sqrt(6)


def test_routers_are_never_quantised(tiny_gguf):
    types = gguf_files.types(tiny_gguf("qwen2_moe", "q8_0"))
    found = [types[f"blk.0.ffn_{name}.weight"] for name in ("gate_inp", "gate_inp_shexp", "gate_exps")]
    assert found == ["F32", "F32", "Q8_0"]


def test_a_description_gives_the_experts(tiny_model, tiny_gguf):
    for path in (tiny_model("qwen2_moe"), tiny_gguf("qwen2_moe")):
        assert describe(path)["shape"].items() >= dict(experts=6, used_experts=2, expert_ffn=32, shared_ffn=96).items()
    weights = gpt_oss_weights(MXFP4 | {"quantization_config": None})
    for path in (tiny_model("gpt_oss"), tiny_gguf("gpt_oss")):
        assert describe(path)["parameters"] == sum(values.size for values in weights.values())
        assert describe(path)["weight_types"]["MXFP4"]["bytes"] == 2 * 6 * 3 * 96 * 64 * 17 // 32


def test_a_token_reads_its_own_experts_and_one_row_of_the_embedding(tiny_gguf):
    with Model(tiny_gguf("gpt_oss_bf16")) as model:
        info = model.info
    expert = 3 * 96 * 64 + 96 + 96 + 64
    assert info.weight_bytes - info.bytes_per_token == 4 * (2 * (6 - 4) * expert + 399 * 64)


def replaced(name, change):
    return lambda _, tensors: tensors.update({f"{EXPERTS}.{name}": change(tensors[f"{EXPERTS}.{name}"])})


def removed(name):
    return lambda _, tensors: tensors.pop(f"{EXPERTS}.{name}")


def setting(**values):
    return lambda config, _: config.update(values)


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("qwen3_moe", removed("5.up_proj.weight"), r"experts\.5\.up_proj\.weight is missing"),
        ("qwen3_moe", setting(num_experts=5), r"gate\.weight has shape \[6, 64\].* calls for \[5, 64\]"),
        ("qwen3_moe", setting(num_experts=513), "num_experts in config.json is 513, and the limit is 512"),
        ("qwen3_moe", setting(num_experts_per_tok=7), "uses 7 experts for each token, but has only 6"),
        ("qwen3_moe", setting(num_experts_per_tok=17), "num_experts_per_tok in config.json is 17, and the limit is 16"),
        ("qwen3", setting(num_experts=4), "num_experts in config.json asks for experts in a dense architecture"),
        ("gpt_oss", removed("down_proj_scales"), "down_proj_scales is missing"),
        ("gpt_oss", removed("gate_up_proj_bias"), "gate_up_proj_bias is missing"),
        ("gpt_oss", replaced("down_proj_scales", np.float32), "down_proj_scales must be U8"),
        ("gpt_oss", replaced("down_proj_blocks", lambda x: x[:, :, :2]), r"\[6, 64, 2, 16\].*\[6, 64, 3, 16\]"),
        ("gpt_oss", setting(intermediate_size=2**20), r"gate_up_proj_blocks has shape \[6, 192, 2, 16\]"),
        ("gpt_oss", setting(swiglu_limit=8), "swiglu_limit in config.json is 8"),
        ("gpt_oss", setting(rope_scaling=None), "rope_scaling in config.json is missing"),
    ],
)
def test_a_faulty_model_is_refused(tmp_path, name, edit, message):
    with pytest.raises(library.HeadraceError, match=message):
        describe(tiny_models.write(tmp_path, name, edit))


@pytest.mark.parametrize(
    ("settings", "part"), [({"norm_topk_prob": False}, "norm_topk_prob"), ({"mlp_only_layers": [0]}, "dense layers")]
)
def test_routing_that_gguf_would_lose_stops_an_export(tiny_gguf, settings, part):
    with pytest.raises(library.HeadraceError, match=f"cannot state.*{part}"):
        tiny_gguf("qwen3_moe", **settings)
