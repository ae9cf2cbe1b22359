"""Each part that a tokenizer.json can name works as in `tokenizers`, or is refused by name."""

import json
import unicodedata

import pytest
import tokenizers
from support import texts
from support.library import HeadraceError, Tokenizer
from support.texts import MARK, assert_same
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors

TEXT = texts.mixed_text(6_000) + " aab ab b 1234 --a--b- \n"
SHORT_TEXTS = ["", " ", "a", " a ", "  a  b  ", "-", "--a--", "a\n", f"{MARK}a"]


def revealing():
    """A tokenizer whose tokens show the bytes and the cuts: it pairs up whatever bytes are left side by side."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    spell = normalizers.ByteLevel().normalize_str
    spelled = spell(TEXT + "".join(SHORT_TEXTS)) + spell(TEXT.replace(" ", MARK))
    merges = sorted(set(zip(spelled, spelled[1:], strict=False)))
    vocabulary = {token: i for i, token in enumerate(alphabet + [left + right for left, right in merges])}
    oracle = tokenizers.Tokenizer(models.BPE(vocabulary, merges))
    oracle.decoder = decoders.ByteLevel()
    cut_with(oracle)
    return oracle


def cut_with(oracle, *cutters):
    oracle.pre_tokenizer = pre_tokenizers.Sequence([*cutters, pre_tokenizers.ByteLevel(False, use_regex=False)])
    return oracle


def check(oracle, folder, samples=(TEXT, *SHORT_TEXTS), decode=False):
    oracle.save(str(folder / "tokenizer.json"))
    with Tokenizer(folder) as ours:
        for text in samples:
            wanted = oracle.encode(text).ids
            assert_same(ours.encode(text), wanted)
            if decode:
                assert_same(ours.decode(wanted), oracle.decode(wanted, skip_special_tokens=False))


def write_json(folder, document):
    (folder / "tokenizer.json").write_text(json.dumps(document))
    return folder


@pytest.mark.parametrize("behavior", ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"])
def test_split_behaviours(behavior, tmp_path):
    oracle = revealing()
    for pattern in ["-", " ", Regex(r"\p{L}+"), Regex("a*"), Regex(r"(?=\d)")]:
        for invert in [False, True]:
            check(cut_with(oracle, pre_tokenizers.Split(pattern, behavior, invert)), tmp_path)


@pytest.mark.parametrize(
    "cutter",
    [
        pre_tokenizers.Digits(True),
        pre_tokenizers.Digits(False),
        pre_tokenizers.Punctuation(),
        pre_tokenizers.Punctuation("contiguous"),
        pre_tokenizers.Whitespace(),
        pre_tokenizers.WhitespaceSplit(),
        pre_tokenizers.CharDelimiterSplit("a"),
        pre_tokenizers.ByteLevel(add_prefix_space=True),
        *(
            pre_tokenizers.Metaspace(MARK, scheme, split)
            for scheme in ["always", "first", "never"]
            for split in (True, False)
        ),
        pre_tokenizers.Sequence([pre_tokenizers.Digits(), pre_tokenizers.Metaspace(prepend_scheme="first")]),
    ],
    ids=str,
)
def test_pre_tokenizers(cutter, tmp_path):
    check(cut_with(revealing(), cutter), tmp_path)


@pytest.mark.parametrize(
    "normalizer",
    [
        normalizers.NFC(),
        normalizers.NFD(),
        normalizers.NFKC(),
        normalizers.NFKD(),
        normalizers.Lowercase(),
        normalizers.Strip(),
        normalizers.Strip(left=False),
        normalizers.Prepend("ab"),
        normalizers.Replace(Regex(" {2,}"), " "),
        normalizers.Replace("a", ""),
        normalizers.Sequence([normalizers.NFD(), normalizers.StripAccents(), normalizers.ByteLevel()]),
    ],
    ids=str,
)
def test_normalizers(normalizer, tmp_path):
    oracle = revealing()
    oracle.normalizer = normalizer
    # `tokenizers` normalises by the tables of Unicode 9, which lack the Kawi script.
    older = "".join(c for c in TEXT if not unicodedata.name(c, "KAWI").startswith("KAWI"))
    check(oracle, tmp_path, [older, "\uac00\u11a7 \u1100\u1161\u11a8 \u212b", *SHORT_TEXTS])


def test_patterns_mean_what_they_mean_to_oniguruma(tmp_path):
    patterns = r"""
        \s+ \S+ [^\s] [\S] \d+ \D \h+ \H \w+ [\w]+ \W \b \B \v . (?m:a.) ^. .$ \A. .\z .\Z \p{Han}+ \P{Han} \p{^L}
        \p{N}{1,3}+ (?:a|b){1,2}+ \p{L}++ \p{L}?+a a{2}?b a{1,2}? a{,2} a{x \{ [a[b-d]] []a] [a-] [a^] \u00e9 \x41
        \x{1F642} (?i)'S|T (?i:'s|'t) (?<=a)b (?<!a)b (?>a+)b (a)(b) [\-\.]
    """
    oracle = revealing()
    for pattern in patterns.split():
        cut_with(oracle, pre_tokenizers.Split(Regex(pattern), "removed"))
        try:
            check(oracle, tmp_path, ["x" + TEXT[:2_000] + " ".join(texts.PHRASES + texts.RARITIES) + "aab ab]{x \n"])
        except AssertionError as difference:
            pytest.fail(f"{pattern}: {difference}")


def test_a_pattern_that_outgrows_the_jit_stack_is_interpreted(tmp_path):
    check(
        cut_with(revealing(), pre_tokenizers.Split(Regex("(?:a|b b)+c?"), "isolated")), tmp_path, ["a" * 50_001 + "ca"]
    )


def test_a_runaway_pattern_is_an_error(tmp_path):
    cut_with(revealing(), pre_tokenizers.Split(Regex("(?:a|aa)+$"), "isolated")).save(str(tmp_path / "tokenizer.json"))
    with Tokenizer(tmp_path) as ours, pytest.raises(HeadraceError, match="cannot be matched") as caught:
        ours.encode("a" * 100 + "b")
    assert caught.value.status == "limit"


def test_rules_that_blow_up_a_text_are_an_error(tmp_path):
    oracle = revealing()
    oracle.normalizer = normalizers.Sequence([normalizers.Replace("a", "a" * 100)] * 10)
    oracle.save(str(tmp_path / "tokenizer.json"))
    with Tokenizer(tmp_path) as ours, pytest.raises(HeadraceError, match="blow the text up"):
        ours.encode("a")


@pytest.mark.oracle
def test_every_character_has_the_category_that_tokenizers_gives_it(tmp_path):
    text = "".join(chr(code) for code in range(0x32400) if not 0xD800 <= code < 0xE000)
    oracle = revealing()
    # Each category becomes a private-use character, which is in none of them.
    categories = ["Lu", "Ll", "Lt", "Lm", "Lo", "Mn", "Mc", "Me", "Nd", "Nl", "No", "P", "S", "Z"]
    oracle.normalizer = normalizers.Sequence(
        [normalizers.Replace(Regex(rf"\p{{{name}}}"), chr(0xE000 + i)) for i, name in enumerate(categories)]
    )
    oracle.save(str(tmp_path / "tokenizer.json"))
    with Tokenizer(tmp_path) as ours:
        assert_same(ours.decode(ours.encode(text)), oracle.normalizer.normalize_str(text))


@pytest.mark.parametrize("style", ["gpt2", "llama2", "mistral"])
@pytest.mark.parametrize("option", ["lstrip", "rstrip", "single_word", "normalized"])
def test_added_token_options(style, option, tmp_path):
    oracle = texts.trained(style)
    options = {"normalized": False, option: True}
    oracle.add_special_tokens([AddedToken("<x>", **options)])
    oracle.add_tokens([AddedToken(token, **options) for token in ["<x>y", "zq", "q<", "語語語語語語語語語語語語語"]])
    check(oracle, tmp_path, [texts.mixed_text(10_000, extras=("<x>", "<x>y", "zq", "zq<x>", "語" * 14)) + "."])


@pytest.mark.parametrize("options", [{}, {"unk_token": "?"}, {"unk_token": "?", "fuse_unk": True}], ids=str)
def test_characters_with_no_token(options, tmp_path):
    oracle = tokenizers.Tokenizer(models.BPE({"?": 0, "a": 1, "b": 2, "ab": 7}, [("a", "b")], **options))
    check(oracle, tmp_path, ["ab", "axb", "xyab語語", "x"], decode=True)


@pytest.mark.parametrize("decoder", [None, decoders.Metaspace(), decoders.Metaspace(prepend_scheme="never")], ids=str)
def test_decoders(decoder, tmp_path):
    oracle = texts.trained("mistral")
    oracle.decoder, oracle.post_processor = decoder, None
    check(oracle, tmp_path, decode=True)


def test_the_last_of_a_repeated_merge_counts(tmp_path):
    model = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2, "ba": 3}, "merges": ["a b", "b a", "a b"]}
    with Tokenizer(write_json(tmp_path, {"model": model})) as ours:
        assert ours.encode("aba") == tokenizers.Tokenizer.from_str(json.dumps({"model": model})).encode("aba").ids


def test_post_processors(tmp_path):
    oracle = texts.trained("tekken")
    start, end, other = ((token, oracle.token_to_id(token)) for token in ["<s>", "</s>", "[INST]"])
    template = processors.TemplateProcessing("<s> [INST] $A </s>", special_tokens=[start, end, other])
    for processor in [
        processors.Sequence([processors.ByteLevel(), template]),
        processors.RobertaProcessing(end, start),
        processors.BertProcessing(start, start),
    ]:
        oracle.post_processor = processor
        check(oracle, tmp_path)


def test_the_older_file_layout(tmp_path):
    document = json.loads(texts.trained_json("mistral"))
    document["model"]["merges"] = [" ".join(merge) for merge in document["model"]["merges"]]
    del document["model"]["type"]
    document["pre_tokenizer"] = {"type": "Metaspace", "replacement": MARK, "add_prefix_space": True}
    with Tokenizer(write_json(tmp_path, document)) as ours:
        assert_same(ours.encode(TEXT), tokenizers.Tokenizer.from_str(json.dumps(document)).encode(TEXT).ids)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-16", "\r\n")])
def test_a_file_saved_by_another_editor(encoding, newline, tmp_path):
    oracle = texts.trained("llama3")
    (tmp_path / "tokenizer.json").write_text(oracle.to_str(pretty=True), encoding=encoding, newline=newline)
    with Tokenizer(tmp_path / "tokenizer.json") as ours:
        assert_same(ours.encode(TEXT), oracle.encode(TEXT).ids)


def split(regex, behavior="Isolated"):
    return {"pre_tokenizer": {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior}}


@pytest.mark.parametrize(
    ("fields", "model", "status", "words"),
    [
        ({"normalizer": {"type": "Precompiled"}}, {}, "unsupported", 'normalizer: the type "Precompiled"'),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, {}, "unsupported", 'pre_tokenizer: the type "UnicodeScripts"'),
        ({"post_processor": {"type": "Novel"}}, {}, "unsupported", 'post_processor: the type "Novel"'),
        ({"decoder": {"type": "CTC"}}, {}, "unsupported", 'decoder: the type "CTC"'),
        ({"decoder": {"type": "Strip", "content": " ", "start": 1}}, {}, "unsupported", "Strip"),
        ({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}] * 33}}, {}, "limit", "32 steps"),
        ({"normalizer": {"type": "Prepend"}}, {}, "format", '"prepend"'),
        (split("a", "Sideways"), {}, "unsupported", "Sideways"),
        (split("[a&&b]"), {}, "unsupported", 'at "&&b]"'),
        (split(r"a\Kb"), {}, "unsupported", r'at "\Kb"'),
        (split(r"\p{Nonsense}"), {}, "unsupported", "Nonsense"),
        (split("(" * 1000), {}, "unsupported", "unsupported syntax"),
        (split("(a"), {}, "unsupported", "cannot be compiled"),
        ({"model": None}, {}, "format", '"model" is missing'),
        ({}, {"type": "WordPiece"}, "format", "model.unk_token"),
        ({}, {"type": "WordPiece", "max_input_chars_per_word": 1 << 40}, "limit", "max_input_chars_per_word"),
        ({}, {"type": "WordPiece", "unk_token": "a", "continuing_subword_prefix": "#" * 16}, "format", "15 bytes"),
        ({}, {"type": "Unigram"}, "unsupported", "Unigram"),
        ({}, {"end_of_word_suffix": "</w>"}, "unsupported", "end_of_word_suffix"),
        ({}, {"dropout": 0.1}, "unsupported", "dropout"),
        ({}, {"vocab": {}}, "format", "empty"),
        ({}, {"vocab": {"a": 1 << 40}}, "format", 'the id of "a"'),
        ({}, {"vocab": {"a": 0, "b": 0}}, "format", 'both "a" and "b"'),
        ({}, {"merges": ["a c"]}, "format", "model.merges[0]"),
        ({}, {"merges": [7]}, "format", "model.merges[0]"),
        ({"added_tokens": [{"id": 1, "content": "<x>"}]}, {}, "format", 'both "b" and "<x>"'),
        ({"added_tokens": [{"id": 2, "content": "x" * 2000}]}, {}, "limit", "2000 bytes"),
    ],
)
def test_what_is_unknown_or_damaged_is_named(fields, model, status, words, tmp_path):
    document = {"model": {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []} | model} | fields
    with pytest.raises(HeadraceError) as caught:
        Tokenizer(write_json(tmp_path, document))
    assert caught.value.status == status
    assert words in str(caught.value) and "tokenizer.json" in str(caught.value)
