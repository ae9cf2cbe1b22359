"""The device draws the tokens that the host draws. With `logprobs` the host draws, from the same logits."""

import random

import numpy as np
import pytest
from support import tiny_models
from support.gpu import GPU
from support.library import HeadraceError, Model, Sampling
from support.sequences import Sequence, replies_together, tokens_of
from support.tiny_models import VOCABULARY, random_tokens

pytestmark = pytest.mark.gpu
FILTERS = {
    "temperature": [0, 1e-3, 0.3, 0.7, 1, 1, 1.5, 50],
    "top_k": [0, 0, 0, 1, 2, 40, 333, 1500, 69999, 10**6],
    "top_p": [1, 1, 0, 0.1, 0.5, 0.9, 0.999],
    "min_p": [0, 0, 0, 1e-4, 0.05, 0.5, 1],
}
PENALTIES = {"repeat_penalty": [1, 0.7, 1.3], "presence_penalty": [0, -2, 1.5], "frequency_penalty": [0, -0.5, 0.8]}


def with_ties(distinct):
    def edit(_, tensors):
        head = tensors["lm_head.weight"]
        head[:] = head[np.arange(len(head)) % distinct]

    return edit


MODELS = {
    "odd": ("llama3", None, {"vocab_size": 1031}),
    "large": ("llama3", None, {"vocab_size": 70001, "hidden_size": 32}),
    "capped": ("gemma3_new_config", None, {}),
    "ties": ("llama3", with_ties(37), {"vocab_size": 5003}),
    "all equal": ("llama3", with_ties(1), {"vocab_size": 70001, "hidden_size": 32}),
}


def biases(pairs):
    """The fields of hr_sampling for pairs of a token and a bias. `array` keeps their memory alive."""
    array = np.array(pairs, [("token", np.int32), ("bias", np.float32)])
    return {"biases": array.ctypes.data, "bias_count": len(array), "array": array}


def random_options(seed, vocabulary, adjusts):
    rng = random.Random(seed)
    options = {name: rng.choice(values) for name, values in (FILTERS | PENALTIES if adjusts else FILTERS).items()}
    if adjusts and rng.random() < 0.6:
        tokens = [0, vocabulary - 1, *rng.choices(range(vocabulary), k=rng.choice([1, 300]))]
        options |= biases([(token, rng.choice([-np.inf, -3, 0.5, 6])) for token in tokens])
    return options | {"use_top_p": True, "seed": rng.getrandbits(64), "choice": rng.randrange(3)}


@pytest.mark.parametrize("adjusts", [False, True], ids=["filters", "penalties and biases"])
@pytest.mark.parametrize("kind", MODELS)
def test_the_device_draws_what_the_host_does(tmp_path, kind, adjusts):
    name, edit, settings = MODELS[kind]
    with Model(tiny_models.write(tmp_path, name, edit, **settings), GPU, "fast", batch=1024) as model:
        cases = [random_options(f"{kind} {i}", model.info.vocabulary, adjusts) for i in range(140)]

        def draw(indices, **more):
            more |= {"max_tokens": 6, "ignore_end": True}
            requests = [(random_tokens(1 + i % 9, f"text {i}"), Sampling(**cases[i], **more)) for i in indices]
            return list(map(tokens_of, replies_together(model, requests)))

        wanted = draw(range(140), logprobs=True)
        assert len(set(map(tuple, wanted))) > 20
        # The device holds 64 rows of logits at a time.
        for indices in (range(140), range(65), range(70, 134), range(5), *([i] for i in range(20))):
            for i, found in zip(indices, draw(indices), strict=True):
                assert found == wanted[i], f"case {i} among {len(indices)}: {cases[i]}"


@pytest.mark.parametrize("temperature", [0, 1])
def test_forbidding_every_token_fails_that_sequence_alone(tiny_model, temperature):
    prompt, sound = random_tokens(5), {"temperature": 1, "seed": 1, "max_tokens": 8, "ignore_end": True}
    forbidden = [(token, -np.inf) for token in range(VOCABULARY)]
    with Model(tiny_model(), GPU, "fast") as model, Sequence(model) as failing, Sequence(model) as other:
        wanted = model.generate(prompt, **sound)
        other.start(prompt, Sampling(**sound))
        with pytest.raises(HeadraceError, match="forbid every token") as raised:
            failing.reply(prompt, Sampling(temperature=temperature, **biases(forbidden)))
        assert raised.value.status == "argument"
        assert tokens_of(other.pieces()) == wanted
        all_but_one = Sampling(temperature=temperature, max_tokens=3, **biases(forbidden[:-1]))
        assert tokens_of(failing.reply(prompt, all_but_one)) == [VOCABULARY - 1] * 3


@pytest.mark.parametrize("precision", ["fast", "exact"])
@pytest.mark.parametrize("tensor", ["lm_head.weight", "model.layers.0.mlp.up_proj.weight"])
def test_a_nan_weight_is_an_error_that_leaves_the_device_sound(tmp_path, tiny_model, precision, tensor):
    tiny_models.write(tmp_path, "llama3", edit=lambda _, tensors: np.put(tensors[tensor], 777, np.nan))
    with Model(tmp_path, GPU, precision) as model:
        # A prompt of one token is a decode step, so the device runs ahead with no token to feed.
        for length in (5, 1):
            for options in ({}, {"temperature": 1}, {"temperature": 1, "top_p": 0.9}, {"repeat_penalty": 1.2}):
                with pytest.raises(HeadraceError, match="NaN") as raised:
                    model.generate(random_tokens(length), **options)
                assert raised.value.status == "numeric"
    with Model(tiny_model(), GPU, precision) as model:
        assert np.isfinite(model.logits(random_tokens(5))).all()
