"""Getting logits from llama.cpp, in a form that ours can be compared with."""

import struct
import subprocess

import numpy as np
import pytest

from support import gguf_files, tiny_tokenizers


def llama_cpp_logits(program, path, scratch, *options, context=160):
    """The tokens that llama-perplexity read, and its logits after the second half of them but the last.

    It saves each row in 16 bits, less a constant, and clipped at 16 below the largest.
    """
    text, saved = scratch / "text", scratch / "logits"
    text.write_text(" ".join(tiny_tokenizers.WORDS.split() * 6))
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off"]
    sizes = ["-c", str(context), "-b", str(context), "--chunks", "1", "-t", "1"]
    done = subprocess.run(
        [program, "-m", path, "-f", text, "--save-all-logits", saved, *sizes, *exact, *options], capture_output=True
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
