"""On each device, a token's logits have the same bits whatever surrounds it."""

from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest
from support import tiny_models
from support.faithful import assert_same_bits
from support.gpu import ON_GPU
from support.library import Model, Sampling, describe, quantize
from support.sequences import Sequence, replies_together
from support.tiny_models import random_tokens

END = 2
# Past each window and several pages, in messages that end with an end-of-turn token.
TEXT = [END if i % 75 == 74 else token for i, token in enumerate(random_tokens(300))]
WIDE = tiny_models.WIDE | {"intermediate_size": 288}  # K-quants, and the types that stand in for them
FILES = {
    "llama-bf16": ("llama", {}, None),
    "llama-q4_k_m": ("llama", WIDE, "q4_k_m"),
    "mistral-q4_0": ("mistral", {}, "q4_0"),
    "gemma3-f32": ("gemma3_new_config", {}, None),
    "gemma3-q5_k_m": ("gemma3", WIDE | {"num_hidden_layers": 2, "sliding_window_pattern": 2}, "q5_k_m"),
    "gpt2-f16": ("gpt2_untied", {}, None),
    "gpt2-q8_0": ("gpt2", {}, "q8_0"),
} | tiny_models.REPEATABLE


@pytest.fixture(scope="module", params=FILES)
def path(request, tmp_path_factory):
    name, settings, weight_type = FILES[request.param]
    folder = tiny_models.write(tmp_path_factory.mktemp(name), name, **settings)
    return quantize(folder, tmp_path_factory.mktemp("gguf") / "model.gguf", weight_type) if weight_type else folder


@pytest.fixture(scope="module", params=["cpu", ON_GPU])
def device(request):
    return request.param


@pytest.fixture(scope="module", params=["fast", "exact"])
def load(request, path, device):
    return partial(Model, path, device, precision=request.param)


@pytest.fixture(scope="module")
def wanted(load):
    """The logits of one step over the whole text, on one thread."""
    with load() as model:
        logits = model.logits(TEXT)
    assert np.isfinite(logits).all() and len({row.tobytes() for row in logits}) == len(TEXT)
    return logits


@pytest.mark.parametrize(("threads", "batch"), [(2, 512), (7, 512), (1, 1), (1, 2), (2, 7), (1, 64), (7, 101)])
def test_threads_and_batch_change_no_bit(load, wanted, threads, batch):
    with load(threads=threads, batch=batch) as model:
        assert_same_bits(model.logits(TEXT), wanted)
        assert_same_bits(model.logits(TEXT[:140], rows=1), wanted[139:140])


def test_other_sequences_change_no_bit(load, wanted):
    with load(threads=2, batch=23) as model, ExitStack() as stack:
        others = [stack.enter_context(Sequence(model)) for _ in range(4)]
        for other, length in zip(others, (1, 9, 70, 130), strict=True):
            other.start(random_tokens(length, f"other {length}"), Sampling(ignore_end=True, temperature=length % 2))
        assert_same_bits(model.logits(TEXT), wanted)
        assert all(other.pieces("hr_sequence_poll") for other in others)


def test_reuse_and_rewinds_change_no_bit(path, load, wanted):
    with load() as model, Sequence(model) as first, Sequence(model) as second:
        for sequence, length in ((first, 300), (second, 231), (first, 155), (second, 133), (first, 290), (first, 40)):
            sequence.logits(TEXT[: length - 5] + random_tokens(30, "detour"), 1)
            assert_same_bits(sequence.logits(TEXT[:length], 5), wanted[length - 5 : length])
        first.logits(TEXT, 1)
        # Recurrent state goes back to a snapshot: here that after the last end-of-turn token.
        reused = 225 if "state_bytes" in describe(path) else 227
        assert second.reply(TEXT[:228], Sampling(max_tokens=1))[0].cached_tokens == reused


def test_decoding_agrees_with_prefill_and_the_head_argmax_with_the_logits(load):
    with load() as model:
        reply = model.generate(TEXT[:50], max_tokens=90, ignore_end=True)
        logits = model.logits(TEXT[:50] + reply[:-1], rows=90)
        with Sequence(model) as sequence:
            pieces = sequence.reply(TEXT[:50], Sampling(max_tokens=90, ignore_end=True, logprobs=True, top_logprobs=3))
    assert reply == list(logits.argmax(-1)) == [piece.token for piece in pieces]
    logits = logits.astype(np.float64)
    logprobs = logits.max(-1) - np.logaddexp.reduce(logits, -1)
    np.testing.assert_allclose([piece.logprob for piece in pieces], logprobs, rtol=0, atol=1e-12)
    assert [[token for token, _ in piece.top] for piece in pieces] == np.argsort(-logits, kind="stable")[:, :3].tolist()
    assert all(piece.top[0] == (piece.token, piece.logprob) for piece in pieces)


def test_sampled_replies_are_the_same_alone_and_together(load):
    options = {"temperature": 1.5, "repeat_penalty": 1.2, "max_tokens": 12, "use_seed": True, "seed": 7}
    requests = [
        (TEXT[:length], Sampling(choice=choice, logprobs=True, ignore_end=True, **options))
        for choice, length in enumerate((60, 60, 3, 80))
    ]
    alone = []
    with load() as model:
        for request in requests:
            with Sequence(model) as sequence:
                alone.append(sequence.reply(*request))
    with load(threads=2, batch=3) as model:
        assert replies_together(model, requests) == alone
    assert alone[0] != alone[1]
