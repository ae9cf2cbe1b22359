"""GGUF files as other writers make them."""

import importlib
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, gguf_files
from support.faithful import TOKENS, TOLERANCE, error_from_record
from support.library import Model, describe


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("llama", {"llama.attention.key_length": None, "llama.attention.value_length": None, "llama.vocab_size": None}),
        ("llama", {"llama.expert_count": 0, "llama.attention.causal": True, "llama.hidden_activation": "silu"}),
        ("llama", {"llama.rope.scaling.type": "none", "llama.rope.scaling.factor": 4.0}),
        ("llama3_new_config", {"llama.attention.head_count_kv": None}),
        ("llama_biased", {"llama.rope.scaling.type": None, "llama.rope.freq_base": None}),
        ("llama_biased", {"llama.rope.scaling.factor": None, "llama.rope.scale_linear": 2.5}),
        ("gemma3", {"gemma3.rope.freq_base_swa": None, "gemma3.rope.dimension_count": None}),
        ("gemma3_loud", {"gemma3.attention.sliding_window_pattern": 2}),
    ],
)
def test_optional_and_old_keys_give_the_same_logits(tiny_gguf, tmp_path, name, values):
    with Model(gguf_files.rewrite(tiny_gguf(name), tmp_path / "model.gguf", values)) as model:
        assert error_from_record(name, model.logits(TOKENS)) <= TOLERANCE


@pytest.mark.parametrize(("family", "window"), [("llama", 0), ("gemma3", 512)])
def test_the_benchmarks_models_run(tmp_path, monkeypatch, family, window):
    monkeypatch.syspath_prepend(ROOT / "bench")
    synth = importlib.import_module("synth_gguf")
    monkeypatch.setattr(synth, "POOL_BYTES", 1 << 20)
    path = tmp_path / "model.gguf"
    synth.write(path, family, replace(synth.SHAPES["tiny"], arch=family, layers=6, window=window), "q4_k_m")
    found = describe(path)
    assert (found["family"], found["shape"]["window"]) == (family, window)
    assert found["weight_types"].keys() == {"F32", "Q4_K", "Q6_K"}
    with Model(path) as model:
        assert np.isfinite(model.logits(TOKENS[:4])).all()
