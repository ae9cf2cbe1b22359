"""Each name in tokenizer.ggml.pre cuts a text where its maker's pattern does. tools/record_splits.py wrote the cuts."""

import itertools
import json
import struct
from pathlib import Path

import pytest
from support.library import Tokenizer
from tokenizers.pre_tokenizers import ByteLevel

CASES = json.loads(Path(__file__).with_name("recorded_splits.json").read_text(encoding="utf-8"))


def string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def strings(key, items):
    return string(f"tokenizer.ggml.{key}") + struct.pack("<IIQ", 9, 8, len(items)) + b"".join(map(string, items))


def write_vocabulary(path, name, cases):
    """Its merges join anything within two neighbouring pieces, so the tokens are the pre-tokenizer's own pieces."""
    spell = ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    pairs = {spell(a + b)[0][0] for pieces in cases for a, b in itertools.pairwise(pieces)}
    tokens = sorted({pair[i:j] for pair in pairs for i, j in itertools.combinations(range(len(pair) + 1), 2)})
    merges = [f"{token[:cut]} {token[cut:]}" for token in tokens for cut in range(1, len(token))]
    keys = [
        string(f"tokenizer.ggml.{key}") + b"\x08\0\0\0" + string(text)
        for key, text in [("model", "gpt2"), ("pre", name)]
    ]
    keys += [
        string("tokenizer.ggml.add_bos_token") + b"\x07\0\0\0\0",
        strings("tokens", tokens),
        strings("merges", merges),
    ]
    path.write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, len(keys)) + b"".join(keys))
    return path


@pytest.mark.parametrize("name", sorted({name for name, _ in CASES}))
def test_a_name_cuts_where_its_makers_pattern_does(name, tmp_path):
    cases = [pieces for case_name, pieces in CASES if case_name == name]
    with Tokenizer(write_vocabulary(tmp_path / "a.gguf", name, cases)) as ours:
        for pieces in cases:
            assert [ours.decode([token]) for token in ours.encode("".join(pieces), 0)] == pieces
