"""Every CPU tier does the same float operations in the same order, so their logits have the same bits."""

import ctypes

import numpy as np
import pytest
from support import library


def logits_on(tier, path, precision, monkeypatch):
    monkeypatch.setenv("HEADRACE_CPU", tier)
    with library.Model(path, precision=precision, threads=2, batch=69) as model:
        loaded = library.library()
        loaded.hr_model_device.restype = ctypes.c_void_p
        loaded.hr_device_description.restype = ctypes.c_char_p
        description = loaded.hr_device_description(ctypes.c_void_p(loaded.hr_model_device(model.handle)))
        if f", {tier}," not in description.decode():
            pytest.skip(f"this CPU lacks {tier}")
        return model.logits(np.arange(70) * 7 % 251).view(np.uint32)  # a step of 69 tokens, then one of a single token


@pytest.mark.parametrize("tier", ["avx2", "avx512"])
@pytest.mark.parametrize(
    ("family", "weight_type", "precision"),
    [("llama", kind, "fast") for kind in ["f16", "bf16", "q8_0", "q4_0", "q5_0", "q4_k", "q5_k", "q6_k"]]
    + [("llama", "q4_k_m", "exact"), ("gemma3", "q4_k_m", "fast"), ("gpt2", "f32", "fast")],
)
def test_a_tier_gives_the_bits_of_portable_c(tier, family, weight_type, precision, tiny_gguf, monkeypatch):
    path = tiny_gguf(family, weight_type)
    found = logits_on(tier, path, precision, monkeypatch)
    np.testing.assert_array_equal(found, logits_on("scalar", path, precision, monkeypatch))


def test_an_unknown_tier_is_refused(tiny_gguf, monkeypatch):
    monkeypatch.setenv("HEADRACE_CPU", "avx3")
    with pytest.raises(library.HeadraceError, match='HEADRACE_CPU is "avx3"'):
        library.Model(tiny_gguf())
