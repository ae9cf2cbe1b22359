"""The part of a real vocabulary that some texts touch gives the real tokens. tools/record_tokens.py recorded both."""

import json
from pathlib import Path

import gguf
import pytest
from support.library import PARSE_SPECIAL, Tokenizer
from support.real_tokenizers import every_cut

TEXTS, *RECORDS = json.loads(Path(__file__).with_name("recorded_tokens.json").read_text(encoding="utf-8"))
BY_NAME = {name: record for record in RECORDS for name in record["names"]}
# These are not held to the last text. Gemma 4's HTML tags are added tokens in its SentencePiece model, which was
# recorded, but not in llama.cpp's GGUF. Nothing at hand says whether Smaug looks up whole words, as Llama 3 does.
UNSETTLED = {"gemma4", "smaug-bpe"}


def write_vocabulary(path, name, record):
    tokens = record["tokens"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model(record["model"])
    writer.add_tokenizer_pre(name if record["model"] == "gpt2" else "default")
    writer.add_add_bos_token(False)
    writer.add_token_list(tokens)
    writer.add_token_types([record["types"].get(token, 1) for token in tokens])
    if "scores" in record:
        writer.add_token_scores([float(score) for score in record["scores"]])
    elif "merges" in record:
        writer.add_token_merges(record["merges"])
    else:
        writer.add_token_merges([" ".join(cut) for cut in every_cut({token: i for i, token in enumerate(tokens)})])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("name", BY_NAME)
def test_a_real_vocabulary_gives_the_tokens_of_its_real_tokenizer(name, tmp_path):
    record = BY_NAME[name]
    cases = list(zip(TEXTS, record["wanted"], strict=True))
    with Tokenizer(write_vocabulary(tmp_path / "a.gguf", name, record)) as ours:
        for text, wanted in cases[:-1] if name in UNSETTLED else cases:
            assert [record["tokens"][token] for token in ours.encode(text, PARSE_SPECIAL)] == wanted
