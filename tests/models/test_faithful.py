"""Each family's logits against those recorded from transformers, at every position."""

import numpy as np
import pytest
from support import tiny_models
from support.faithful import TOKENS, TOLERANCE, error_from_record, worst_error
from support.gpu import ON_GPU
from support.library import Model, describe
from support.tiny_models import VARIANTS

EXPORTED = [name for name, variant in VARIANTS.items() if variant.fits_gguf]


def logits_of(path, **options):
    with Model(path, **options) as model:
        return model.logits(TOKENS)


@pytest.mark.parametrize("device", ["cpu", "reference", ON_GPU])
@pytest.mark.parametrize("name", VARIANTS)
def test_a_folder_gives_the_logits_of_transformers(tiny_model, name, device):
    assert error_from_record(name, logits_of(tiny_model(name), device=device)) <= TOLERANCE


@pytest.mark.parametrize("device", ["cpu", "reference", ON_GPU])
@pytest.mark.parametrize("name", EXPORTED)
def test_its_gguf_gives_them_too(tiny_gguf, name, device):
    assert error_from_record(name, logits_of(tiny_gguf(name), device=device)) <= TOLERANCE


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("mistral", {"sliding_window": 49}),
        ("llama", {"rms_norm_eps": 1e-5}),
        ("llama3", {"rope_scaling": tiny_models.LLAMA3 | {"factor": 16.0}}),
        ("gemma3", {"rope_scaling": None}),
        ("gemma3", {"query_pre_attn_scalar": 33}),
        ("gpt2", {"layer_norm_epsilon": 1e-5}),
    ],
)
def test_the_record_shows_a_small_mistake(tiny_model, name, settings):
    assert error_from_record(name, logits_of(tiny_model(name, **settings))) > 10 * TOLERANCE


@pytest.mark.parametrize("name", ["llama", "gemma3", "gpt2"])
def test_selecting_the_last_row_changes_no_bit(tiny_model, name):
    with Model(tiny_model(name)) as model:
        last = model.logits(TOKENS, rows=1)
    assert np.array_equal(last, logits_of(tiny_model(name))[-1:])


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
@pytest.mark.parametrize("weight_type", ["f16", "bf16", "q8_0"])
def test_activations_past_the_largest_f16_survive_at_fast(tiny_gguf, weight_type, device):
    path = tiny_gguf("gemma3_loud", weight_type)
    fast, exact = (logits_of(path, device=device, precision=precision) for precision in ("fast", "exact"))
    # Each of the 15 products on the way may be off by 1e-2, and independent errors add in squares.
    assert np.linalg.norm(fast - exact) / np.linalg.norm(exact) <= 1e-2 * np.sqrt(15)


def test_the_loud_model_does_pass_the_largest_f16():
    weights = tiny_models.loud_gemma_weights(VARIANTS["gemma3_loud"].config)
    residual = weights["model.embed_tokens.weight"][TOKENS] * 8
    normed = residual / np.sqrt(np.mean(residual**2, axis=1, keepdims=True))
    gate, up = (normed @ weights[f"model.layers.0.mlp.{name}_proj.weight"].T for name in ("gate", "up"))
    assert np.abs(residual).max(axis=1).min() > 65504
    assert np.abs(np.maximum(gate, 0) * up).max(axis=1).min() > 65504


def renamed(old, new):
    def edit(config, tensors):
        for name in list(tensors):
            tensors[name.replace(old, new, 1)] = tensors.pop(name)

    return edit


def with_tensor(name, source):
    return lambda config, tensors: tensors.update({name: tensors[source]})


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        pytest.param("llama", renamed("model.", ""), id="no prefix"),
        pytest.param("llama", renamed("model.embed_tokens", "lm_head"), id="a tied pair stored as the head"),
        pytest.param("llama", with_tensor("lm_head.weight", "model.embed_tokens.weight"), id="a tied pair twice"),
        pytest.param(
            "llama", with_tensor("model.layers.0.self_attn.rotary_emb.inv_freq", "model.norm.weight"), id="old buffers"
        ),
        pytest.param("llama", lambda config, _: config.update(hidden_size=64.0), id="a count written as a real"),
        pytest.param("llama", lambda config, _: config.update(rope_scaling={}, head_dim=None), id="empty settings"),
        pytest.param("llama", lambda config, _: config.update(sliding_window=4), id="a window that Llama ignores"),
        pytest.param("gemma3_multimodal", renamed("language_model.model.", "model.language_model."), id="new names"),
        pytest.param("qwen35_moe", renamed("language_model.", "language_model." * 3), id="a prefix three times"),
        pytest.param(
            "gemma3_multimodal",
            with_tensor("language_model.lm_head.weight", "language_model.model.embed_tokens.weight"),
            id="a nested head",
        ),
    ],
)
def test_other_ways_to_save_a_model_give_the_same_logits(tmp_path, name, edit):
    assert error_from_record(name, logits_of(tiny_models.write(tmp_path, name, edit))) <= TOLERANCE


@pytest.mark.parametrize("name", ["llama3", "llama_biased", "gemma3_new_config", "gpt2"])
def test_a_gguf_exports_as_itself(tiny_gguf, headrace, tmp_path, name):
    headrace("quantize", tiny_gguf(name), tmp_path / "again.gguf", "--type", "f32")
    assert worst_error(logits_of(tmp_path / "again.gguf"), logits_of(tiny_gguf(name))) == 0
    assert describe(tmp_path / "again.gguf") == describe(tiny_gguf(name))
