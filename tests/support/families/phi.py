"""Phi 3 with its window, and Phi 4 mini with LongRoPE on a part of each head."""

import numpy as np

from support.tiny_models import DECODER, Variant, llama_weights
from support.tiny_tokenizers import byte_level, sentencepiece

FUSED = {
    "self_attn.qkv_proj": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "mlp.gate_up_proj": ("mlp.gate_proj", "mlp.up_proj"),
}


def phi_weights(config):
    weights = llama_weights(config)
    for i in range(config["num_hidden_layers"]):
        for name, parts in FUSED.items():
            rows = [weights.pop(f"model.layers.{i}.{part}.weight") for part in parts]
            weights[f"model.layers.{i}.{name}.weight"] = np.concatenate(rows)
    return weights


PHI = DECODER | {
    "model_type": "phi3",
    "architectures": ["Phi3ForCausalLM"],
    "tie_word_embeddings": False,
    "pad_token_id": 0,
    "original_max_position_embeddings": 512,
}
LONG = {"type": "longrope", "short_factor": [1, 1.1, 1.2, 1.3, 1.5, 1.7], "long_factor": [1.2, 2, 3.5, 7, 11, 16]}
MINI = PHI | {
    "tie_word_embeddings": True,
    "partial_rotary_factor": 0.75,
    "original_max_position_embeddings": 96,  # the tests' text is longer, so transformers takes the long factors
    "rope_scaling": LONG,
    "sliding_window": 1024,
}
VARIANTS = {
    "phi3": Variant(PHI | {"sliding_window": 47}, phi_weights, sentencepiece, "BF16", fits_llama_cpp=False),
    "phi4_mini": Variant(MINI, phi_weights, byte_level, "BF16"),
}
