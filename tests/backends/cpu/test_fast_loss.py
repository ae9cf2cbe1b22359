"""What `fast` loses on a real quantised model, beside what llama.cpp loses on the same file."""

import subprocess
from pydoc_data.topics import topics

import numpy as np
import pytest
from support import library

CONTEXT, CHUNKS = 256, 3


def peer_log_probabilities(program, model, folder, count, *options):
    """Each chunk's tokens, and the log probabilities that llama-perplexity stores for its second half."""
    text, stored = folder / "text.txt", folder / "logits.bin"
    text.write_text(" ".join(" ".join(topics[name].split()[:150]) for name in sorted(topics)))
    options += ("-c", CONTEXT, "-b", CONTEXT, "--chunks", count, "-t", 1, "--kl-divergence-base", stored)
    subprocess.run([program, "-m", model, "-f", text, *map(str, options)], check=True, capture_output=True)
    context, vocabulary, chunks = np.fromfile(stored, np.int32, 3, offset=8).tolist()
    assert (context, chunks) == (CONTEXT, count)
    tokens = np.fromfile(stored, np.int32, chunks * context, offset=20).reshape(chunks, context)
    row = np.dtype([("step", "f4"), ("floor", "f4"), ("codes", "u2", vocabulary + vocabulary % 2)])
    for chunk, rows in zip(tokens, np.memmap(stored, row, "r", 20 + tokens.nbytes).reshape(chunks, -1), strict=True):
        yield chunk, rows["codes"][:, :vocabulary] * rows["step"][:, None] + rows["floor"][:, None]


def log_probabilities(model, tokens):
    logits = model.logits(tokens[:-1], CONTEXT // 2 - 1)
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def divergence(truth, found):
    """Mean KL divergence, as a sum of terms that are never negative, without the tail that llama.cpp clips."""
    kept = truth > -12
    gap = truth[kept].astype(np.float64) - found[kept]
    return (np.exp(truth[kept]) * (gap + np.expm1(-gap))).sum() / len(truth)


@pytest.mark.oracle
@pytest.mark.parametrize(
    ("name", "mix"),
    [("HuggingFaceTB/SmolLM2-135M-Instruct", "q4_k_m"), ("openai-community/gpt2", "q4_k_m")],
)
def test_fast_loses_no_more_than_llama_cpp(name, mix, real_model, llama_cpp, tmp_path):
    program = llama_cpp("llama-perplexity")
    path = library.quantize(real_model(name), tmp_path / "model.gguf", mix)
    ours, theirs = [], []
    with library.Model(path, threads=2) as exact, library.Model(path, precision="fast", threads=2) as fast:
        # On the decoded weights llama.cpp rounds no activation. So what it loses below is its rounding, not a mismatch.
        decoded = library.quantize(path, tmp_path / "decoded.gguf", "f32")
        ((tokens, peer),) = peer_log_probabilities(program, decoded, tmp_path, 1)
        decoded.unlink()
        assert divergence(log_probabilities(exact, tokens), peer) < 1e-3
        # From 32 tokens up, a build with BLAS multiplies in f32, and not with llama.cpp's own kernels.
        for tokens, peer in peer_log_probabilities(program, path, tmp_path, CHUNKS, "--ubatch-size", 16):
            truth = log_probabilities(exact, tokens)
            ours.append(divergence(truth, log_probabilities(fast, tokens)))
            theirs.append(divergence(truth, peer))
    print(f"{name} {mix}: KL from exact: fast {np.mean(ours):.6f}, llama.cpp {np.mean(theirs):.6f}")
    assert 0 < np.mean(ours) <= np.mean(theirs)
    assert np.mean(ours) < 0.02  # GPT-2's outliers cost llama.cpp 0.3, which is too easy a mark
