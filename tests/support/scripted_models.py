"""A real model folder, for the real engine, whose weights are constructed so that it says what a test wants.

    folder = write(tmp_path, {"greet": "<think>\\nWho?\\n</think>\\n\\nHello.", "weather": call("f", city="Oslo"),
                              "drone": Loop("and on ")})

The reply is the script whose keyword is in the last message; of several, the longest keyword wins. The keyword ""
catches the rest. With `enable_thinking` false, a script starts after its think block.

It is a Llama whose layer adds nothing, so each token follows from the one before. The generation prompt ends in a
control token, `cue(keyword)`, which a raw prompt may end in too. That leads into a chain of tokens that belong to the
script: its text, cut at awkward places and inside characters. Any other text is one token to a byte.

Off its script, as under a mask, the model ends as soon as it may, and otherwise prefers the bytes that close JSON.
"""

import functools
import json
import math
import zlib
from dataclasses import dataclass

import numpy as np

from support import tiny_models, tiny_tokenizers

CONTEXT = 1 << 18  # a Loop takes minutes to fill it
DEFAULT_REPLY = "I have no script for that."
END = 2
# The last three keep a mask from leading into <think>, which a model with no script would never leave.
PREFERRED = b'"}],0{[o'

# Qwen 3's form: ChatML, with Hermes calls and think tags. write() defines cue() before it.
TEMPLATE = r"""
{%- set system = messages[0].content if messages[0].role == 'system' else '' %}
{%- if system or tools %}
    {{- '<|im_start|>system\n' + system }}
    {%- if tools %}
        {{- '\n\n' if system else '' }}
        {{- 'These tools are at hand.\n<tools>\n' }}
        {%- for tool in tools %}{{ tool | tojson }}{{ '\n' }}{% endfor %}
        {{- '</tools>\nCall one like this:\n<tool_call>\n{"name": NAME, "arguments": OBJECT}\n</tool_call>' }}
    {%- endif %}
    {{- '<|im_end|>\n' }}
{%- endif %}
{%- for message in messages %}
    {%- if message.role == 'assistant' %}
        {{- '<|im_start|>assistant\n' }}
        {%- if message.reasoning_content and 'user' not in messages[loop.index:] | map(attribute='role') | list %}
            {{- '<think>\n' + message.reasoning_content | trim + '\n</think>\n\n' }}
        {%- endif %}
        {{- message.content or '' }}
        {%- for made in message.tool_calls or [] %}
            {%- set arguments = made.function.arguments %}
            {{- '\n' if message.content or not loop.first else '' }}
            {{- '<tool_call>\n{"name": "' + made.function.name + '", "arguments": ' }}
            {{- arguments if arguments is string else arguments | tojson }}
            {{- '}\n</tool_call>' }}
        {%- endfor %}
        {{- '<|im_end|>\n' }}
    {%- elif message.role == 'tool' %}
        {{- '<|im_start|>user' if loop.first or loop.previtem.role != 'tool' else '' }}
        {{- '\n<tool_response>\n' ~ message.content ~ '\n</tool_response>' }}
        {{- '<|im_end|>\n' if loop.last or loop.nextitem.role != 'tool' else '' }}
    {%- elif message.role != 'system' or not loop.first %}
        {{- '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
    {%- if enable_thinking is false %}
        {{- '<think>\n\n</think>\n\n' + cue(false) }}
    {%- else %}
        {{- cue() }}
    {%- endif %}
{%- endif %}
"""


@dataclass(frozen=True)
class Loop:
    """A script that says `start`, and then `text` again and again."""

    text: str
    start: str = ""


def call(name, /, **arguments):
    """The text of one call. Join several with a newline."""
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


def cue(keyword, thinking=True):
    """The control token that starts a script."""
    return f"<|{'say' if thinking else 'blurt'}:{keyword}|>"


def cue_macro(keywords):
    """Jinja that defines cue(thinking=true), for the last message."""
    lines = ["{%- macro cue(thinking=true) %}", "{%- set said = messages[-1].content | string %}"]
    for i, keyword in enumerate(sorted(keywords, key=len, reverse=True)):
        texts = (keyword, cue(keyword), cue(keyword, False))
        word, slow, quick = (json.dumps(text, ensure_ascii=False) for text in texts)
        lines += [f"{{%- {'elif' if i else 'if'} {word} in said %}}", f"{{{{- {slow} if thinking else {quick} }}}}"]
    return "\n".join([*lines, "{%- endif %}", "{%- endmacro %}"])


class Chains:
    """Fragments of text, each with the one that follows it, or None at the end. No two tokens can have the same bytes,
    so scripts share a fragment only where they go on alike."""

    def __init__(self):
        self.after = {}

    def add(self, text, then):
        """Cuts the text from its end backwards, and gives its first fragment."""
        if not text:
            return then
        rests = [(text.encode(), then)]
        while len(rests[-1][0]) > 7:
            rest, then = rests[-1]
            sizes = range(2 + zlib.crc32(rest[-16:]) % 5, len(rest) - 1)
            fragment = next((rest[-n:] for n in sizes if self.claim(rest[-n:], then)), None)
            if fragment is None:
                break
            rests.append((rest[: -len(fragment)], fragment))
        # Many scripts start alike, so the first fragment is as long as it must be to be free.
        for rest, then in reversed(rests):
            if self.claim(rest, then):
                return rest
        raise ValueError(f"another script has taken {text!r}: make it longer")

    def claim(self, fragment, then):
        return self.after.setdefault(fragment, then) == then

    def add_loop(self, text):
        unknown = object()
        first = self.add(text, unknown)
        self.after = {fragment: first if then is unknown else then for fragment, then in self.after.items()}
        return first

    def add_script(self, script):
        """Gives the first fragment with thinking, and without."""
        text, then = (script.start, self.add_loop(script.text)) if isinstance(script, Loop) else (script, None)
        _, closed, answer = text.partition("</think>")
        first = self.add(text, then)
        return first, self.add(answer.lstrip("\n"), then) if closed else first


@functools.cache
def spell(data):
    """Bytes as a byte-level vocabulary spells them."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    return "".join(chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in data)


def resting_logit(token):
    """A token's logit when it is not next in a script. One that is next has 60."""
    if isinstance(token, str) or len(token) > 1:
        return 20 if token == tiny_tokenizers.END_OF_TURN else -40
    if token in PREFERRED:
        return 18 - PREFERRED.index(token)
    return 8 if b"!" <= token <= b"~" else 4


def weights(config, tokens, successors):
    """A token is named by two digits, each one-hot. A row of the embedding names the successor, and a row of the head
    its own token, so only the successor matches twice. The last column is always on, and carries the resting logit."""
    width = config["hidden_size"]
    base = width // 2 - 1
    tensors = {name: np.zeros_like(values) for name, values in tiny_models.llama_weights(config).items()}
    embedding, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
    fragments = {then for then in successors.values() if then != END}
    for i, token in enumerate(tokens):
        then = successors.get(i, END)
        embedding[i, [then % base, base + then // base, -1]] = 1
        head[i, -1] = resting_logit(token)
        if i in fragments:
            head[i, [i % base, base + i // base, -1]] = 60, 60, -60
        # The end has no digits, since half a match would lift it too far: a column of its own says that it is next.
        if then == END:
            embedding[i, :-1] = 0
            embedding[i, -2] = math.sqrt(2)
    head[END, -2] = 40 / math.sqrt(2)
    tensors["model.norm.weight"][:] = math.sqrt(3 / width)
    return tensors


def write(folder, scripts, template=TEMPLATE, context=CONTEXT):
    """`scripts` maps keywords to texts or Loops. A template of your own ends its generation prompt in `{{ cue() }}`."""
    scripts = {"": DEFAULT_REPLY} | scripts
    chains, starts = Chains(), {}
    # Short texts go first, since they can be cut in the fewest ways.
    for keyword, script in sorted(scripts.items(), key=lambda item: len(getattr(item[1], "text", item[1]))):
        starts[cue(keyword)], starts[cue(keyword, False)] = chains.add_script(script)
    byte_level, specials, roles = tiny_tokenizers.byte_level()
    specials += starts
    pieces = list(dict.fromkeys([bytes([byte]) for byte in range(256)] + list(chains.after)))
    tokens = specials + pieces
    ids = {token: i for i, token in enumerate(tokens)} | {None: END}
    successors = {ids[token]: ids[then] for token, then in (starts | chains.after).items()}

    config = tiny_models.LLAMA | {
        "vocab_size": len(tokens),
        "hidden_size": 64 * math.ceil((math.sqrt(len(tokens)) + 1) / 32),
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "head_dim": 16,
        "max_position_embeddings": context,
        "rms_norm_eps": 1e-9,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    tiny_models.write_safetensors(folder / "model.safetensors", weights(config, tokens, successors), "F32")
    vocabulary = {token: i for i, token in enumerate(specials + [spell(piece) for piece in pieces])}
    tokenizer = byte_level | {"model": {"type": "BPE", "vocab": vocabulary, "merges": []}}
    tiny_tokenizers.write(folder, lambda: (tokenizer, specials, roles), template and cue_macro(scripts) + template)
    return folder
