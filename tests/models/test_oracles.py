"""The families against transformers and llama.cpp themselves."""

import pytest
from support import faithful, library, tiny_models
from support.faithful import TOKENS, TOLERANCE, worst_error
from support.library import Model
from support.llama_cpp import centred, llama_cpp_logits
from support.tiny_models import VARIANTS

pytestmark = pytest.mark.oracle


@pytest.mark.parametrize("name", VARIANTS)
def test_tiny_models_give_the_logits_of_transformers(tiny_model, tiny_gguf, name):
    expected = faithful.transformers_logits(faithful.load_oracle(name, tiny_model(name)), TOKENS)
    assert faithful.error_from_record(name, expected) <= TOLERANCE / 2, "run tools/record_logits.py"
    for path in [tiny_model(name), *([tiny_gguf(name)] if VARIANTS[name].fits_gguf else [])]:
        for device in ("cpu", "reference"):
            with Model(path, device=device) as model:
                assert worst_error(model.logits(TOKENS), expected) <= TOLERANCE, (path, device)


def test_rope_rounds_as_transformers_does_far_into_a_text(tmp_path):
    """Here a frequency's last bit shows. The windows hide all but the last tokens, so the oracle needs only those."""
    scaling = tiny_models.LLAMA3 | {"original_max_position_embeddings": 8192, "rope_theta": 5e5}
    settings = {"head_dim": 64, "max_position_embeddings": 131072, "rope_parameters": scaling}
    tokens, tail = tiny_models.random_tokens(40000), 128
    folder = tiny_models.write(tmp_path, "mistral", **settings)
    oracle = faithful.load_transformers(folder)
    expected = faithful.transformers_logits(oracle, tokens[-tail:], len(tokens) - tail)[-16:]
    with Model(folder) as model:
        assert worst_error(model.logits(tokens, rows=16), expected) <= TOLERANCE


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_real_weights_give_the_greedy_tokens_and_logits_of_transformers(real_model, tmp_path, name):
    import torch

    folder = real_model(name)
    with library.Tokenizer(folder) as tokenizer:
        prompt = tokenizer.encode("A headrace is the channel that carries water to a mill wheel. The miller")
    oracle = faithful.load_transformers(folder)
    tokens = oracle.generate(torch.tensor([prompt]), max_new_tokens=64, do_sample=False, eos_token_id=-1)[0].tolist()
    assert len(tokens) == len(prompt) + 64
    expected = faithful.transformers_logits(oracle, tokens)
    converted = library.quantize(folder, tmp_path / "model.gguf", "f32")
    for path in (folder, converted):
        with Model(path, threads=0) as model:
            assert prompt + model.generate(prompt, max_tokens=64, ignore_end=True) == tokens
            assert worst_error(model.logits(tokens), expected) <= TOLERANCE
    converted.unlink()


# llama.cpp ignores Mistral's window. The loud model's logits span too much for the 16 that are saved.
LEFT_OUT = ("mistral", "ministral", "gemma3_loud")
RUN_BY_LLAMA_CPP = [name for name, v in VARIANTS.items() if v.fits_gguf and v.fits_llama_cpp and name not in LEFT_OUT]


@pytest.mark.parametrize("name", RUN_BY_LLAMA_CPP)
def test_llama_cpp_gives_the_same_logits_from_our_gguf(llama_cpp, tiny_model, tiny_gguf, tmp_path, name):
    tokens, expected = llama_cpp_logits(llama_cpp("llama-perplexity"), tiny_gguf(name), tmp_path)
    with Model(tiny_model(name)) as model:
        found = model.logits(tokens[:-1], rows=len(expected))
    # Its GELU is a table of f16 values, which are 1e-3 apart.
    assert worst_error(centred(found), centred(expected)) <= 5e-3
