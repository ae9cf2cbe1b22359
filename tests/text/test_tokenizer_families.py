"""Whole tokenizers give the tokens and the text that `tokenizers` and llama.cpp's test files give."""

import random

import pytest
import tokenizers
from support import texts
from support.library import PARSE_SPECIAL, Tokenizer
from support.texts import assert_same

MEGABYTE = 1 << 20


def save(oracle, folder):
    oracle.save(str(folder / "tokenizer.json"))
    return Tokenizer(folder)


def compare(ours, oracle, size):
    text = texts.mixed_text(size, extras=texts.added_spellings(oracle))
    wanted = oracle.encode(text).ids
    assert_same(ours.encode(text), wanted)
    assert_same(ours.decode(wanted), oracle.decode(wanted, skip_special_tokens=False))

    # Starts and ends of a text have rules of their own.
    rng = random.Random(2)
    for start in rng.sample(range(len(text)), 200):
        part = text[start : start + rng.randint(0, 20)]
        wanted = oracle.encode(part, add_special_tokens=False).ids
        assert ours.encode(part, PARSE_SPECIAL) == wanted, part
        assert ours.decode(wanted) == oracle.decode(wanted, skip_special_tokens=False), part

    oracle.encode_special_tokens = True
    assert_same(ours.encode(text[:20_000], 0), oracle.encode(text[:20_000], add_special_tokens=False).ids)


@pytest.mark.parametrize("size", [60_000, pytest.param(MEGABYTE, marks=pytest.mark.oracle)])
@pytest.mark.parametrize("style", texts.STYLES)
def test_trained_tokenizer_equals_tokenizers(style, size, tmp_path):
    oracle = texts.trained(style)
    with save(oracle, tmp_path) as ours:
        compare(ours, oracle, size)


@pytest.mark.oracle
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_real_tokenizer_equals_tokenizers(name, real_model):
    folder = real_model(name)
    with Tokenizer(folder) as ours:
        compare(ours, tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")), MEGABYTE)


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm"])
def test_vocabulary_files_give_their_recorded_tokens(name, test_data):
    path = test_data / "data" / "tokenizers" / f"{name}.gguf"
    inputs = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    outputs = path.with_suffix(".gguf.out").read_text().splitlines()
    assert len(inputs) == len(outputs) > 40
    with Tokenizer(path) as ours:
        for text, line in zip(inputs, outputs, strict=True):
            tokens = [int(token) for token in line.split()]
            assert ours.encode(text, 0) == tokens, text
            assert ours.decode(tokens) == text


def test_any_tokens_decode_as_tokenizers_decodes_them(tmp_path):
    oracle = texts.trained("llama3")
    rng = random.Random(3)
    tokens = [rng.randrange(rng.choice([257, oracle.get_vocab_size() + 10])) for _ in range(20_000)]
    with save(oracle, tmp_path) as ours:
        assert_same(ours.decode(tokens), oracle.decode(tokens, skip_special_tokens=False))


def test_any_byte_tokens_decode_as_python_decodes_their_bytes(tmp_path):
    oracle = texts.trained("gemma3")
    data = random.Random(4).randbytes(20_000) + b"\xf0\x9f\x99"
    with save(oracle, tmp_path) as ours:
        assert_same(ours.decode([oracle.token_to_id(f"<0x{b:02X}>") for b in data]), data.decode(errors="replace"))


@pytest.mark.parametrize(
    ("style", "character"), [("llama3", "a"), ("llama3", " "), ("tekken", "A"), ("gpt2", "7"), ("mistral", " ")]
)
@pytest.mark.slow
def test_a_megabyte_of_one_character_round_trips(style, character, tmp_path):
    """In quadratic time this would never end."""
    text = "x" + character * MEGABYTE
    with save(texts.trained(style), tmp_path) as ours:
        assert_same(ours.decode(ours.encode(text, 0)), text)


def test_a_long_run_of_combining_marks_is_put_in_order(tmp_path):
    with save(texts.trained("qwen2"), tmp_path) as ours:
        count = MEGABYTE // 4
        assert_same(ours.decode(ours.encode("q" + "\u0308\u0323" * count)), "q" + "\u0323" * count + "\u0308" * count)
