"""Tokenizers survive the way into GGUF, for us and for llama.cpp, and GGUF's keys are read as they are meant."""

import json

import gguf
import pytest
import tokenizers
from support import texts, tiny_models
from support.library import ADD_SPECIAL, HeadraceError, Tokenizer, quantize
from support.llama_cpp import ask_llama_server
from support.texts import MARK, assert_same
from tokenizers import AddedToken, Regex, normalizers, pre_tokenizers, processors

PRESETS = {"gpt2": "gpt-2", "smollm": "smollm", "llama3": "llama-bpe", "tekken": "tekken", "qwen2": "qwen2"}
PRESETS |= {"qwen35": "qwen35", "harmony": "gpt-4o", "gemma4": "gemma4"}


def export(oracle, folder, spare_rows=5, ends=None):
    """Gives a tiny model this tokenizer, and converts it."""
    rows = oracle.get_vocab_size() + spare_rows
    model = tiny_models.write(folder / "model", "llama", vocab_size=rows, bos_token_id=None, eos_token_id=ends)
    for name in ["tokenizer_config.json", "generation_config.json"]:
        (model / name).unlink(missing_ok=True)
    oracle.save(str(model / "tokenizer.json"))
    return quantize(model, folder / "model.gguf", "f16")


def read_keys(path):
    return {name.removeprefix("tokenizer.ggml."): f.contents() for name, f in gguf.GGUFReader(path).fields.items()}


@pytest.mark.parametrize("style", texts.STYLES)
def test_exported_tokenizer_equals_its_source(style, tmp_path):
    oracle = texts.trained(style)
    path = export(oracle, tmp_path)
    assert PRESETS.get(style, "default").encode() in path.read_bytes()
    with Tokenizer(path) as ours:
        for text in [texts.mixed_text(30_000, extras=texts.added_spellings(oracle)), " a", "a", ""]:
            wanted = oracle.encode(text).ids
            assert_same(ours.encode(text), wanted)
            wanted = oracle.encode(text, add_special_tokens=False).ids
            spare = [oracle.get_vocab_size()]
            assert_same(ours.decode(wanted + spare), oracle.decode(wanted, skip_special_tokens=False))


@pytest.mark.oracle
@pytest.mark.parametrize("style", texts.STYLES)
def test_llama_cpp_tokenizes_an_export_as_its_source_does(style, tmp_path, llama_cpp):
    oracle = texts.trained(style)
    # Left out, since llama.cpp gets them wrong whatever the file says: NFC, the case of letters outside ASCII in
    # patterns that look at case, a space mark at the start alone, a byte token's spelling, and characters newer than
    # its tables.
    extras = () if style == "mistral" else texts.added_spellings(oracle)
    text = normalizers.NFC().normalize_str(texts.mixed_text(4_000, extras=extras)).replace("<0x41>", "")
    text = "x" + "".join(c for c in text if c.isprintable() or c.isspace()) + "."
    if style in ("tekken", "harmony"):
        text = "".join(c if c.isascii() else c.lower() for c in text if c.isascii() or c.lower().islower())
    body = {"content": text, "add_special": True, "parse_special": True}
    reply = ask_llama_server(llama_cpp("llama-server"), export(oracle, tmp_path), "/tokenize", body)
    assert_same(reply["tokens"], oracle.encode(text).ids)


@pytest.mark.parametrize("character", ["a", "7", " "])
@pytest.mark.slow
def test_scores_take_a_megabyte_of_one_character(character, tmp_path):
    """A GGUF file's SentencePiece has no merges and no words. In quadratic time this would never end."""
    text = "x" + character * (1 << 20)
    with Tokenizer(export(texts.trained("llama2"), tmp_path)) as ours:
        assert_same(ours.decode(ours.encode(text, 0)), text)


def test_every_end_token_is_kept_and_rows_are_padded(tmp_path):
    oracle = texts.trained("llama3")
    keys = read_keys(export(oracle, tmp_path, ends=[40, 30, 20, 10]))
    assert [keys[f"{name}_token_id"] for name in ["eos", "eot", "eom"]] == [40, 10, 20]
    assert keys["eos_token_ids"] == [40, 10, 20, 30, oracle.token_to_id("<|eot_id|>")]
    assert len(set(keys["tokens"])) == len(keys["token_type"]) == oracle.get_vocab_size() + 5
    assert keys["token_type"][-8:] == [3, 3, 4] + [5] * 5


def test_only_added_tokens_may_lie_past_the_rows(tmp_path):
    oracle = texts.trained("gpt2")
    with Tokenizer(export(oracle, tmp_path, spare_rows=-1)) as ours:
        assert len(ours.encode("<think>")) > 1
    with pytest.raises(HeadraceError, match="do not belong together"):
        export(oracle, tmp_path, spare_rows=-3)


def test_scores_follow_merges_that_list_every_way_to_a_token(tmp_path):
    """transformers writes SentencePiece models so."""
    document = json.loads(texts.trained_json("llama2"))
    vocabulary = document["model"]["vocab"]
    document["model"]["merges"] = [
        [token[:cut], token[cut:]]
        for token in vocabulary
        for cut in range(1, len(token))
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]
    oracle = tokenizers.Tokenizer.from_str(json.dumps(document))
    with Tokenizer(export(oracle, tmp_path)) as ours:
        assert_same(ours.encode(texts.mixed_text(30_000)), oracle.encode(texts.mixed_text(30_000)).ids)


def changed(style, **parts):
    oracle = texts.trained(style)
    for name, part in parts.items():
        setattr(oracle, name, part)
    return oracle


def with_token(style, token):
    oracle = texts.trained(style)
    oracle.add_special_tokens([token])
    return oracle


def with_model(style, edit):
    document = json.loads(texts.trained_json(style))
    document["model"] |= edit(document["model"])
    return tokenizers.Tokenizer.from_str(json.dumps(document))


TWO_TOKENS = processors.TemplateProcessing("a a $A", special_tokens=[("a", 1)])
INEXPRESSIBLE = {
    "more than NFC": lambda: changed("gpt2", normalizer=normalizers.Lowercase()),
    "tokenizer.ggml.pre": lambda: changed("gpt2", pre_tokenizer=pre_tokenizers.ByteLevel(add_prefix_space=True)),
    "neither byte-level": lambda: changed("llama2", pre_tokenizer=pre_tokenizers.Split(Regex("a+"), "isolated")),
    "cuts": lambda: changed("mistral", pre_tokenizer=pre_tokenizers.Metaspace(split=True)),
    "more than BOS": lambda: changed("gpt2", post_processor=TWO_TOKENS),
    "single_word": lambda: with_token("gpt2", AddedToken("<x>", single_word=True)),
    "normalized": lambda: with_token("llama2", AddedToken("<x>", normalized=True)),
    "ignore_merges": lambda: with_model("tekken", lambda _: {"ignore_merges": False}),
    "byte_fallback": lambda: with_model("llama2", lambda _: {"byte_fallback": False}),
    "no merge makes": lambda: with_model("llama2", lambda model: {"merges": model["merges"][:-1]}),
}


@pytest.mark.parametrize("words", INEXPRESSIBLE)
def test_what_gguf_cannot_express_is_refused(words, tmp_path):
    with pytest.raises(HeadraceError, match=words) as caught:
        export(INEXPRESSIBLE[words](), tmp_path)
    assert caught.value.status == "unsupported"


def without_key(path, key):
    """The file as llama.cpp's converter would have written it, which has no such key of ours."""
    data = path.read_bytes()
    assert data.count(key) == 1
    path.write_bytes(data.replace(key, key.upper()))
    return path


# A style, the tokens that swallow nothing, those that swallow white space, and whether they do before them too.
PHI = {
    "3": ("llama2", ["<|endoftext|>"], ["</s>", "<|assistant|>", "<|placeholder1|>", "<|end|>"], False),
    "4": ("qwen2", [], ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|im_sep|>", "<|dummy_3|>"], True),
    "4 mini": ("gpt2", ["<|endoftext|>", "<|endofprompt|>"], ["<|assistant|>", "<|end|>", "<|tag|>"], False),
}


@pytest.mark.parametrize("name", PHI)
def test_the_tokens_of_phi_swallow_white_space_from_any_gguf(name, tmp_path):
    style, plain, swallowing, before = PHI[name]
    oracle = texts.trained(style)
    oracle.add_special_tokens(plain + [AddedToken(token, lstrip=before, rstrip=True) for token in swallowing])
    text = "".join(f"a \n{token}\n b" for token in plain + swallowing)
    path = export(oracle, tmp_path)
    with Tokenizer(path) as written, Tokenizer(without_key(path, b"token_strip")) as converted:
        assert written.encode(text) == converted.encode(text) == oracle.encode(text).ids


@pytest.mark.parametrize("token", [AddedToken("<|tag|>"), AddedToken("<x>", lstrip=True)])
def test_an_export_swallows_what_its_source_does_and_no_more(token, tmp_path):
    oracle = with_token("gpt2", token)
    oracle.add_special_tokens(["<|end|>"])
    text = f"a {token.content} b <|end|> c"
    with Tokenizer(export(oracle, tmp_path)) as ours:
        assert ours.encode(text) == oracle.encode(text).ids


def write_vocabulary(path, **changes):
    tokens = ["<unk>", "<s>", "</s>", MARK, "a", "b", "ab", "ba", "éa", "<", "s", ">", "<s", "<0x21>"]
    keys = {"model": "llama", "tokens": tokens, "scores": [0.0] * 6 + [-2.0, -1.0] + [-3.0] * 6}
    keys |= {"token_type": [2, 3, 3] + [1] * 10 + [6]} | changes
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in keys.items():
        if value is not None:
            writer.add_key_value(f"tokenizer.ggml.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def test_scores_join_text_but_never_into_a_control_token(tmp_path):
    with Tokenizer(write_vocabulary(tmp_path / "a.gguf")) as ours:
        assert ours.encode("aba") == [1, 3, 4, 7]
        assert ours.encode("éa!éé", 0) == [3, 8, 13, 0]
        assert ours.encode("<s>", ADD_SPECIAL) == [1, 3, 12, 11]
        assert ours.encode("<s>a") == [1, 3, 4]


@pytest.mark.parametrize(("changes", "wanted"), [({}, [4]), ({"add_space_prefix": True}, [3, 4])])
def test_gemma_has_no_space_before_a_text_unless_its_file_says_so(changes, wanted, tmp_path):
    tokens = ["<unk>", "<bos>", "<start_of_turn>", MARK, "a"]
    with Tokenizer(write_vocabulary(tmp_path / "a.gguf", tokens=tokens, **changes)) as ours:
        assert ours.encode("a", 0) == wanted


def test_gemma4_gets_bos_whatever_its_file_says(tmp_path):
    keys = {"model": "gemma4", "merges": ["a b"], "bos_token_id": 1, "add_bos_token": False}
    with Tokenizer(write_vocabulary(tmp_path / "a.gguf", **keys)) as ours:
        assert ours.encode("ab") == [1, 6]


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({"model": "gpt2", "pre": "novel", "merges": ["a b"]}, "unsupported", '"novel"'),
        ({"model": "gpt2", "merges": ["a b"]}, "format", "tokenizer.ggml.pre is missing"),
        ({"model": "gpt2", "pre": "gpt-2"}, "format", "tokenizer.ggml.merges"),
        ({"model": "gpt2", "pre": "gpt-2", "merges": ["ab"]}, "format", '"ab" is not two tokens'),
        ({"model": "t5"}, "unsupported", '"t5"'),
        ({"model": None}, "format", "no tokenizer"),
        ({"tokens": [1, 2]}, "format", "tokenizer.ggml.tokens"),
        ({"scores": [0.0]}, "format", "tokenizer.ggml.scores"),
        ({"scores": [float("nan")] * 14}, "format", "tokenizer.ggml.scores"),
        ({"token_type": [9] * 14}, "format", "tokenizer.ggml.token_type"),
        ({"token_strip": [4] * 14}, "format", "tokenizer.ggml.token_strip"),
        ({"token_strip": [0]}, "format", "tokenizer.ggml.token_strip"),
        ({"bos_token_id": 14}, "format", "add_bos_token"),
        ({"metaspace.prepend_scheme": "often"}, "unsupported", '"often"'),
    ],
)
def test_unknown_or_damaged_keys_are_named(changes, status, words, tmp_path):
    with pytest.raises(HeadraceError) as caught:
        Tokenizer(write_vocabulary(tmp_path / "a.gguf", **changes))
    assert caught.value.status == status
    assert words in str(caught.value) and "a.gguf" in str(caught.value)
