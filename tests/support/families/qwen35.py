"""Tiny models of Qwen 3.5 and Qwen3-Next."""

import math

from support.tiny_models import DECODER, FULL, WIDE, Variant, Weights
from support.tiny_tokenizers import byte_level

RECURRENT = "linear_attention"


def add_attention(weights, name, c):
    hidden, size, bias = c["hidden_size"], c["head_dim"], c.get("attention_bias", False)
    width, kv_width = c["num_attention_heads"] * size, c["num_key_value_heads"] * size
    for part, outputs in (("q", 2 * width), ("k", kv_width), ("v", kv_width)):
        weights.linear(f"{name}.{part}_proj", outputs, hidden, bias)
    weights.linear(f"{name}.o_proj", hidden, width, bias)
    for part in "qk":
        weights.norm(f"{name}.{part}_norm", size, 0.0)


def add_delta(weights, name, c):
    hidden, heads = c["hidden_size"], c["linear_num_value_heads"]
    width = heads * c["linear_value_head_dim"]
    columns = 2 * c["linear_num_key_heads"] * c["linear_key_head_dim"] + width
    inputs = {"qkv": columns, "z": width, "b": heads, "a": heads}
    if c["model_type"] == "qwen3_next":
        inputs = {"qkvz": columns + width, "ba": 2 * heads}
    for part, outputs in inputs.items():
        weights.linear(f"{name}.in_proj_{part}", outputs, hidden)
    weights.add(f"{name}.conv1d.weight", (columns, 1, c.get("linear_conv_kernel_dim", 4)), 0.6)
    # Some heads forget within a token or two, and others remember for hundreds.
    weights.add(f"{name}.A_log", (heads,), 2.0, -3.0)
    weights.add(f"{name}.dt_bias", (heads,), 0.7)
    weights.norm(f"{name}.norm", c["linear_value_head_dim"])
    weights.linear(f"{name}.out_proj", hidden, width)


def add_ffn(weights, name, hidden, width):
    for part, shape in (("gate", (width, hidden)), ("up", (width, hidden)), ("down", (hidden, width))):
        weights.linear(f"{name}.{part}_proj", *shape)


def add_experts(weights, name, c):
    hidden, count, width = c["hidden_size"], c["num_experts"], c["moe_intermediate_size"]
    weights.linear(f"{name}.gate", count, hidden)
    if c["model_type"] == "qwen3_next":
        for expert in range(count):
            add_ffn(weights, f"{name}.experts.{expert}", hidden, width)
    else:
        weights.add(f"{name}.experts.gate_up_proj", (count, 2 * width, hidden), 1 / math.sqrt(hidden))
        weights.add(f"{name}.experts.down_proj", (count, hidden, width), 1 / math.sqrt(width))
    add_ffn(weights, f"{name}.shared_expert", hidden, c["shared_expert_intermediate_size"])
    weights.linear(f"{name}.shared_expert_gate", 1, hidden)


def hybrid_weights(config):
    c = config.get("text_config", config)
    prefix = "model." if c is config else "model.language_model."
    hidden, period = c["hidden_size"], c.get("full_attention_interval", 4)
    types = c.get("layer_types") or [RECURRENT if (i + 1) % period else FULL for i in range(c["num_hidden_layers"])]
    weights = Weights()
    weights.ends(c, f"{prefix}embed_tokens", f"{prefix}norm", hidden, one_plus=True)
    for i, kind in enumerate(types):
        layer = f"{prefix}layers.{i}"
        for norm in ("input_layernorm", "post_attention_layernorm"):
            weights.norm(f"{layer}.{norm}", hidden, 0.0)
        if kind == FULL:
            add_attention(weights, f"{layer}.self_attn", c)
        else:
            add_delta(weights, f"{layer}.linear_attn", c)
        if "num_experts" in c and i not in c.get("mlp_only_layers", []):
            add_experts(weights, f"{layer}.mlp", c)
        else:
            add_ffn(weights, f"{layer}.mlp", hidden, c["intermediate_size"])
    weights.linear("mtp.fc", hidden, 2 * hidden)
    if c is not config:
        weights.norm("model.visual.merger.norm", 16, bias=True)
    return weights


HYBRID = DECODER | {
    "intermediate_size": 96,
    "head_dim": 32,
    "tie_word_embeddings": False,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
ROPE = {"rope_type": "default", "rope_theta": 300.0, "mrope_interleaved": True, "mrope_section": [2, 1, 1]}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
EXPERTS |= {"shared_expert_intermediate_size": 64}
DENSE = HYBRID | {"model_type": "qwen3_5_text", "architectures": ["Qwen3_5ForCausalLM"], "rope_parameters": ROPE}
ROUTED = HYBRID | EXPERTS | {"model_type": "qwen3_5_moe_text", "rope_parameters": ROPE, "full_attention_interval": 2}
del ROUTED["intermediate_size"]
NEXT = HYBRID | EXPERTS | {"model_type": "qwen3_next", "architectures": ["Qwen3NextForCausalLM"], "rope_theta": 300.0}

VARIANTS = {
    "qwen35": Variant(
        DENSE | {"num_hidden_layers": 4, "tie_word_embeddings": True}, hybrid_weights, byte_level, "BF16"
    ),
    # As published: the text model is nested beside an image encoder.
    "qwen35_moe": Variant(
        {
            "model_type": "qwen3_5_moe",
            "architectures": ["Qwen3_5MoeForConditionalGeneration"],
            "eos_token_id": 2,
            "text_config": ROUTED,
            "vision_config": {"depth": 1, "hidden_size": 16, "num_heads": 1},
        },
        hybrid_weights,
        byte_level,
    ),
    # llama.cpp needs keys and values of one size.
    "qwen35_uneven": Variant(
        DENSE
        | {"num_hidden_layers": 3, "attention_bias": True}
        | {"linear_key_head_dim": 24, "linear_value_head_dim": 8, "linear_conv_kernel_dim": 3}
        | {"layer_types": [FULL, RECURRENT, RECURRENT], "rope_parameters": ROPE | {"partial_rotary_factor": 0.5}},
        hybrid_weights,
        byte_level,
        fits_llama_cpp=False,
    ),
    "qwen3_next": Variant(NEXT | {"full_attention_interval": 2}, hybrid_weights, byte_level, "BF16"),
    "qwen3_next_unnormalised": Variant(
        NEXT
        | {"layer_types": [RECURRENT, FULL], "norm_topk_prob": False, "mlp_only_layers": [1]}
        | {"linear_value_head_dim": 8},
        hybrid_weights,
        byte_level,
        fits_gguf=False,
    ),
}

REAL_HEADS = {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 1}
REAL_HEADS |= {"linear_num_value_heads": 2, "num_hidden_layers": 2, "full_attention_interval": 2}
REPEATABLE = {
    "qwen35-q4_k_m": ("qwen35", WIDE | REAL_HEADS, "q4_k_m"),
    "qwen35_moe-f32": ("qwen35_moe", {}, None),
}
