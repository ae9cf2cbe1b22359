"""Qwen 2 and 3: dense, with experts, and as the text model of a VL checkpoint."""

import math

from support.tiny_models import DECODER, LLAMA_NORMS, WIDE, Variant, decoder_weights
from support.tiny_tokenizers import byte_level

PARTS = ("gate_proj", "up_proj", "down_proj")


def drop(weights, part):
    for name in [name for name in weights if part in name]:
        del weights[name]


def add_ffn(weights, name, hidden, ffn, parts=PARTS):
    for part, shape in zip(parts, [(ffn, hidden), (ffn, hidden), (hidden, ffn)], strict=True):
        weights.linear(f"{name}.{part}", *shape)


def add_experts(weights, mlp, config, transposed):
    """A tensor for each expert, but for Qwen3-VL's, which are stacked and transposed."""
    hidden, ffn = config["hidden_size"], config["moe_intermediate_size"]
    count = config.get("num_experts") or config["num_local_experts"]
    weights.linear(f"{mlp}.gate", count, hidden)
    if transposed:
        weights.add(f"{mlp}.experts.gate_up_proj", (count, hidden, 2 * ffn), 1 / math.sqrt(hidden))
        weights.add(f"{mlp}.experts.down_proj", (count, ffn, hidden), 1 / math.sqrt(ffn))
    else:
        for expert in range(count):
            add_ffn(weights, f"{mlp}.experts.{expert}", hidden, ffn)
    if shared := config.get("shared_expert_intermediate_size"):
        add_ffn(weights, f"{mlp}.shared_expert", hidden, shared)
        weights.linear(f"{mlp}.shared_expert_gate", 1, hidden)


def qwen_weights(whole):
    is_nested, is_qwen2 = "text_config" in whole, whole["model_type"].startswith("qwen2")
    config = whole | whole.get("text_config", {})
    prefix = "model.language_model." if is_nested else "model."
    if is_qwen2:
        weights = decoder_weights(config | {"attention_bias": True}, prefix, LLAMA_NORMS)
        drop(weights, "o_proj.bias")
    else:
        weights = decoder_weights(config, prefix, [*LLAMA_NORMS, "self_attn.q_norm", "self_attn.k_norm"])
    for i in range(config["num_hidden_layers"]):
        if "moe_intermediate_size" in config and i not in config.get("mlp_only_layers", []):
            drop(weights, f"layers.{i}.mlp.")
            add_experts(weights, f"{prefix}layers.{i}.mlp", config, transposed=is_nested)
    if "vision_config" in config:
        weights.norm("model.visual.merger.norm" if is_nested else "visual.merger.ln_q", 16)
    return weights


def load_with_images(folder):
    import torch
    from transformers import AutoModelForImageTextToText

    return AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()


def qwen(model_type, architecture, **settings):
    # As published: a window's size is given, and the window is off.
    unused = {"sliding_window": 8, "use_sliding_window": False, "max_window_layers": 1}
    named = {"model_type": model_type, "architectures": [architecture], "tie_word_embeddings": False}
    return DECODER | unused | named | {"rope_theta": 5e3} | settings


YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
QWEN2 = qwen("qwen2", "Qwen2ForCausalLM", tie_word_embeddings=True, rope_scaling=YARN)
QWEN3 = qwen("qwen3", "Qwen3ForCausalLM", head_dim=32)
QWEN2_MOE = qwen("qwen2_moe", "Qwen2MoeForCausalLM", shared_expert_intermediate_size=96, **EXPERTS)
QWEN3_MOE = qwen("qwen3_moe", "Qwen3MoeForCausalLM", head_dim=32, norm_topk_prob=True, **EXPERTS)
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 1, "out_hidden_size": 64}
QWEN2_VL = qwen(
    "qwen2_5_vl",
    "Qwen2_5_VLForConditionalGeneration",
    rope_scaling={"type": "mrope", "mrope_section": [2, 3, 3]},
    vision_config=VISION,
    rms_norm_eps=1e-6,  # llama.cpp does not read it for this architecture, so a larger one would show
)
QWEN3_VL_MOE = {
    "model_type": "qwen3_vl_moe",
    "architectures": ["Qwen3VLMoeForConditionalGeneration"],
    "tie_word_embeddings": False,
    "vision_config": VISION | {"deepstack_visual_indexes": []},
    "text_config": DECODER
    | EXPERTS
    | {
        "model_type": "qwen3_vl_moe_text",
        "head_dim": 32,
        "moe_intermediate_size": 48,
        "rope_scaling": {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [6, 5, 5]},
    },
}
# What GGUF cannot hold, with YaRN's rarer settings.
UNUSUAL = QWEN3_MOE | {
    "num_hidden_layers": 3,
    "mlp_only_layers": [1],
    "norm_topk_prob": False,
    "attention_bias": True,
    "rope_scaling": YARN | {"beta_fast": 8, "beta_slow": 0.5, "mscale": 2.0, "mscale_all_dim": 0.5},
}

VARIANTS = {
    "qwen2": Variant(QWEN2, qwen_weights, byte_level, "BF16"),
    "qwen2_moe": Variant(QWEN2_MOE, qwen_weights, byte_level, "F16"),
    "qwen2_vl": Variant(QWEN2_VL, qwen_weights, byte_level, oracle=load_with_images),
    "qwen3": Variant(QWEN3 | {"rope_scaling": YARN | {"attention_factor": 1.3}}, qwen_weights, byte_level, "BF16"),
    "qwen3_windowed": Variant(QWEN3 | {"use_sliding_window": True}, qwen_weights, byte_level, fits_llama_cpp=False),
    "qwen3_moe": Variant(QWEN3_MOE, qwen_weights, byte_level, "BF16"),
    "qwen3_moe_unusual": Variant(UNUSUAL, qwen_weights, byte_level, fits_gguf=False),
    "qwen3_vl_moe": Variant(QWEN3_VL_MOE, qwen_weights, byte_level, "BF16", oracle=load_with_images),
}
REPEATABLE = {"qwen2_moe-q4_k_m": ("qwen2_moe", WIDE | {"num_hidden_layers": 1}, "q4_k_m")}
