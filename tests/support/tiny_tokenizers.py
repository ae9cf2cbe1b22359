"""Small tokenizers of the common kinds, as a Hugging Face folder holds them."""

import json

SIZE = 400
WORDS = """the of and to in is it that was for on are as with they be at one have this from by hot word but what some
we can out other were all there when up use your how said an each she which do their time if will way about many then
Hello world user assistant system water wheel mill river"""
CHAT_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{{ message.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
START, END_OF_TURN = "<|im_start|>", "<|im_end|>"


def bpe_model(first_tokens, space, **options):
    """Fills the vocabulary with the prefixes of WORDS. Every split of a piece into two others is a merge."""
    prefixes = [(space + word)[:end] for word in WORDS.split() for end in range(2, len(word) + 2)]
    tokens = list(dict.fromkeys(first_tokens + prefixes))[:SIZE]
    assert len(tokens) == SIZE
    splits = [[token[:cut], token[cut:]] for token in tokens[len(first_tokens) :] for cut in range(1, len(token))]
    merges = [pair for pair in splits if pair[0] in tokens and pair[1] in tokens]
    return {"type": "BPE", "vocab": {token: i for i, token in enumerate(tokens)}, "merges": merges, **options}


def byte_level():
    """As GPT-2 and SmolLM: it adds no token. Gives the tokenizer, its special tokens and their roles."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in [*visible, *range(256, 512 - len(visible))]]
    specials = ["<|endoftext|>", START, END_OF_TURN]
    step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    tokenizer = {"pre_tokenizer": step, "decoder": step, "model": bpe_model(specials + alphabet, "\u0120")}
    return tokenizer, specials, {"eos_token": END_OF_TURN}


def sentencepiece():
    """As Gemma: bytes stand in for unknown characters, and it adds BOS."""
    space = "\u2581"
    specials = ["<unk>", "<s>", END_OF_TURN, START]
    alphabet = [f"<0x{byte:02X}>" for byte in range(256)] + [space, *"abcdefghijklmnopqrstuvwxyzH.,"]
    text = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    tokenizer = {
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": space},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": text,
            "pair": [*text, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
        },
        "decoder": {
            "type": "Sequence",
            "decoders": [
                {"type": "Replace", "pattern": {"String": space}, "content": " "},
                {"type": "ByteFallback"},
                {"type": "Fuse"},
            ],
        },
        "model": bpe_model(specials + alphabet, space, unk_token="<unk>", fuse_unk=True, byte_fallback=True),
    }
    return tokenizer, specials, {"bos_token": "<s>", "eos_token": END_OF_TURN, "unk_token": "<unk>"}


def wordpiece():
    """As BERT: it lowers case, and frames a text or a pair with [CLS] and [SEP]."""
    specials = ["[PAD]", "[UNK]", "[SEP]", "[CLS]", "[MASK]"]
    alphabet = [*"abcdefghijklmnopqrstuvwxyz0123456789"]
    words = WORDS.lower().split()
    pieces = [piece for word in words for end in range(1, len(word)) for piece in (word[:end], "##" + word[end:])]
    known = [*specials, *".,:?'[]#", *alphabet, *("##" + letter for letter in alphabet), *words, *pieces]
    tokens = list(dict.fromkeys(known + [f"[unused{i}]" for i in range(SIZE)]))[:SIZE]
    normalizer = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
    model = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    tokenizer = {
        "normalizer": {"type": "BertNormalizer", **normalizer},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 3], "sep": ["[SEP]", 2]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {"type": "WordPiece", "vocab": {token: i for i, token in enumerate(tokens)}, **model},
    }
    return tokenizer, specials, {"tokenizer_class": "BertTokenizer", "pad_token": "[PAD]", "unk_token": "[UNK]"}


def write(folder, kind, chat_template=CHAT_TEMPLATE):
    """`kind` is one of the functions above. In each, token 2 ends a turn or a text."""
    tokenizer, specials, roles = kind()
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    added = [{"id": i, "content": token, **flags} for i, token in enumerate(specials)]
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", **roles}
    if chat_template:
        settings["chat_template"] = chat_template
    (folder / "tokenizer.json").write_text(json.dumps({"version": "1.0", "added_tokens": added, **tokenizer}))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
