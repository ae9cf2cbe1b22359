"""Adapters in GGUF give the logits of their merged weights, or are refused by name."""

import gguf
import numpy as np
import pytest
from support import gguf_files, tiny_models
from support.adapters import ALPHA, RANK, assert_refused, logits
from support.faithful import TOLERANCE, worst_error
from support.gguf_adapters import merge_gguf, write_gguf


@pytest.mark.parametrize("name", tiny_models.LAYOUTS)
def test_an_adapter_on_either_format_of_model_is_the_merged_model(tiny_model, tiny_gguf, tmp_path, name):
    file, adapter = tiny_gguf(name), tmp_path / "lora.gguf"
    expected = logits(merge_gguf(tmp_path / "merged.gguf", file, write_gguf(adapter, file), ALPHA / RANK))
    assert worst_error(logits(file), expected) > 0.1
    for base in (tiny_model(name), file):
        assert worst_error(logits(base, loras=[adapter]), expected) <= TOLERANCE, base


def test_the_model_and_the_adapter_may_both_be_quantised(tiny_gguf, tmp_path):
    base, adapter = tiny_gguf("llama", "q4_k_m", **tiny_models.WIDE), tmp_path / "lora.gguf"
    products = write_gguf(adapter, base, 32, gguf.GGMLQuantizationType.Q8_0, **{"adapter.lora.alpha": 0.0})
    expected = logits(merge_gguf(tmp_path / "merged.gguf", base, products, 1))
    assert worst_error(logits(base, loras=[adapter]), expected) <= TOLERANCE


@pytest.mark.parametrize(
    ("values", "tensors", "status", "words"),
    [
        ({"general.architecture": "qwen2"}, {}, "format", 'architecture "qwen2"'),
        ({"general.type": "model"}, {}, "format", "not an adapter"),
        ({"adapter.type": "other"}, {}, "unsupported", "adapter.type"),
        ({"adapter.lora.alpha": "16"}, {}, "format", "adapter.lora.alpha"),
        ({"adapter.alora.invocation_tokens": [5]}, {}, "unsupported", "invocation_tokens"),
        ({}, {"blk.0.attn_norm.weight": (64,)}, "unsupported", "blk.0.attn_norm.weight"),
        ({}, {"token_embd.weight.lora_a": (400, 6), "token_embd.weight.lora_b": (64, 6)}, "unsupported", "embedding"),
    ],
)
def test_a_gguf_adapter_that_cannot_be_applied_is_refused_by_name(tiny_gguf, tmp_path, values, tensors, status, words):
    write_gguf(tmp_path / "sound.gguf", tiny_gguf())
    added = {name: np.zeros(shape, np.float32) for name, shape in tensors.items()}
    faulty = gguf_files.rewrite(tmp_path / "sound.gguf", tmp_path / "faulty.gguf", values, added)
    assert_refused(tiny_gguf(), faulty, status, words)
