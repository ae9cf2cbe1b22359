"""The families against transformers and llama.cpp themselves."""

import struct
import subprocess

import numpy as np
import pytest
from support import faithful, gguf_files, library, tiny_models, tiny_tokenizers
from support.faithful import TOKENS, TOLERANCE, worst_error
from support.library import Model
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


def llama_cpp_logits(program, path, scratch, context=160):
    """The tokens that llama-perplexity read, and its logits after the second half of them but the last.

    It saves each row in 16 bits, less a constant, and clipped at 16 below the largest.
    """
    text, saved = scratch / "text", scratch / "logits"
    text.write_text(" ".join(tiny_tokenizers.WORDS.split() * 6))
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off"]
    sizes = ["-c", str(context), "-b", str(context), "--chunks", "1", "-t", "1"]
    done = subprocess.run(
        [program, "-m", path, "-f", text, "--save-all-logits", saved, *sizes, *exact], capture_output=True
    )
    pattern = gguf_files.metadata(path).get("gemma3.attention.sliding_window_pattern")
    if isinstance(pattern, list) and b"GGML_ASSERT(buffer)" in done.stderr:
        pytest.skip("this llama.cpp is too old to read a list of windowed layers")
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    data = saved.read_bytes()
    _, vocabulary, _ = struct.unpack_from("<3i", data, 8)
    row = np.dtype([("step", "<f4"), ("lowest", "<f4"), ("steps", "<u2", vocabulary + vocabulary % 2)])
    rows = np.frombuffer(data, row, offset=20 + 4 * context)
    return np.frombuffer(data, "<i4", context, 20), rows["steps"][:, :vocabulary] * rows["step"][:, None]


def centred(logits):
    clipped = np.maximum(logits, logits.max(axis=1, keepdims=True) - 16)
    return clipped - clipped.mean(axis=1, keepdims=True)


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
