"""A token's logits keep their bits among 64 sequences, and past 8,192 tokens."""

from itertools import chain

import pytest
from support.faithful import TOLERANCE, assert_same_bits, worst_error
from support.gpu import GPU
from support.library import Model, Sampling
from support.sequences import Sequence, replies_together, tokens_of
from support.tiny_models import WIDE, random_tokens

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("precision", ["fast", "exact"])]
TWO_KINDS = {"num_hidden_layers": 2, "sliding_window_pattern": 2}  # a windowed layer and a global one
CROWDED = {
    "llama": ("q4_k_m", {"hidden_size": 1024, "intermediate_size": 768, "num_attention_heads": 8}),
    "gemma3": ("q5_k_m", WIDE | TWO_KINDS | {"head_dim": 256, "num_key_value_heads": 1}),
    "gpt2": ("bf16", {}),
    "gpt_oss_bf16": ("q8_0", {}),
    "qwen3_next": ("bf16", {}),
}
LONG = {
    "llama": {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "num_hidden_layers": 1},
    "mistral": {"sliding_window": 1000},
    "gemma3": TWO_KINDS | {"sliding_window": 512},
    "qwen35": {},
}


@pytest.mark.parametrize("name", CROWDED)
def test_up_to_64_sequences_decode_as_each_does_alone(tiny_gguf, name, precision):
    def requests(count, logprobs):
        options = {"max_tokens": 8, "ignore_end": True, "seed": 3, "logprobs": logprobs}
        lengths = [200 if i == 1 else 1 + i * 59 % 67 for i in range(count)]
        return [(random_tokens(n, f"text {i}"), Sampling(temperature=i % 2, **options)) for i, n in enumerate(lengths)]

    weight_type, settings = CROWDED[name]
    with Model(tiny_gguf(name, weight_type, **settings), GPU, precision, batch=4096) as model:
        # A log probability is an f64 sum over the row, so it shows a change in the last bit of a logit.
        alone = [replies_together(model, [request])[0] for request in requests(64, True)]
        for count in (1, 2, 3, 8, 9, 16, 17, 32, 33, 64):
            assert replies_together(model, requests(count, True)) == alone[:count], count
            found = replies_together(model, requests(count, False))
            assert list(map(tokens_of, found)) == list(map(tokens_of, alone[:count])), count


@pytest.mark.parametrize("name", LONG)
def test_a_long_prompt_gives_the_same_bits_in_any_steps(tiny_model, name, precision):
    path, text = tiny_model(name, max_position_embeddings=16384, **LONG[name]), random_tokens(8300)
    with Model(path, GPU, precision) as model:
        reply = model.generate(text, max_tokens=40, ignore_end=True)
        text += reply[:-1]
        wanted = model.logits(text)
        assert reply == list(wanted[-40:].argmax(-1))
        with Sequence(model) as sequence:
            for end in chain(range(510, 516), range(1020, 1030), range(4094, 4100), range(8185, 8265)):
                assert_same_bits(sequence.logits(text[:end], 1), wanted[end - 1 : end])
    for batch in (61, 1000, 8192):
        with Model(path, GPU, precision, batch=batch) as model:
            assert_same_bits(model.logits(text), wanted)
    if precision == "exact":
        with Model(path, threads=2) as model:
            assert worst_error(wanted, model.logits(text)) <= TOLERANCE


@pytest.mark.parametrize(("heads", "size"), [(10, 64), (3, 96), (8, 256), (2, 30)])
def test_a_short_run_keeps_its_bits_at_the_edge_of_a_page(tiny_model, heads, size, precision):
    """Up to 16 pages share a cluster, and a run's tokens read the pages that it has just written."""
    shape = {"num_attention_heads": heads, "num_key_value_heads": 1, "head_dim": size, "num_hidden_layers": 2}
    text = random_tokens(1140)
    with Model(tiny_model("llama", max_position_embeddings=2048, **shape), GPU, precision) as model:
        wanted = model.logits(text)
        with Sequence(model) as sequence:
            for edge in (64, 128, 256, 512, 1024, 1088):
                for end in (edge - 31, edge + 1, edge + 2, edge + 9, edge - 3, edge - 2, edge - 1, edge, edge + 32):
                    assert_same_bits(sequence.logits(text[:end], 1), wanted[end - 1 : end])
