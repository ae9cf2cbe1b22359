"""`eval`: its figures, worked out again from whole windows of logits, and what it refuses."""

import json
import time

import numpy as np
import pytest
from support import faithful, tiny_models, tiny_tokenizers
from support.library import Model
from tokenizers import Tokenizer

TEXT = " ".join(tiny_tokenizers.WORDS.split() * 4) + ".\nHello.\n"
EXACT = ("--precision", "exact", "--device", "cpu", "-t", 2)


def log_probabilities(logits_of, folder, text, window):
    """The rows that predict each token, by the method in the manual, and those tokens."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens, bos = tokenizer.encode(text).ids, tokenizer.encode("").ids
    rows, start = [], 0
    while len(rows) < len(tokens) - 1:
        inputs = bos + tokens[:-1][start + len(bos) : start + window]
        rows.extend(logits_of(inputs)[len(rows) - start :])
        start += window // 2
    logits = np.array(rows, np.float64)
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True), tokens[1:]


def estimate(name, values, exponential=False):
    mean, error = values.mean(), values.std(ddof=1) / np.sqrt(len(values))
    value = np.exp(mean) if exponential else mean
    return {name: value, f"{name}_error": error * (value if exponential else 1)}


def figures(own, other, tokens):
    loss, other_loss = (-rows[np.arange(len(tokens)), tokens] for rows in (own, other))
    return {
        **estimate("perplexity", loss, exponential=True),
        **estimate("against_perplexity", other_loss, exponential=True),
        **estimate("perplexity_ratio", loss - other_loss, exponential=True),
        **estimate("kl_divergence", (np.exp(other) * (other - own)).sum(axis=1)),
        **estimate("top1_agreement", (own.argmax(axis=1) == other.argmax(axis=1)).astype(float)),
        "tokens": len(tokens),
    }


# Mistral's tokenizer adds a BOS and Llama's does not. The longest window takes two calls for its logits.
@pytest.mark.parametrize(("name", "window"), [("llama", 512), ("llama", 2), ("mistral", 101), ("qwen35", 512)])
def test_figures_follow_from_the_logits_of_each_window(result, tiny_model, tiny_gguf, name, window):
    folder, coarse = tiny_model(name), tiny_gguf(name, "q4_0")
    with Model(coarse) as model, Model(folder) as other:
        own_rows, tokens = log_probabilities(model.logits, folder, TEXT, window)
        other_rows, _ = log_probabilities(other.logits, folder, TEXT, window)
    found = result("eval", coarse, "-p", TEXT, "--against", folder, "-c", window, *EXACT)
    assert found.pop("device") == "cpu"
    assert found == pytest.approx(figures(own_rows, other_rows, tokens) | {"window": window}, rel=1e-9)
    assert len(tokens) > 256
    assert 0 < found["top1_agreement"] < 1


def test_a_model_does_not_stray_from_itself_and_the_batch_changes_no_digit(headrace, result, model):
    alone = result("eval", model, "-p", TEXT, "-c", 100, "-b", 7, "-t", 1)
    both = result("eval", model, "-p", TEXT, "-c", 100, "--against", model)
    assert set(alone) == {"perplexity", "perplexity_error", "tokens", "window", "device"}
    assert alone.items() <= both.items()
    assert (both["kl_divergence"], both["top1_agreement"], both["perplexity_ratio"]) == (0, 1, 1)
    shown = headrace("eval", model, "-p", TEXT, "-c", 100).stdout.decode()
    assert f"{alone['perplexity']:.4f} ± {alone['perplexity_error']:.4f}" in shown


def test_a_text_from_another_editor_gives_the_same_figures(result, model, saved):
    assert result("eval", model, stdin=saved(TEXT.replace("\n", "\r\n"))) == result("eval", model, "-p", TEXT)


def test_the_default_window_fits_both_models(result, endless_model, tiny_model):
    assert result("eval", endless_model, "-p", TEXT)["window"] == 512
    short = tiny_model("llama", max_position_embeddings=64)
    assert result("eval", endless_model, "-p", TEXT, "--against", short)["window"] == 64


def test_one_token_has_no_error_and_none_is_a_wrong_call(headrace, result, model, tiny_model):
    assert result("eval", tiny_model("mistral"), "-p", "a")["perplexity_error"] is None
    for text in ("", "a"):
        assert b"too short" in headrace("eval", model, "-p", text, status=2).stderr
    assert b"--context 2 or more" in headrace("eval", model, "-p", TEXT, "-c", 1, status=2).stderr


def test_another_vocabulary_is_refused(headrace, model, tiny_model):
    for other, cause in [(tiny_model("llama", vocab_size=416), b"400 and 416"), (tiny_model("mistral"), b"spell")]:
        message = headrace("eval", model, "-p", TEXT, "--against", other, status=1).stderr
        assert b"different vocabularies" in message
        assert cause in message


def test_a_large_vocabulary_does_not_hold_a_window_of_logits(spawn, tmp_path):
    """The text's logits would take 300 MB."""
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "vocab_size": 1 << 18}
    process = spawn("eval", tiny_models.write(tmp_path, "llama", **sizes), "-p", TEXT, "--json", *EXACT)
    peak = 0
    while process.poll() is None:  # the rusage of a child would count what Python held before the exec
        with open(f"/proc/{process.pid}/status") as status:
            peak = max([peak, *(int(line.split()[1]) for line in status if line.startswith("VmHWM"))])
        time.sleep(0.01)
    assert json.load(process.stdout)["tokens"] > 280
    assert 60_000 < peak < 200_000


@pytest.mark.oracle
def test_perplexity_on_real_weights_is_that_of_transformers(result, real_model):
    import torch

    folder = real_model("openai-community/gpt2")
    oracle = faithful.load_transformers(folder)
    text = "A headrace is the channel that carries water to a mill wheel. The miller opens the sluice at dawn.\n"
    ids = torch.tensor([Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids])
    with torch.no_grad():
        whole = oracle(ids, labels=ids).loss.exp().item()
    assert result("eval", folder, "-p", text, *EXACT)["perplexity"] == pytest.approx(whole, rel=1e-4)

    rows, tokens = log_probabilities(lambda inputs: faithful.transformers_logits(oracle, inputs), folder, text, 16)
    windowed = figures(rows, rows, tokens)["perplexity"]
    assert result("eval", folder, "-p", text, "-c", 16, *EXACT)["perplexity"] == pytest.approx(windowed, rel=1e-4)
