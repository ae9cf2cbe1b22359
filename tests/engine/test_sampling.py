"""Sampling through the public API: the models' defaults, seeds, and agreement with transformers."""

import json

import gguf
import numpy as np
import pytest
from support import tiny_models
from support.library import HeadraceError, Model, quantize
from support.sequences import Sequence, default_sampling
from support.tiny_models import random_tokens

PROMPT = random_tokens(120)
GREEDY = {"temperature": 0, "top_k": 0, "top_p": 1, "min_p": 0, "repeat_penalty": 1, "max_tokens": 0}
SAMPLING = GREEDY | {"temperature": 1, "top_k": 50}


def write_model(folder, generation):
    tiny_models.write(folder, "llama")
    (folder / "generation_config.json").write_text(json.dumps(generation))
    return folder


def defaults(path):
    with Model(path) as model:
        sampling = default_sampling(model)
    assert sampling.use_top_p or sampling.top_p == 1
    return {name: getattr(sampling, name) for name in GREEDY}


@pytest.mark.parametrize(
    ("generation", "wanted"),
    [
        ({}, GREEDY),
        ({"temperature": 0.5, "repetition_penalty": 1.25}, GREEDY | {"repeat_penalty": 1.25}),
        ({"do_sample": False, "temperature": 0.5, "top_k": 9}, GREEDY | {"top_k": 9}),
        ({"do_sample": True, "top_p": None}, SAMPLING),
        ({"do_sample": True, "top_k": 0, "min_p": 0.125}, SAMPLING | {"top_k": 0, "min_p": 0.125}),
        ({"do_sample": True, "temperature": 0.5, "top_p": 0.75}, SAMPLING | {"temperature": 0.5, "top_p": 0.75}),
    ],
)
def test_defaults_come_from_the_generation_config_and_survive_quantising(tmp_path, generation, wanted):
    folder = write_model(tmp_path / "model", generation)
    assert defaults(folder) == wanted
    assert defaults(quantize(folder, tmp_path / "model.gguf", "q8_0")) == wanted


def test_without_a_generation_config_the_config_is_read(tmp_path):
    tiny_models.write(tmp_path, "llama", do_sample=True, max_new_tokens=7)
    (tmp_path / "generation_config.json").unlink(missing_ok=True)
    assert defaults(tmp_path) == SAMPLING | {"max_tokens": 7}


def test_a_gguf_with_any_filter_samples(tmp_path):
    """As llama.cpp's converter writes Gemma 3, whose config has top-k and top-p but no temperature."""
    reader = gguf.GGUFReader(quantize(write_model(tmp_path / "model", {}), tmp_path / "plain.gguf", "f16"))
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "general.")):
            writer.add_key_value(name, field.contents(), field.types[0], field.types[-1])
    writer.add_sampling_top_k(64)
    writer.add_sampling_top_p(0.75)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert defaults(tmp_path / "model.gguf") == SAMPLING | {"top_k": 64, "top_p": 0.75}


@pytest.mark.parametrize("generation", [{"top_p": 7}, {"temperature": "0.7"}, {"do_sample": "yes"}])
def test_a_faulty_default_names_its_file_and_field(tmp_path, generation):
    with pytest.raises(HeadraceError, match=f"generation_config.json: {next(iter(generation))} "):
        defaults(write_model(tmp_path, generation))


def test_a_drawn_seed_is_reported_and_repeats_the_reply(tmp_path):
    folder = write_model(tmp_path, {"do_sample": True, "max_new_tokens": 20})
    with Model(folder) as model, Sequence(model) as sequence:
        first, second = sequence.reply(PROMPT, None), sequence.reply(PROMPT, None)
        assert first[0].seed != second[0].seed and first != second
        sampling = default_sampling(model)
        sampling.use_seed, sampling.seed = True, first[0].seed
        assert sequence.reply(PROMPT, sampling) == first


def test_a_seed_or_top_p_that_is_not_zero_needs_no_flag(tmp_path):
    options = {"temperature": 3, "max_tokens": 20, "ignore_end": True}
    with Model(write_model(tmp_path, {})) as model:
        seeded = model.generate(PROMPT, seed=5, **options)
        assert seeded == model.generate(PROMPT, seed=5, use_seed=True, **options)
        greedy = model.generate(PROMPT, max_tokens=20, ignore_end=True)
        assert model.generate(PROMPT, seed=5, top_p=1e-6, **options) == greedy != seeded


def keyed_bits(key, counter):
    """Item `counter` of the SplitMix64 stream that starts at `key`, in Python's integers."""
    bits = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> shift) * factor % 2**64
    return bits ^ bits >> 31


def clock(key, token):
    def exponential(bits):
        return -np.log1p(-(bits >> 11 | 1) / 2**53)

    block, place = divmod(int(token), 64)
    bits = keyed_bits(key, block)
    return exponential(bits) / 64 + (0 if place == bits % 64 else exponential(keyed_bits(bits, place)))


def gumbel_max(scores, seed, choice, position):
    """The rule of the draw with none of its shortcuts. A seed must give the same text in every release."""
    key = keyed_bits(keyed_bits(keyed_bits(seed, 0), choice), position)
    return max(np.flatnonzero(np.isfinite(scores)), key=lambda token: scores[token] - np.log(clock(key, token)))


def test_draws_follow_the_gumbel_max_rule(tmp_path):
    with Model(write_model(tmp_path, {})) as model:
        options = {"temperature": 2, "use_seed": True, "seed": 2**64 - 3, "choice": 5}
        reply = model.generate(PROMPT, max_tokens=30, ignore_end=True, **options)
        logits = model.logits(PROMPT + reply[:-1], rows=30)
    assert reply == [gumbel_max(row / 2, 2**64 - 3, 5, len(PROMPT) + i) for i, row in enumerate(logits)]


def scores_in_transformers(folder, biases):
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    output = model.generate(
        torch.tensor([PROMPT]),
        attention_mask=torch.ones(1, len(PROMPT)),
        sequence_bias=[[[token], bias] for token, bias in biases] or None,
        output_scores=True,
        return_dict_in_generate=True,
    )
    return output.scores[0][0].double().numpy()


@pytest.mark.oracle
@pytest.mark.parametrize(
    ("generation", "biases"),
    [
        ({"temperature": 3.0}, []),
        ({"top_k": 0, "top_p": 0.8}, []),
        ({"top_k": 0, "min_p": 0.05, "temperature": 1.5}, []),
        ({"top_k": 20, "top_p": 0.7, "temperature": 2.0}, []),
        ({"top_k": 100000, "top_p": 0.9, "min_p": 0.1, "temperature": 1.3}, []),
        ({"top_p": 0.0}, []),
        ({"top_k": 30, "temperature": 2.0, "repetition_penalty": 1.3}, [(PROMPT[0], 8.0), (PROMPT[1], -2.0)]),
    ],
)
def test_the_kept_set_and_the_distribution_are_those_of_transformers(tmp_path, generation, biases):
    draws = 4000
    folder = write_model(tmp_path, generation | {"do_sample": True, "max_new_tokens": 1})
    scores = scores_in_transformers(folder, biases)
    bias_array = np.array(biases, dtype="i4,f4")
    with Model(folder) as model, Sequence(model) as sequence:
        sampling = default_sampling(model)
        sampling.use_seed, sampling.biases, sampling.bias_count = True, bias_array.ctypes.data, len(biases)
        tokens = []
        for sampling.seed in range(draws):
            tokens.append(sequence.reply(PROMPT, sampling)[0].token)

    kept = np.isfinite(scores)
    assert set(tokens) == set(np.flatnonzero(kept))
    wanted = draws * np.exp(scores[kept] - np.logaddexp.reduce(scores[kept]))
    chi_square = ((np.bincount(tokens, minlength=len(scores))[kept] - wanted) ** 2 / wanted).sum()
    assert chi_square < kept.sum() + 4 * np.sqrt(2 * kept.sum())
    assert tokens[:500] == [gumbel_max(scores, seed, 0, len(PROMPT)) for seed in range(500)]
