"""Seeded text of the kinds that trouble tokenizers, and tokenizers trained on it in the style of each family."""

import functools
import json
import random

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

MARK = "\u2581"
PHRASES = [
    "The miller's wheel won't turn; they'LL say I'VE left the sluice shut, and I'd agree.",
    "Où est passée l'écluse ? Größe, İstanbul, ǅungla, ſtraße, naïve, Việt Nam, e\u0301a\u0323\u0308",
    "Вода течёт по каналу к мельнице. Το ΝΕΡΟΣ κυλά προς τον μύλο.",
    "水は水路を流れて水車を回す。水流进了磨坊，轮子转动。물이 수로를 따라 흐른다",
    "يجري الماء في القناة ١٢٣ המים זורמים בתעלה पानी नहर में बहता है ४५६ น้ำไหลไปตามราง",
    "def flow(rate: float = 1.5e-3) -> dict[str, int]:\n\treturn {'a': 0x1F, \"b\": [1, 22, 333]}  # TODO\n",
    'for (size_t i = 0; i < n; ++i) {\r\n        sumOfHTTPItems += p->x[i] * 2; /* <a href="//x/y">é</a> */\r\n}',
    "3.14159 1234567890 1,000,000 ½ x² Ⅷ ①② ＡＢＣ１２３ ﬁn ㍿ ﷺ $5 €7 a_b ^`|~",
    "🙂 👩\u200d👩\u200d👧 👍🏽 🇮🇸 ❤\ufe0f 1\ufe0f\u20e3 🫨 🪿 🫩 𝒳𝓎 \U00031350\U0002ebf0",
]
SPACES = [" "] * 12 + ["", "", "  ", "    ", " " * 17, "\n", "\n\n", " \n ", "\r\n", "\t", "\xa0", "\u3000"]
RARITIES = ["\0", "\x0b", "\x1c", "\x7f", "\x85", "\xad", "\u180e", "\u2028", "\ufeff", "\ufffd", MARK, "<0x41>", "<"]
BLOCKS = [(0x20, 0x24F), (0x370, 0x52F), (0x4E00, 0x9FFF), (0xAC00, 0xD7A3), (0x1F300, 0x1FAFF), (0x11F00, 0x11F5F)]


@functools.cache
def mixed_text(size, seed=1, extras=()):
    """At least `size` bytes of mixed scripts, code and emoji, with `extras` strewn in."""
    rng = random.Random(seed)
    phrases = [phrase.split(" ") for phrase in PHRASES]
    parts, total = [], 0
    while total < size:
        kind = rng.random()
        if kind < 0.7:
            words = rng.choice(phrases)
            start = rng.randrange(len(words))
            part = " ".join(words[start : start + rng.randint(1, 6)])
        elif kind < 0.8:
            first, last = rng.choice(BLOCKS)
            part = "".join(chr(rng.randint(first, last)) for _ in range(rng.randint(1, 5)))
        elif kind < 0.9:
            part = rng.choice("a7.A=é語") * rng.randint(1, 12)
        else:
            part = rng.choice(RARITIES + list(extras) * 3)
        parts.append(part + rng.choice(SPACES))
        total += len(parts[-1].encode())
    return "".join(parts)


CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LLAMA3_WORDS = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
TEKKEN_WORDS = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

GPT4O_WORDS = TEKKEN_WORDS.replace("]+|[^", f"]+{CONTRACTION}?|[^").replace(
    r"*|\p{N}", rf"*{CONTRACTION}?|\p{{N}}{{1,3}}"
)
QWEN35_WORDS = (
    CONTRACTION + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
HARMONY_TOKENS = ["<|return|>", "<|call|>", "<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"]
GEMMA4_TOKENS = ["<bos>", "<eos>", "<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>", "<|tool_response>"]


def train(cutter, first_tokens, alphabet, **options):
    """A BPE model whose vocabulary opens with `first_tokens`, which no merge makes. `cutter` bounds the merges."""
    trainee = Tokenizer(models.BPE())
    trainee.pre_tokenizer = cutter
    trainer = trainers.BpeTrainer(
        vocab_size=1800,
        special_tokens=first_tokens,
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),  # left to itself, the trainer breaks ties at random
        show_progress=False,
    )
    trainee.train_from_iterator([mixed_text(40_000, seed=0)], trainer)
    model = json.loads(trainee.to_str())["model"]
    merges = [(left, right) for left, right in model["merges"] if left + right not in first_tokens]
    return Tokenizer(models.BPE(model["vocab"], merges, **options))


def add_bos(tokenizer, bos):
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))]
    )


def byte_level(cutters, specials, bos=False, normalizer=None, whole_word=None):
    cutter = pre_tokenizers.Sequence(cutters)
    first = [whole_word] if whole_word else []
    tokenizer = train(cutter, first, pre_tokenizers.ByteLevel.alphabet(), ignore_merges=bool(whole_word))
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = normalizer, cutter, decoders.ByteLevel()
    tokenizer.add_special_tokens(specials)
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    if bos:
        add_bos(tokenizer, specials[0])
    return tokenizer


def by_pattern(pattern):
    return [pre_tokenizers.Split(Regex(pattern), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]


def sentencepiece(specials, normalizer, pre_tokenizer, strip, added=()):
    words = pre_tokenizers.Split(Regex(f"{MARK}*[^{MARK}\n\0<]+"), "removed", invert=True)
    cutter = pre_tokenizers.Sequence([pre_tokenizers.Metaspace(split=False), words])
    first = [*specials, "<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    alphabet = sorted(set(MARK + "".join(PHRASES[:7])) - set(" \n<"))
    tokenizer = train(cutter, first, alphabet, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    steps = [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1)] * strip)
    tokenizer.add_special_tokens([*specials, "<unk>"])
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in ("<think>", *added)])
    add_bos(tokenizer, specials[0])
    return tokenizer


STYLES = {
    "gpt2": lambda: byte_level([pre_tokenizers.ByteLevel(False)], ["<|endoftext|>"]),
    "smollm": lambda: byte_level(
        [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(False)], ["<|im_start|>", "<|im_end|>"]
    ),
    "llama3": lambda: byte_level(
        by_pattern(LLAMA3_WORDS), ["<|begin_of_text|>", "<|eot_id|>"], bos=True, whole_word="Ġsluice"
    ),
    "tekken": lambda: byte_level(by_pattern(TEKKEN_WORDS), ["<s>", "</s>", "[INST]"], bos=True, whole_word="Ġsluice"),
    "qwen2": lambda: byte_level(
        by_pattern(LLAMA3_WORDS.replace("{1,3}", "")), ["<|im_start|>", "<|im_end|>"], normalizer=normalizers.NFC()
    ),
    "qwen35": lambda: byte_level(
        by_pattern(QWEN35_WORDS), ["<|im_start|>", "<|im_end|>"], normalizer=normalizers.NFC()
    ),
    "harmony": lambda: byte_level(by_pattern(GPT4O_WORDS), HARMONY_TOKENS),
    "llama2": lambda: sentencepiece(
        ["<s>", "</s>"], normalizers.Sequence([normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)]), None, True
    ),
    "mistral": lambda: sentencepiece(
        ["<s>", "</s>", "[INST]"], None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False), True
    ),
    "gemma3": lambda: sentencepiece(
        ["<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>"],
        normalizers.Replace(" ", MARK),
        pre_tokenizers.Split(" ", "merged_with_previous"),
        False,
        added=["\n", "\n\n", "</s>"],
    ),
    "gemma4": lambda: sentencepiece(
        GEMMA4_TOKENS,
        normalizers.Replace(" ", MARK),
        pre_tokenizers.Split(" ", "merged_with_previous"),
        False,
        added=["\n"],
    ),
}


@functools.cache
def trained_json(style):
    return STYLES[style]().to_str()


def trained(style):
    """A copy that the caller may change."""
    return Tokenizer.from_str(trained_json(style))


def added_spellings(tokenizer):
    return tuple(token.content for token in tokenizer.get_added_tokens_decoder().values())


def assert_same(found, wanted):
    """Shows where two long sequences part, which pytest's own comparison would take minutes to do."""
    if found != wanted:
        at = next((i for i, (a, b) in enumerate(zip(found, wanted, strict=False)) if a != b), len(found))
        window = slice(max(at - 5, 0), at + 5)
        raise AssertionError(f"at {at} of {len(wanted)}: found {found[window]!r}, wanted {wanted[window]!r}")
