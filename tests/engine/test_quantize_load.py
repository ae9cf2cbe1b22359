"""Quantising a model as it loads gives the model that `quantize` writes."""

import numpy as np
import pytest
from support import embedders, faithful, tiny_models
from support.faithful import assert_same_bits
from support.gpu import ON_GPU
from support.library import HeadraceError, Model, quantize

TOKENS = faithful.TOKENS[:40]
WIDE = {"hidden_size": 512, "intermediate_size": 288}  # K-quants, and the types that stand in for them


def run(path, **options):
    with Model(path, precision="fast", **options) as model:
        return model.logits(TOKENS), model.info.weight_bytes


def assert_same_model(found, wanted):
    assert found[1] == wanted[1]
    assert_same_bits(found[0], wanted[0])


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
@pytest.mark.parametrize("name", tiny_models.LAYOUTS)
def test_each_family_has_the_bits_of_its_written_file(tiny_model, tiny_gguf, tmp_path, name, device):
    for source in (tiny_model(name), tiny_gguf(name)):
        wanted = run(quantize(source, tmp_path / "written.gguf", "q4_k_m"), device=device)
        assert_same_model(run(source, quantize="q4_k_m", device=device, threads=3), wanted)


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
@pytest.mark.parametrize("weight_type", ["Q4_K_M", "q8_0", "bf16"])
def test_long_rows_have_the_blocks_of_the_written_file(tiny_model, tiny_gguf, weight_type, device):
    found = run(tiny_model("llama_biased", **WIDE), quantize=weight_type, device=device)
    assert_same_model(found, run(tiny_gguf("llama_biased", weight_type, **WIDE), device=device))


@pytest.mark.parametrize("name", ["bert_reranker", "llama_last"])
def test_so_has_a_model_with_no_head(tmp_path, name):
    folder = embedders.write(tmp_path / "model", name)
    written = quantize(folder, tmp_path / "written.gguf", "q4_0")
    with embedders.Embedder(written) as wanted, embedders.Embedder(folder, quantize="q4_0") as found:
        assert_same_bits(found.run(embedders.TEXTS[:4]), wanted.run(embedders.TEXTS[:4]))


def test_a_quantised_model_and_an_unknown_type_are_refused(tiny_model, tiny_gguf):
    with pytest.raises(HeadraceError, match=r"already quantised \(token_embd is Q8_0\)"):
        Model(tiny_gguf("llama", "q8_0"), quantize="q4_0")
    with pytest.raises(HeadraceError, match=r'"q9".*q4_k_m'):
        Model(tiny_model("llama"), quantize="q9")


@pytest.mark.parametrize(("value", "words"), [(np.nan, "holds NaN"), (1e6, "too large for Q8_0")])
def test_a_weight_that_the_type_cannot_hold_is_named(tmp_path, value, words):
    def spoil(_, tensors):
        tensors["model.layers.1.mlp.up_proj.weight"][7, 3] = value

    with pytest.raises(HeadraceError, match=f"blk.1.ffn_up .*{words}"):
        Model(tiny_models.write(tmp_path, "llama3", spoil), quantize="q8_0")
