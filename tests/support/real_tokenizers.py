"""The patterns and vocabularies that model makers ship in their own Python packages. Only their files are read."""

import ast
import base64
import importlib.util
import json
from pathlib import Path
from unittest import mock


def packaged(package, path):
    return Path(importlib.util.find_spec(package).origin).parent / path


def constant(package, path, name):
    """The string that a source file assigns to `name`."""
    for node in ast.walk(ast.parse(packaged(package, path).read_text())):
        if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", None) == name:
            return node.value.value
    raise KeyError(name)


def openai_pattern(name):
    from tiktoken_ext import openai_public

    with mock.patch.object(openai_public, "load_tiktoken_bpe", return_value={}):
        return getattr(openai_public, name)()["pat_str"]


def tekken():
    return json.loads(packaged("mistral_common", "data/tekken_240911.json").read_text())


# By the name in tokenizer.ggml.pre.
PATTERNS = {
    "gpt-2": lambda: openai_pattern("r50k_base"),
    "dbrx": lambda: openai_pattern("cl100k_base"),
    "gpt-4o": lambda: openai_pattern("o200k_harmony"),
    "llama-bpe": lambda: constant("llama_models", "llama3/tokenizer.py", "pat_str"),
    "llama4": lambda: constant("llama_models", "llama4/tokenizer.py", "O200K_PATTERN"),
    "qwen2": lambda: constant("dashscope", "tokenizers/qwen_tokenizer.py", "PAT_STR"),
    "qwen35": lambda: constant("transformers", "models/qwen3_5/tokenization_qwen3_5.py", "PRETOKENIZE_REGEX"),
    "tekken": lambda: tekken()["config"]["pattern"],
}


def read_ranks(path):
    return {base64.b64decode(token): int(rank) for token, rank in map(str.split, path.read_text().splitlines())}


def tekken_ranks():
    document = tekken()
    count = document["config"]["default_vocab_size"] - document["config"]["default_num_special_tokens"]
    return {base64.b64decode(entry["token_bytes"]): entry["rank"] for entry in document["vocab"][:count]}


RANKS = {
    "llama-bpe": lambda: read_ranks(packaged("llama_models", "llama3/tokenizer.model")),
    "llama4": lambda: read_ranks(packaged("llama_models", "llama4/tokenizer.model")),
    "qwen2": lambda: read_ranks(packaged("dashscope", "resources/qwen.tiktoken")),
    "tekken": tekken_ranks,
}


def spelled(ranks):
    """With each token in the byte-level alphabet."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = {byte: 256 + i for i, byte in enumerate(sorted(set(range(256)) - set(visible)))}
    return {token.decode("latin-1").translate(alphabet): rank for token, rank in ranks.items()}


def every_cut(vocabulary):
    """The merges of a vocabulary of tiktoken's kind."""
    merges = []
    for token in sorted(vocabulary, key=vocabulary.get):
        cuts = [
            (token[:i], token[i:]) for i in range(1, len(token)) if token[:i] in vocabulary and token[i:] in vocabulary
        ]
        merges += sorted(cuts, key=lambda cut: (vocabulary[cut[0]], vocabulary[cut[1]]))
    return merges


def as_tokenizer_json(ranks, pattern, ignore_merges, nfc=False):
    """A vocabulary of tiktoken's kind as its makers publish it for transformers."""
    vocabulary = spelled(ranks)
    merges = every_cut(vocabulary)
    spell = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return {
        "normalizer": {"type": "NFC"} if nfc else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, spell]},
        "decoder": spell,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges, "ignore_merges": ignore_merges},
    }
