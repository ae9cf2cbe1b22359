"""The log probabilities of a prompt's own tokens."""

from dataclasses import replace

import numpy as np
import pytest
from support.gpu import ON_GPU
from support.library import HeadraceError, Model, Sampling, call, describe
from support.sequences import Sequence, replies_together, tokens_of
from support.tiny_models import random_tokens

ALL = 2**64 - 1


def sampling(scores=ALL, max_tokens=3):
    return Sampling(max_tokens=max_tokens, logprobs=True, top_logprobs=2, ignore_end=True, prompt_logprobs=scores)


@pytest.mark.parametrize("length", [1, 2, 129, 200])
def test_they_are_the_log_softmax_of_the_logits_and_leave_the_reply_alone(tiny_model, length):
    prompt = random_tokens(length, "scored")
    with Model(tiny_model("llama"), "cpu", "fast") as model, Sequence(model) as sequence:
        logits = sequence.logits(prompt, length)[:-1].astype(np.float64)
        plain = sequence.reply(prompt, sampling(0))
        pieces = sequence.reply(prompt, sampling())
        last = sequence.reply(prompt, sampling(5))
        with pytest.raises(HeadraceError, match="prompt_logprobs is set, but logprobs is off"):
            sequence.start(prompt, Sampling(prompt_logprobs=1))
    scored = pieces[: length - 1]
    assert tokens_of(scored) == prompt[1:] and pieces[length - 1 :] == plain
    assert last == scored[-5:] + plain and last[-1].cached_tokens == max(length - 6, 0)
    for piece, row in zip(scored, logits, strict=True):
        expected = row - np.logaddexp.reduce(row)
        top = np.argsort(-row, kind="stable")[:2]
        assert replace(piece, finish=0, text="", parts=(), is_prompt=True) == piece
        assert [token for token, _ in piece.top] == top.tolist()
        found = [piece.logprob, *(logprob for _, logprob in piece.top)]
        np.testing.assert_allclose(found, expected[[piece.token, *top]], rtol=0, atol=1e-12)


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen35_moe"], ids=["full", "windowed", "recurrent"])
def test_they_have_the_same_bits_in_any_batch_and_after_a_pause(tiny_model, name, device):
    opening = random_tokens(70, "opening")
    requests = [(opening + random_tokens(9 * i + 1, f"end {i}"), sampling([0, ALL, 30][i % 3], 250)) for i in range(5)]
    with Model(tiny_model(name), device, "fast") as model:
        alone = [replies_together(model, [request])[0] for request in requests]
        assert replies_together(model, requests) == alone
    found = describe(tiny_model(name))
    limit = 4 * found.get("state_bytes", 0) + 7 * 64 * found["kv_bytes_per_token"]
    with Model(tiny_model(name), device, "fast", batch=7, kv_limit=limit) as model:
        assert replies_together(model, requests) == alone
        assert model.info.pauses > 0


def test_a_pause_inside_the_prompt_gives_no_piece_twice(tiny_model):
    """A step has room for one token of the prompt, so the older reply outgrows the cache before that is read."""
    requests = [([1], sampling(0, 250)), (random_tokens(250, "long"), sampling(max_tokens=1))]
    limit = 6 * 64 * describe(tiny_model("llama"))["kv_bytes_per_token"]
    with Model(tiny_model("llama"), "cpu", "fast", batch=2, kv_limit=limit) as model:
        alone = [replies_together(model, [request])[0] for request in requests]
        assert replies_together(model, requests) == alone
        assert model.info.pauses > 0


def test_a_step_scores_a_bounded_number_of_tokens_and_serves_the_others(tiny_model):
    with (
        Model(tiny_model("llama"), "cpu", "fast") as model,
        Sequence(model) as first,
        Sequence(model) as second,
        Sequence(model) as plain,
    ):
        first.start(random_tokens(100, "first"), sampling())
        second.start(random_tokens(300, "second"), sampling())
        plain.start(random_tokens(50, "plain"), sampling(0))
        call("hr_model_step", model.handle)
        assert [len(sequence.pieces("hr_sequence_poll")) for sequence in (first, second, plain)] == [100, 28, 1]
