"""RoPE's scalings: what picks them, and how they round."""

import numpy as np
import pytest
from support import faithful, gguf_files, library, tiny_models
from support.faithful import TOKENS, TOLERANCE, assert_same_bits, error_from_record, worst_error
from support.families import gpt_oss, phi, qwen
from support.library import Model, describe


def logits_of(path, tokens=TOKENS, **options):
    with Model(path, **options) as model:
        return model.logits(tokens)


@pytest.mark.parametrize(("context", "factors"), [(96, "short_factor"), (97, "long_factor"), (0, "long_factor")])
def test_the_context_picks_longropes_factors(tiny_model, tiny_gguf, context, factors):
    only = phi.LONG | dict.fromkeys(["short_factor", "long_factor"], phi.LONG[factors])
    for path in (tiny_model, tiny_gguf):
        wanted = logits_of(path("phi4_mini", rope_scaling=only), TOKENS[:8])
        assert_same_bits(logits_of(path("phi4_mini"), TOKENS[:8], context=context), wanted)


@pytest.mark.parametrize("old_name", ["su", "yarn"])
def test_longropes_old_names_mean_the_same_in_phi(tiny_model, old_name):
    folder = tiny_model("phi4_mini", rope_scaling=phi.LONG | {"type": old_name})
    assert error_from_record("phi4_mini", logits_of(folder)) <= TOLERANCE


def test_yarn_lengthens_a_context_that_the_config_left_short(tiny_model, tiny_gguf):
    assert [describe(path("qwen2", max_position_embeddings=128))["context"] for path in (tiny_model, tiny_gguf)] == [
        512
    ] * 2


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("gpt_oss", {f"gpt-oss.rope.scaling.yarn_{key}": None for key in ("truncate", "beta_fast", "beta_slow")}),
        ("qwen2", {"qwen2.rope.scaling.yarn_truncate": None}),
        ("qwen2", {"qwen2.rope.scaling.yarn_attn_factor": 0.878249}),  # from DeepSeek's attn_factor
        ("qwen3", {"qwen3.rope.scaling.attn_factor": None, "qwen3.rope.scaling.yarn_attn_factor": 1.3}),
        ("phi4_mini", {"phi3.attention.sliding_window": 0, "phi3.rope.scaling.type": "longrope"}),
    ],
)
def test_the_keys_of_llama_cpps_converter_give_the_same_logits(tiny_gguf, tmp_path, name, values):
    path = gguf_files.rewrite(tiny_gguf(name), tmp_path / "model.gguf", values)
    assert error_from_record(name, logits_of(path)) <= TOLERANCE


def test_the_record_shows_a_rounded_ramp(tiny_model):
    folder = tiny_model("gpt_oss", rope_scaling=gpt_oss.YARN | {"truncate": True})
    assert error_from_record("gpt_oss", logits_of(folder)) > 10 * TOLERANCE


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("phi4_mini", {"rope_scaling": phi.LONG | {"long_factor": [1] * 8}}, "long_factor .* 6 numbers"),
        ("phi4_mini", {"rope_scaling": phi.LONG | {"short_factor": [0] * 6}}, "short_factor .* above 0"),
        ("phi4_mini", {"partial_rotary_factor": 1.5}, "partial_rotary_factor .* at most 1"),
        ("phi4_mini", {"partial_rotary_factor": 0.01}, "rotated width is 0"),
        ("qwen2", {"rope_scaling": qwen.YARN | {"factor": -4}}, "factor .* above 0"),
        ("qwen2", {"rope_scaling": qwen.YARN | {"truncate": "no"}}, "truncate .* true or false"),
    ],
)
def test_a_faulty_scaling_is_refused(tiny_model, name, settings, message):
    with pytest.raises(library.HeadraceError, match=message):
        describe(tiny_model(name, **settings))


def test_a_gguf_with_half_of_longrope_is_refused(tiny_gguf, tmp_path):
    for name in ("rope_factors_short.weight", "rope_factors_long.weight"):
        with pytest.raises(library.HeadraceError, match=f"{name} is missing"):
            describe(gguf_files.rewrite(tiny_gguf("phi4_mini"), tmp_path / "model.gguf", tensors={name: None}))


@pytest.mark.oracle
def test_a_short_context_gives_what_transformers_gives_for_a_short_text(tiny_model):
    expected = faithful.transformers_logits(faithful.load_transformers(tiny_model("phi4_mini")), TOKENS[:96])
    assert worst_error(logits_of(tiny_model("phi4_mini"), TOKENS[:96], context=96), expected) <= TOLERANCE


PUBLISHED = {"original_max_position_embeddings": 4096}
FACTORS = dict.fromkeys(["short_factor", "long_factor"], (1.118 ** np.arange(24)).tolist())


@pytest.mark.oracle
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("mistral", {"rope_theta": 1.5e5, "rope_scaling": gpt_oss.YARN | PUBLISHED}),
        ("mistral", {"rope_theta": 1e6, "rope_scaling": qwen.YARN | {"original_max_position_embeddings": 32768}}),
        ("phi4_mini", PUBLISHED | {"rope_scaling": phi.LONG | FACTORS}),
    ],
    ids=["gpt-oss", "Qwen", "Phi"],
)
def test_a_scaling_rounds_as_transformers_does_far_into_a_text(tmp_path, monkeypatch, name, settings):
    """As for Llama 3 in test_oracles.py: the window lets the oracle read only the last tokens.

    PyTorch's pow may miss the nearest f32 by one, as it does in two of gpt-oss's pairs with AVX2, and that bit shows
    here. We take the nearest, so the oracle is given it too.
    """
    import torch

    own_power, misses = torch.Tensor.__rpow__, []

    def nearest_power(exponents, base):
        nearest = own_power(exponents.double(), base).float()
        if not nearest.is_meta:
            misses.append(int((nearest.view(torch.int32) - own_power(exponents, base).view(torch.int32)).abs().max()))
        return nearest

    monkeypatch.setattr(torch.Tensor, "__rpow__", nearest_power)
    sizes = {"head_dim": 64, "num_key_value_heads": 1, "num_hidden_layers": 1, "num_attention_heads": 1}
    folder = tiny_models.write(tmp_path, name, **sizes | settings, sliding_window=48, max_position_embeddings=131072)
    tokens, tail = tiny_models.random_tokens(40000), 64
    expected = faithful.transformers_logits(faithful.load_transformers(folder), tokens[-tail:], len(tokens) - tail)
    assert misses and max(misses) <= 1
    with Model(folder) as model:
        assert worst_error(model.logits(tokens, rows=16), expected[-16:]) <= TOLERANCE
