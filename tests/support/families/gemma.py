"""Gemma 1, 2 and 4."""

import math

from support.tiny_models import (
    DECODER,
    FULL,
    GEMMA_NORMS,
    LLAMA_NORMS,
    SLIDING,
    WIDE,
    Variant,
    Weights,
    decoder_weights,
)
from support.tiny_tokenizers import sentencepiece

SANDWICH = GEMMA_NORMS[:4]
EXPERT_NORMS = ["post_feedforward_layernorm_1", "pre_feedforward_layernorm_2", "post_feedforward_layernorm_2"]


def gemma1_weights(config):
    return decoder_weights(config, "model.", LLAMA_NORMS, one_plus=True)


def gemma2_weights(config):
    return decoder_weights(config, "model.", SANDWICH, one_plus=True)


def add_attention(weights, config, layer, i):
    """As in the published files, a layer that shares a cache still has weights for keys and values."""
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    size, kv_heads = config["head_dim"], config["num_key_value_heads"]
    is_global = config["layer_types"][i] == FULL
    if "per_layer_config" in config:
        own = config["per_layer_config"].get(str(i), {})
        size, kv_heads = own.get("head_dim", size), own.get("num_key_value_heads", kv_heads)
    elif is_global:
        size = config["global_head_dim"]
        kv_heads = config["num_global_key_value_heads"] if config.get("attention_k_eq_v") else kv_heads
    weights.linear(f"{layer}.self_attn.q_proj", heads * size, hidden)
    for name in "k" if is_global and config.get("attention_k_eq_v") else "kv":
        weights.linear(f"{layer}.self_attn.{name}_proj", kv_heads * size, hidden)
    weights.linear(f"{layer}.self_attn.o_proj", hidden, heads * size)
    for name in "qk":  # nothing else scales the scores
        weights.add(f"{layer}.self_attn.{name}_norm.weight", (size,), size**-0.25 / 4, size**-0.25)


def add_experts(weights, config, layer):
    hidden, count, ffn = config["hidden_size"], config["num_experts"], config["moe_intermediate_size"]
    weights.add(f"{layer}.router.proj.weight", (count, hidden), 1.0)
    weights.add(f"{layer}.router.scale", (hidden,), 0.25, 1.0)
    weights.add(f"{layer}.router.per_expert_scale", (count,), 0.25, 1.0)
    weights.add(f"{layer}.experts.gate_up_proj", (count, 2 * ffn, hidden), 1 / math.sqrt(hidden))
    weights.add(f"{layer}.experts.down_proj", (count, hidden, ffn), 1 / math.sqrt(ffn))


def gemma4_weights(config, prefix="model."):
    hidden, layers = config["hidden_size"], config["num_hidden_layers"]
    width, routed = config.get("hidden_size_per_layer_input"), config.get("enable_moe_block", False)
    weights = Weights()
    weights.ends(config, f"{prefix}embed_tokens", f"{prefix}norm", hidden)
    if width:
        weights.add(f"{prefix}embed_tokens_per_layer.weight", (config["vocab_size"], layers * width), width**-0.5)
        weights.linear(f"{prefix}per_layer_model_projection", layers * width, hidden)
        weights.norm(f"{prefix}per_layer_projection_norm", width)
    for i in range(layers):
        layer = f"{prefix}layers.{i}"
        doubles = config.get("use_double_wide_mlp", False) and i >= layers - config["num_kv_shared_layers"]
        ffn = config["intermediate_size"] * (1 + doubles)
        add_attention(weights, config, layer, i)
        for name, shape in (("gate", (ffn, hidden)), ("up", (ffn, hidden)), ("down", (hidden, ffn))):
            weights.linear(f"{layer}.mlp.{name}_proj", *shape)
        for name in SANDWICH + EXPERT_NORMS * routed + ["post_per_layer_input_norm"] * bool(width):
            weights.norm(f"{layer}.{name}", hidden)
        weights.add(f"{layer}.layer_scalar", (1,), 0.15, 0.7)
        if routed:
            add_experts(weights, config, layer)
        if width:
            weights.linear(f"{layer}.per_layer_input_gate", width, hidden)
            weights.linear(f"{layer}.per_layer_projection", hidden, width)
    return weights


def multimodal_weights(config):
    weights = gemma4_weights(config["text_config"], "model.language_model.")
    for name in ("vision_tower.encoder", "audio_tower.output_proj", "embed_vision.embedding_projection"):
        weights.linear(f"model.{name}", 8, 8)
    return weights


GEMMA1 = DECODER | {"model_type": "gemma", "head_dim": 32, "num_key_value_heads": 1, "hidden_act": "gelu"}
GEMMA2 = DECODER | {
    "model_type": "gemma2",
    "num_hidden_layers": 3,
    "head_dim": 32,
    "query_pre_attn_scalar": 32,
    "sliding_window": 40,
    "attn_logit_softcapping": 2.0,
    "final_logit_softcapping": 5.0,
}
GEMMA4 = DECODER | {
    "model_type": "gemma4_text",
    "head_dim": 16,
    "global_head_dim": 32,
    "num_global_key_value_heads": 1,
    "layer_types": [SLIDING, FULL],
    "sliding_window": 40,
    "hidden_size_per_layer_input": 0,
    "num_kv_shared_layers": 0,
    "final_logit_softcapping": 5.0,
    "rope_parameters": {
        FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 2e4},
        SLIDING: {"rope_type": "default", "rope_theta": 500.0},
    },
}
E2B = GEMMA4 | {
    "num_hidden_layers": 5,
    "layer_types": [SLIDING, SLIDING, FULL, SLIDING, FULL],
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": DECODER["vocab_size"],
}
EXPERTS = {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 32}
# As transformers saves a config now. It has the usual RoPE, no cap, and a head of its own.
DENSE = {key: value for key, value in GEMMA4.items() if "global" not in key and "per_layer" not in key} | {
    "model_type": "gemma4_unified_text",
    "attention_k_eq_v": True,
    "per_layer_config": {"1": {"head_dim": 64, "num_key_value_heads": 1}},
    "use_bidirectional_attention": "vision",
    "rope_parameters": None,
    "final_logit_softcapping": None,
    "tie_word_embeddings": False,
}

VARIANTS = {
    "gemma1": Variant(GEMMA1, gemma1_weights, sentencepiece, "BF16"),
    "gemma2": Variant(GEMMA2, gemma2_weights, sentencepiece, "BF16"),
    "gemma2_scaled": Variant(
        GEMMA2 | {"query_pre_attn_scalar": 20}, gemma2_weights, sentencepiece, "BF16", fits_gguf=False
    ),
    # GGUF readers know the 27B model, whose queries have another scale, by its 46 layers.
    "gemma2_deep": Variant(
        {key: value for key, value in GEMMA2.items() if "softcapping" not in key}
        | {"num_hidden_layers": 46, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
        | {"num_key_value_heads": 1, "head_dim": 8, "query_pre_attn_scalar": 16},
        gemma2_weights,
        sentencepiece,
    ),
    "gemma4_dense": Variant(DENSE, gemma4_weights, sentencepiece),
    "gemma4_e2b": Variant({"model_type": "gemma4", "text_config": E2B}, multimodal_weights, sentencepiece, "BF16"),
    "gemma4_experts": Variant(GEMMA4 | EXPERTS | {"attention_k_eq_v": True}, gemma4_weights, sentencepiece, "BF16"),
}
REPEATABLE = {
    "gemma2-q8_0": ("gemma2", {}, "q8_0"),
    "gemma4-e2b-bf16": ("gemma4_e2b", {}, None),
    "gemma4-experts-q4_k_m": ("gemma4_experts", WIDE | {"global_head_dim": 512}, "q4_k_m"),
}
