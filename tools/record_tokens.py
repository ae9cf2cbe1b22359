#!/usr/bin/env python3
"""Record the tokens that real tokenizers give for some texts, with the few entries of each vocabulary that they touch.

It needs `protobuf` and the packages of tests/requirements-oracles.txt. Its argument is a folder with what they lack:

    gemma.model, gemma3.model, gemma4.model      Google's SentencePiece models, which its package `maxtext` holds
    phi-2/, phi-3/, qwen3/                       each with the model's tokenizer.json
    cl100k_base.tiktoken, o200k_base.tiktoken    OpenAI's
    qwen35.tiktoken                              the 248,044 ranks of Qwen 3.5 and later
    ggml-vocab-NAME.gguf                         llama.cpp's, for gemma-4, phi-3, refact and starcoder
"""

import importlib
import json
import struct
import sys
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import record_splits

TEXTS = [
    *record_splits.TEXTS,
    " cafe\u0301 mill\n\n\n       race \U00010348",
    "<start_of_turn>a <|user|>\n b <|placeholder1|> c<|end|>\n<think>",
    "<b>mill</b> việc jeho",  # HTML tags, and words that no merge of Llama 3 makes
]
NORMAL, CONTROL, ADDED = 1, 3, 4
MARK = "\u2581"

Keys = dict[str, Any]  # tokenizer.ggml.*
Encode = Callable[[str], list[int]]
module = importlib.import_module


def from_gguf(path: Path) -> Keys:
    """The `gguf` package is slow over these lists."""
    with path.open("rb") as file:

        def read(kind: int) -> Any:
            if kind == 8:
                return file.read(read(10)).decode()
            if kind == 9:
                item = read(4)
                return [read(item) for _ in range(read(10))]
            code = "<" + "BbHhIif?..Qqd"[kind]
            return struct.unpack(code, file.read(struct.calcsize(code)))[0]

        file.seek(16)
        found = {read(8).removeprefix("tokenizer.ggml."): read(read(4)) for _ in range(read(10))}
    order = "scores" if found["model"] == "llama" else "merges"
    return {key: found[key] for key in ("model", "tokens", "token_type", order)}


def from_sentencepiece(path: Path) -> tuple[Keys, Encode]:
    """llama.cpp's converter spells an added token with spaces, and gives it a score that no merge has."""
    pieces = module("sentencepiece.sentencepiece_model_pb2").ModelProto.FromString(path.read_bytes()).pieces
    keys = {
        "model": "llama",
        "tokens": [p.piece.replace(MARK, " ") if p.type == ADDED else p.piece for p in pieces],
        "token_type": [p.type for p in pieces],
        "scores": [-1000.0 if p.type == ADDED else p.score for p in pieces],
    }
    return keys, module("sentencepiece").SentencePieceProcessor(str(path)).encode


def encoder(document: Keys) -> Encode:
    theirs = module("tokenizers").Tokenizer.from_str(json.dumps(document))
    return lambda text: theirs.encode(text, add_special_tokens=False).ids


def read_json(folder: Path) -> Any:
    return json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))


def from_json(folder: Path) -> tuple[Keys, Encode]:
    document = read_json(folder)
    entries = {index: (token, NORMAL) for token, index in document["model"]["vocab"].items()}
    entries |= {t["id"]: (t["content"], CONTROL if t["special"] else ADDED) for t in document["added_tokens"]}
    tokens, types = zip(*(entries[index] for index in range(len(entries))), strict=True)
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in document["model"]["merges"]]
    return {"model": "gpt2", "tokens": tokens, "token_type": types, "merges": merges}, encoder(document)


def from_ranks(ranks: dict[bytes, int], pattern: str) -> tuple[Keys, Encode]:
    """There are no merges to record, since the order of the tokens gives them."""
    tokens = list(module("support.real_tokenizers").spelled(ranks))
    theirs = module("tiktoken").Encoding("real", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    return {"model": "gpt2", "tokens": tokens, "token_type": [NORMAL] * len(tokens)}, theirs.encode_ordinary


def from_starcoder(path: Path) -> tuple[Keys, Encode]:
    """A real vocabulary from GGUF, which `tokenizers` runs behind StarCoder's stages."""
    keys = from_gguf(path)
    spell = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    entries = enumerate(zip(keys["tokens"], keys["token_type"], strict=True))
    document = {
        "added_tokens": [{"id": i, "content": token, **flags} for i, (token, t) in entries if t in (CONTROL, ADDED)],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": True}, spell]},
        "model": {"type": "BPE", "vocab": {t: i for i, t in enumerate(keys["tokens"])}, "merges": keys["merges"]},
    }
    return keys, encoder(document)


def tokenizers_in(folder: Path) -> Iterator[tuple[list[str], Keys, Encode]]:
    """Each with the names that it stands for, which for a byte-level one are those of tokenizer.ggml.pre."""
    real = module("support.real_tokenizers")
    yield ["gemma"], *from_sentencepiece(folder / "gemma.model")
    yield ["gemma3"], *from_sentencepiece(folder / "gemma3.model")
    yield ["gemma4"], from_gguf(folder / "ggml-vocab-gemma-4.gguf"), from_sentencepiece(folder / "gemma4.model")[1]
    yield ["phi-3"], from_gguf(folder / "ggml-vocab-phi-3.gguf"), encoder(read_json(folder / "phi-3"))
    yield ["phi-2"], *from_json(folder / "phi-2")
    yield ["qwen2", "deepseek-r1-qwen", "f2llmv2"], *from_json(folder / "qwen3")
    for names in (["llama-bpe", "llama3", "llama-v3", "smaug-bpe"], ["llama4"], ["tekken", "pixtral"]):
        yield names, *from_ranks(real.RANKS[names[0]](), real.PATTERNS[names[0]]())
    for name, file in (("dbrx", "cl100k_base"), ("gpt-4o", "o200k_base")):
        yield [name], *from_ranks(real.read_ranks(folder / f"{file}.tiktoken"), real.PATTERNS[name]())

    keys, encode = from_ranks(real.read_ranks(folder / "qwen35.tiktoken"), real.PATTERNS["qwen35"]())
    yield ["qwen35"], keys, lambda text: encode(unicodedata.normalize("NFC", text))
    for name in ("starcoder", "refact"):
        yield [name], *from_starcoder(folder / f"ggml-vocab-{name}.gguf")


def cut_down(keys: Keys, encode: Encode) -> Keys:
    """Keeps every token that the texts spell, across their words too, so that a wrong cut or merge still shows."""
    wanted = [[keys["tokens"][index] for index in encode(text)] for text in TEXTS]
    spellings = [*TEXTS, *("".join(tokens) for tokens in wanted)]
    if keys["model"] == "gpt2":
        spellings += module("support.real_tokenizers").spelled({text.encode(): 0 for text in TEXTS})
    else:
        spellings += [MARK + text.replace(" ", MARK) for text in TEXTS]
    whole = "\0".join(spellings)
    # SentencePiece's first three are the unknown token, BOS and EOS, where a file does not say.
    kept = [i for i, token in enumerate(keys["tokens"]) if token in whole or i < 3]
    tokens = [keys["tokens"][i] for i in kept]
    types = {keys["tokens"][i]: keys["token_type"][i] for i in kept if keys["token_type"][i] != NORMAL}
    record = {"model": keys["model"], "tokens": tokens, "types": types, "wanted": wanted}
    if "scores" in keys:
        record["scores"] = [int(keys["scores"][i]) for i in kept]
    if "merges" in keys:
        made = set(tokens)
        record["merges"] = [merge for merge in keys["merges"] if merge.replace(" ", "") in made]
    return record


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.path.insert(0, str(record_splits.TESTS))
    rows = [{"names": names} | cut_down(keys, encode) for names, keys, encode in tokenizers_in(Path(sys.argv[1]))]
    lines = ",\n".join(json.dumps(row, ensure_ascii=False, separators=(",", ":")) for row in [TEXTS, *rows])
    (record_splits.TESTS / "text" / "recorded_tokens.json").write_text(f"[\n{lines}\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main()
