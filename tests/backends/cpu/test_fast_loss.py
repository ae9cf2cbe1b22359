"""What `fast` loses on a real quantised model, beside what llama.cpp loses on the same file."""

import subprocess
from pydoc_data.topics import topics

import gguf
import numpy as np
import pytest
from support import library

TOKENS = 384  # a multiple of 4, or llama-results leaves no room to align its tensors


def log_softmax(logits):
    logits = logits - logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def peer_logits(program, model, folder, count, *options):
    """A text's tokens, and llama.cpp's logits after each. llama-perplexity would run twice as many as it scores."""
    text, stored = folder / "text.txt", folder / "results.gguf"
    with library.Tokenizer(model) as tokenizer:
        words = " ".join(" ".join(topics[name].split()[:150]) for name in sorted(topics))
        text.write_text(tokenizer.decode(tokenizer.encode(words)[:count]))
    options += ("-c", 512, "-t", 1, "--output", stored)
    subprocess.run([program, "-m", model, "-f", text, *map(str, options)], check=True, capture_output=True)
    results = {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(stored).tensors}
    assert len(results["tokens"]) == count
    return results["tokens"], results["logits"].reshape(count, -1)  # the file names the two sizes the other way round


def divergence(truth, found):
    """Mean KL divergence, as a sum of terms that are never negative, without the least likely tokens."""
    truth, found = log_softmax(truth), log_softmax(found)
    kept = truth > -12
    gap = truth[kept].astype(np.float64) - found[kept]
    return (np.exp(truth[kept]) * (gap + np.expm1(-gap))).sum() / len(truth)


@pytest.mark.oracle
@pytest.mark.parametrize(
    ("name", "mix"),
    [("HuggingFaceTB/SmolLM2-135M-Instruct", "q4_k_m"), ("openai-community/gpt2", "q4_k_m")],
)
def test_fast_loses_no_more_than_llama_cpp(name, mix, real_model, llama_cpp, tmp_path):
    program = llama_cpp("llama-results")
    path = library.quantize(real_model(name), tmp_path / "model.gguf", mix)
    with library.Model(path) as exact, library.Model(path, precision="fast") as fast:
        # From 32 tokens up, a build with BLAS multiplies in f32, and not with llama.cpp's own kernels.
        tokens, peer = peer_logits(program, path, tmp_path, TOKENS, "--ubatch-size", 16)
        truth = exact.logits(tokens)
        ours, theirs = divergence(truth, fast.logits(tokens)), divergence(truth, peer)
    # On the decoded weights llama.cpp rounds no activation. So what it lost above is its rounding, not a mismatch.
    decoded = library.quantize(path, tmp_path / "decoded.gguf", "f32")
    _, unrounded = peer_logits(program, decoded, tmp_path, TOKENS)
    decoded.unlink()
    assert divergence(truth, unrounded) < 1e-3
    print(f"{name} {mix}: KL from exact: fast {ours:.6f}, llama.cpp {theirs:.6f}")
    assert 0 < ours <= theirs
    assert ours < 0.02  # GPT-2's outliers cost llama.cpp 0.3, which is too easy a mark
