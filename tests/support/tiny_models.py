"""Small models with random weights, written as Hugging Face folders. The `tiny_model` fixture keeps one of each.

A tensor depends on its name and shape alone, through integer arithmetic, so it is the same under every numpy.
The variants of Llama, Gemma 3 and GPT-2 are here, and those of the other families under families/.
"""

import importlib
import json
import math
import pkgutil
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from support import tiny_tokenizers
from support.tiny_tokenizers import byte_level, sentencepiece

VOCABULARY = tiny_tokenizers.SIZE
CONTEXT = 512
WIDE = {"hidden_size": 256, "intermediate_size": 256}  # settings whose rows are long enough for K-quants


def random_bits(seed, count):
    """SplitMix64, seeded by a string."""
    bits = (np.arange(count, dtype=np.uint64) + np.uint64(zlib.crc32(seed.encode()) << 32)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def random_values(seed, shape, deviation=1.0, mean=0.0):
    """Close to normal: the sum of four uniform numbers."""
    parts = random_bits(seed, math.prod(shape)).view(np.uint16).reshape(*shape, 4)
    return ((parts.sum(-1) / 65535 - 2) * (math.sqrt(3) * deviation) + mean).astype(np.float32)


def random_tokens(count, seed="tokens"):
    """Ordinary tokens of either tokenizer."""
    return [4 + int(bits) % (VOCABULARY - 4) for bits in random_bits(seed, count)]


class Weights(dict):
    """Norms and biases are random too, since their usual 1 and 0 hide mistakes."""

    def add(self, name, shape, deviation, mean=0.0):
        self[name] = random_values(name, shape, deviation, mean)

    def linear(self, name, outputs, inputs, bias=False, transposed=False):
        self.add(f"{name}.weight", (inputs, outputs) if transposed else (outputs, inputs), 1 / math.sqrt(inputs))
        if bias:
            self.add(f"{name}.bias", (outputs,), 0.3)

    def norm(self, name, width, mean=1.0, bias=False):
        self.add(f"{name}.weight", (width,), 0.25, mean)
        if bias:
            self.add(f"{name}.bias", (width,), 0.2)

    def ends(self, config, embedding, final_norm, hidden, one_plus=False):
        """The final norm has mixed signs, or a tied model would only ever repeat its last token."""
        self.add(f"{embedding}.weight", (config["vocab_size"], hidden), 2 / math.sqrt(hidden))
        self.add(f"{final_norm}.weight", (hidden,), 1.0, -float(one_plus))
        if not config.get("tie_word_embeddings", True):
            self.add("lm_head.weight", (config["vocab_size"], hidden), 2 / math.sqrt(hidden))


def decoder_weights(config, prefix, norms, one_plus=False):
    hidden, ffn, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    head_size = config.get("head_dim") or hidden // heads
    q_width, kv_width = heads * head_size, (config.get("num_key_value_heads") or heads) * head_size
    bias = config.get("attention_bias", False)
    weights = Weights()
    weights.ends(config, f"{prefix}embed_tokens", f"{prefix}norm", hidden, one_plus)
    for i in range(config["num_hidden_layers"]):
        layer = f"{prefix}layers.{i}"
        for name, outputs in (("q", q_width), ("k", kv_width), ("v", kv_width)):
            weights.linear(f"{layer}.self_attn.{name}_proj", outputs, hidden, bias)
        weights.linear(f"{layer}.self_attn.o_proj", hidden, q_width, bias)
        weights.linear(f"{layer}.mlp.gate_proj", ffn, hidden)
        weights.linear(f"{layer}.mlp.up_proj", ffn, hidden)
        weights.linear(f"{layer}.mlp.down_proj", hidden, ffn)
        for name in norms:
            weights.norm(f"{layer}.{name}", head_size if "self_attn" in name else hidden, float(not one_plus))
    return weights


LLAMA_NORMS = ["input_layernorm", "post_attention_layernorm"]
GEMMA_NORMS = [
    *LLAMA_NORMS,
    "pre_feedforward_layernorm",
    "post_feedforward_layernorm",
    "self_attn.q_norm",
    "self_attn.k_norm",
]


def llama_weights(config):
    return decoder_weights(config, "model.", LLAMA_NORMS)


def gemma_weights(config):
    return decoder_weights(config, "model.", GEMMA_NORMS, one_plus=True)


def loud_gemma_weights(config):
    """As in the real Gemma, the FFN's products and the residual pass 65,504, the largest f16."""
    weights = gemma_weights(config)
    for name in weights:
        if "gate_proj" in name or "up_proj" in name:
            weights[name] *= 512
        if "post_" in name:
            weights[name] = (1 + weights[name]) * 65536
        if "embed_tokens" in name:
            weights[name] *= 32768
    return weights


def multimodal_gemma_weights(config):
    omitted = {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256}
    weights = decoder_weights(omitted | config["text_config"], "language_model.model.", GEMMA_NORMS, one_plus=True)
    weights.norm("vision_tower.vision_model.post_layernorm", 16, bias=True)
    weights.norm("multi_modal_projector.mm_soft_emb_norm", 16)
    return weights


def gpt2_weights(config, prefix="transformer."):
    hidden = config["n_embd"]
    ffn = config.get("n_inner") or 4 * hidden
    weights = Weights()
    weights.ends(config, f"{prefix}wte", f"{prefix}ln_f", hidden)
    weights.add(f"{prefix}ln_f.bias", (hidden,), 0.2)
    weights.add(f"{prefix}wpe.weight", (config["n_positions"], hidden), 0.2)
    matrices = {
        "attn.c_attn": (3 * hidden, hidden),
        "attn.c_proj": (hidden, hidden),
        "mlp.c_fc": (ffn, hidden),
        "mlp.c_proj": (hidden, ffn),
    }
    for i in range(config["n_layer"]):
        for name in ("ln_1", "ln_2"):
            weights.norm(f"{prefix}h.{i}.{name}", hidden, bias=True)
        for name, shape in matrices.items():
            weights.linear(f"{prefix}h.{i}.{name}", *shape, bias=True, transposed=True)
    return weights


def original_gpt2_weights(config):
    """As OpenAI's checkpoints are: names with no prefix, and the causal mask among the weights."""
    return gpt2_weights(config, "") | {"h.0.attn.bias": np.tri(8, dtype=np.float32)[None, None]}


@dataclass(frozen=True)
class Variant:
    config: dict
    weights: Callable
    tokenizer: Callable
    dtype: str = "F32"
    fits_gguf: bool = True
    fits_llama_cpp: bool = True  # it runs the GGUF as transformers runs the folder
    oracle: Callable | None = None  # loads the folder in transformers, where AutoModelForCausalLM cannot


COMMON = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2}
DECODER = COMMON | {
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT,
    "rms_norm_eps": 1e-3,  # large enough for a wrong one to show
}
LLAMA = DECODER | {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "tie_word_embeddings": False}
MISTRAL = LLAMA | {"model_type": "mistral", "architectures": ["MistralForCausalLM"], "sliding_window": 48}
GEMMA = DECODER | {
    "model_type": "gemma3_text",
    "architectures": ["Gemma3ForCausalLM"],
    "head_dim": 32,
    "query_pre_attn_scalar": 32,
    "sliding_window": 40,
    "rope_theta": 1e6,
}
GPT2 = COMMON | {
    "model_type": "gpt2",
    "architectures": ["GPT2LMHeadModel"],
    "n_embd": 64,
    "n_head": 4,
    "n_layer": 2,
    "n_positions": CONTEXT,
    "n_ctx": CONTEXT,
    "layer_norm_epsilon": 1e-3,
}
LINEAR = {"rope_type": "linear", "factor": 8.0}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 96,
}
SLIDING, FULL = "sliding_attention", "full_attention"

VARIANTS = {
    "llama": Variant(LLAMA | {"tie_word_embeddings": True, "rope_theta": 100000}, llama_weights, byte_level, "BF16"),
    "llama_biased": Variant(
        LLAMA | {"attention_bias": True, "head_dim": 24, "rope_scaling": {"type": "linear", "factor": 2.5}},
        llama_weights,
        byte_level,
        "F16",
    ),
    "llama3": Variant(LLAMA | {"rope_theta": 5e3, "rope_scaling": LLAMA3}, llama_weights, byte_level),
    "llama3_new_config": Variant(
        LLAMA | {"num_key_value_heads": None, "rope_parameters": LLAMA3 | {"rope_theta": 700.0}},
        llama_weights,
        byte_level,
    ),
    "mistral": Variant(MISTRAL, llama_weights, sentencepiece, "BF16"),
    "mistral_no_window": Variant(MISTRAL | {"sliding_window": None, "head_dim": 32}, llama_weights, sentencepiece),
    "ministral": Variant(
        MISTRAL | {"model_type": "ministral", "head_dim": 16, "layer_types": [FULL, SLIDING]},
        llama_weights,
        sentencepiece,
    ),
    "gemma3": Variant(GEMMA | {"num_hidden_layers": 7, "rope_scaling": LINEAR}, gemma_weights, sentencepiece, "BF16"),
    "gemma3_new_config": Variant(
        GEMMA
        | {
            "num_hidden_layers": 3,
            "layer_types": [FULL, SLIDING, FULL],
            "rope_parameters": {FULL: LINEAR | {"rope_theta": 2e4}, SLIDING: {"rope_theta": 500.0}},
            "query_pre_attn_scalar": 20,
            "final_logit_softcapping": 5.0,
            "tie_word_embeddings": False,
        },
        gemma_weights,
        sentencepiece,
    ),
    "gemma3_multimodal": Variant(
        {
            "model_type": "gemma3",
            "architectures": ["Gemma3ForConditionalGeneration"],
            "eos_token_id": [2],
            "text_config": {
                "model_type": "gemma3_text",
                "vocab_size": VOCABULARY + 16,
                "hidden_size": 32,
                "intermediate_size": 64,
                "num_hidden_layers": 2,
                "sliding_window": 70,
                "sliding_window_pattern": 2,
                "rope_scaling": LINEAR,
            },
            "vision_config": {
                "model_type": "siglip_vision_model",
                "hidden_size": 16,
                "intermediate_size": 16,
                "num_hidden_layers": 1,
                "num_attention_heads": 1,
            },
        },
        multimodal_gemma_weights,
        sentencepiece,
        "BF16",
    ),
    # GGUF readers know the 27B model, whose queries have another scale, by its 62 layers.
    "gemma3_deep": Variant(
        GEMMA
        | {"num_hidden_layers": 62, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
        | {"num_key_value_heads": 1, "head_dim": 8, "query_pre_attn_scalar": 16, "rope_local_base_freq": 300.0},
        gemma_weights,
        sentencepiece,
    ),
    "gemma3_loud": Variant(GEMMA | {"sliding_window_pattern": 2}, loud_gemma_weights, sentencepiece, "BF16"),
    "gpt2": Variant(GPT2, original_gpt2_weights, byte_level),
    "gpt2_untied": Variant(GPT2 | {"n_inner": 96, "tie_word_embeddings": False}, gpt2_weights, byte_level, "F16"),
    "gpt2_scaled_by_layer": Variant(
        GPT2 | {"scale_attn_by_inverse_layer_idx": True, "scale_attn_weights": False},
        gpt2_weights,
        byte_level,
        fits_gguf=False,
    ),
}


def write_safetensors(path, tensors, dtype, byte_dtype="U8"):
    """Floats are stored as `dtype`, and int32 and uint8 arrays as they are. The last are called `byte_dtype`."""
    header, data = {"__metadata__": {"format": "pt"}}, bytearray()
    for name, values in tensors.items():
        stored = {"int32": "I32", "uint8": "U8"}.get(values.dtype.name, dtype)
        if stored == "BF16":
            raw = (values.view(np.uint32) >> 16).astype("<u2").tobytes()
        else:
            raw = values.astype({"F32": "<f4", "F16": "<f2", "I32": "<i4", "U8": "u1"}[stored]).tobytes()
        label = byte_dtype if stored == "U8" else stored
        header[name] = {"dtype": label, "shape": values.shape, "data_offsets": [len(data), len(data) + len(raw)]}
        data += raw
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write(folder, name, edit=None, **settings):
    """Writes a variant. `settings` replace those of its config, and size its weights: hidden_size=256, say.

    `edit(config, tensors)` may then change either, to make a faulty model.
    """
    variant = VARIANTS[name]
    config = json.loads(json.dumps(variant.config | settings))
    tensors = variant.weights(config)
    if edit:
        edit(config, tensors)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    write_safetensors(folder / "model.safetensors", tensors, variant.dtype)
    tiny_tokenizers.write(folder, variant.tokenizer)
    return folder


# For tests that need not try every variant: between them these store, fuse and order their tensors in every way.
LAYOUTS = ["llama", "gpt2", "phi3", "gpt_oss", "gemma4_e2b", "gemma4_experts", "qwen35_moe", "qwen3_next"]

REPEATABLE = {}  # more files for test_repeatable.py: a label, then the variant, its settings and a type or None
for module in pkgutil.iter_modules([str(Path(__file__).with_name("families"))]):
    family = importlib.import_module(f"support.families.{module.name}")
    VARIANTS |= family.VARIANTS
    REPEATABLE |= getattr(family, "REPEATABLE", {})
