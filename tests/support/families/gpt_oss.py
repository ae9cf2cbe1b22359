"""gpt-oss, with MXFP4 experts as published and with the bf16 ones of its fine-tunes."""

import math

import numpy as np

from support.families.qwen import drop
from support.tiny_models import DECODER, Variant, llama_weights, random_bits
from support.tiny_tokenizers import byte_level

LOUD = 4  # so that gates and up values pass the clamp at 7


def add_mxfp4(weights, name, shape, deviation):
    """Any codes, which have a deviation near 3, and two neighbouring exponents."""
    blocks = (*shape[:2], shape[2] // 32)
    weights[f"{name}_blocks"] = random_bits(name, 2 * math.prod(blocks)).view(np.uint8).reshape(*blocks, 16)
    steps = (random_bits(f"{name}_scales", math.prod(blocks)) & np.uint64(1)).astype(np.uint8).reshape(blocks)
    weights[f"{name}_scales"] = steps + np.uint8(127 + math.floor(math.log2(deviation / 3)))


def gpt_oss_weights(config):
    weights = llama_weights(config)
    drop(weights, ".mlp.")
    hidden, ffn, count = config["hidden_size"], config["intermediate_size"], config["num_local_experts"]
    stacks = {"gate_up_proj": (2 * ffn, hidden, LOUD), "down_proj": (hidden, ffn, 1 / LOUD**2)}
    for i in range(config["num_hidden_layers"]):
        layer = f"model.layers.{i}"
        weights.add(f"{layer}.self_attn.sinks", (config["num_attention_heads"],), 1.5, 2.0)
        weights.linear(f"{layer}.mlp.router", count, hidden, bias=True)
        for part, (rows, columns, gain) in stacks.items():
            name = f"{layer}.mlp.experts.{part}"
            weights.add(f"{name}_bias", (count, rows), 0.3)
            if config.get("quantization_config"):
                add_mxfp4(weights, name, (count, rows, columns), gain / math.sqrt(columns))
            else:
                weights.add(name, (count, columns, rows), gain / math.sqrt(columns))
    return weights


def load_dequantised(folder):
    import torch
    from transformers import AutoModelForCausalLM, Mxfp4Config

    options = {"quantization_config": Mxfp4Config(dequantize=True), "attn_implementation": "eager"}
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **options).float().eval()


YARN = {"rope_type": "yarn", "factor": 32.0, "beta_fast": 32.0, "beta_slow": 1.0, "truncate": False}
YARN |= {"original_max_position_embeddings": 256}
GPT_OSS = DECODER | {
    "model_type": "gpt_oss",
    "architectures": ["GptOssForCausalLM"],
    "tie_word_embeddings": False,
    "attention_bias": True,
    "head_dim": 32,
    "intermediate_size": 96,
    "num_local_experts": 6,
    "num_experts_per_tok": 4,
    "sliding_window": 40,
    "swiglu_limit": 7.0,
    "rope_theta": 150000,
    "rope_scaling": YARN,
    "max_position_embeddings": 8192,
}
MXFP4 = GPT_OSS | {"quantization_config": {"quant_method": "mxfp4"}}
VARIANTS = {
    # llama.cpp rounds YaRN's ramp whatever the file says, and rounds activations to 8 bits before MXFP4.
    "gpt_oss": Variant(MXFP4, gpt_oss_weights, byte_level, "BF16", fits_llama_cpp=False, oracle=load_dequantised),
    "gpt_oss_bf16": Variant(GPT_OSS | {"rope_scaling": YARN | {"truncate": True}}, gpt_oss_weights, byte_level, "BF16"),
}
REPEATABLE = {"gpt_oss-mxfp4": ("gpt_oss", {}, None)}
