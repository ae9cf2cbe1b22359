"""The makers' own vocabularies give the makers' own tokens, from tokenizer.json and from the GGUF that we write."""

import json
import struct
import unicodedata

import pytest
from support import real_tokenizers, texts, tiny_models
from support.library import Tokenizer, quantize
from support.texts import assert_same

pytestmark = pytest.mark.oracle


def check(folder, ranks, pattern, written_as, ignore_merges=True, nfc=False):
    import tiktoken

    narrow = {"hidden_size": 8, "num_attention_heads": 2, "vocab_size": len(ranks), "eos_token_id": None}
    model = tiny_models.write(folder / "model", "llama", **narrow)
    (model / "tokenizer_config.json").unlink()
    document = real_tokenizers.as_tokenizer_json(ranks, pattern, ignore_merges, nfc)
    (model / "tokenizer.json").write_text(json.dumps(document))
    path = quantize(model, folder / "model.gguf", "f16")
    assert b"tokenizer.ggml.pre" + struct.pack("<IQ", 8, len(written_as)) + written_as.encode() in path.read_bytes()

    text = texts.mixed_text(100_000)
    theirs = tiktoken.Encoding("real", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    wanted = theirs.encode_ordinary(unicodedata.normalize("NFC", text) if nfc else text)
    for source in (model, path):
        with Tokenizer(source) as ours:
            assert_same(ours.encode(text, 0), wanted)


@pytest.mark.parametrize("name", real_tokenizers.RANKS)
def test_a_makers_vocabulary_gives_the_tokens_of_tiktoken(name, tmp_path):
    ranks, pattern = real_tokenizers.RANKS[name](), real_tokenizers.PATTERNS[name]()
    is_qwen = name == "qwen2"
    check(tmp_path, ranks, pattern, name.replace("llama4", "gpt-4o"), ignore_merges=not is_qwen, nfc=is_qwen)


def test_mistrals_scores_give_the_tokens_of_sentencepiece(tmp_path):
    import gguf
    import sentencepiece

    path = real_tokenizers.packaged("mistral_common", "data/mistral_instruct_tokenizer_240323.model.v3")
    theirs = sentencepiece.SentencePieceProcessor(str(path))
    ids = range(theirs.vocab_size())
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list([theirs.id_to_piece(i) for i in ids])
    writer.add_token_scores([theirs.get_score(i) for i in ids])
    writer.add_token_types(
        [2 if theirs.is_unknown(i) else 1 + 2 * theirs.is_control(i) + 5 * theirs.is_byte(i) for i in ids]
    )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    with Tokenizer(tmp_path / "a.gguf") as ours:
        assert_same(ours.encode(texts.mixed_text(100_000), 0), theirs.encode(texts.mixed_text(100_000)))
