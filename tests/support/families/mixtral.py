"""Llama's less usual feed-forwards: Mixtral's experts, and biases."""

from support.families.qwen import add_ffn, drop
from support.tiny_models import LLAMA, Variant, llama_weights
from support.tiny_tokenizers import byte_level, sentencepiece


def mixtral_weights(config):
    weights = llama_weights(config)
    drop(weights, ".mlp.")
    hidden, count = config["hidden_size"], config["num_local_experts"]
    for i in range(config["num_hidden_layers"]):
        moe = f"model.layers.{i}.block_sparse_moe"
        weights.linear(f"{moe}.gate", count, hidden)
        for expert in range(count):
            add_ffn(weights, f"{moe}.experts.{expert}", hidden, config["intermediate_size"], ("w1", "w3", "w2"))
    return weights


def biased_weights(config):
    weights = llama_weights(config)
    for name in [name for name in weights if ".mlp." in name]:
        weights.add(name.replace("weight", "bias"), weights[name].shape[:1], 0.3)
    return weights


MIXTRAL = LLAMA | {"model_type": "mixtral", "architectures": ["MixtralForCausalLM"], "num_local_experts": 4}
VARIANTS = {
    "mixtral": Variant(MIXTRAL | {"num_experts_per_tok": 2}, mixtral_weights, sentencepiece, "BF16"),
    "llama_mlp_bias": Variant(LLAMA | {"mlp_bias": True}, biased_weights, byte_level),
}
