"""Replies in each family's syntax, and a model that says any tokens that a test wants, under a reply's form."""

import ctypes
import itertools
import json
import re
from ctypes import POINTER, byref, c_char_p, c_float, c_int32, c_void_p
from dataclasses import dataclass, field

import numpy as np

from support import tiny_models, tiny_tokenizers
from support.library import PART_KINDS, Model, Piece, ReplyForm, Sampling, Template, Tokenizer, call
from support.scripted_models import spell

END = 2
THINK = ["<think>", "</think>"]
MISTRAL = ["[THINK]", "[/THINK]", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"]
MARKERS = {
    "hermes": [*THINK, "<tool_call>", "</tool_call>"],
    "xml": [*THINK, "<tool_call>", "</tool_call>"],
    "llama": ["<|python_tag|>"],
    "mistral_array": ["[TOOL_CALLS]"],
    "mistral_ids": MISTRAL[2:],
    "mistral": MISTRAL,
    "gemma4": ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>', "<turn|>"],
    "harmony": ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|return|>"],
    "phi": ["<|tool_call|>", "<|/tool_call|>"],
}
ONE_CALL = ("llama", "harmony")

# How each writes the message `m`, whose calls have a name `n` and arguments `a`.
EACH = "{% for c in m.tool_calls or [] %}{% set n, a = c.function.name, c.function.arguments %}"
OBJECT = '{"name": "{{ n }}", "arguments": {{ a | tojson }}'
ARRAY = "{{ ', ' if not loop.first }}" + OBJECT
REASON = "{{ '%s' + m.reasoning_content + '%s' if m.reasoning_content }}"
TAGGED = (
    REASON % ("<think>\n", "\n</think>\n\n") + "{{ m.content }}" + EACH + "{{ '\n' if m.content or not loop.first }}"
)
TURNS = {
    "hermes": TAGGED + "<tool_call>\n" + OBJECT + "}\n</tool_call>{% endfor %}",
    "xml": TAGGED + "<tool_call>\n<function={{ n }}>\n{% for k, v in a.items() %}<parameter={{ k }}>\n"
    "{{ v | tojson if v is iterable and v is not string else v }}\n</parameter>\n{% endfor %}</function>\n</tool_call>"
    "{% endfor %}",
    "llama": "{{ m.content }}" + EACH + OBJECT.replace("arguments", "parameters") + "}{% endfor %}",
    "mistral_array": "{{ m.content }}{{ '[TOOL_CALLS][' if m.tool_calls }}" + EACH + ARRAY + ', "id": "{{ c.id }}"}'
    "{% endfor %}{{ ']' if m.tool_calls }}",
    "mistral_ids": "{{ m.content }}" + EACH + "[TOOL_CALLS]{{ n }}[CALL_ID]{{ c.id }}[ARGS]{{ a | tojson }}"
    "{% endfor %}",
    "mistral": REASON % ("[THINK]", "[/THINK]") + "{{ m.content }}" + EACH + "[TOOL_CALLS]{{ n }}[ARGS]{{ a | tojson }}"
    "{% endfor %}",
    "gemma4": """{% macro w(v) %}{% if v is string %}<|"|>{{ v }}<|"|>{% elif v is mapping %}{{ '{' }}"""
    "{% for k in v | sort %}{{ ',' if not loop.first }}{{ k }}:{{ w(v[k]) }}{% endfor %}}{% elif v is iterable %}["
    "{% for x in v %}{{ ',' if not loop.first }}{{ w(x) }}{% endfor %}]{% else %}{{ v | tojson }}{% endif %}"
    "{% endmacro %}" + REASON % ("<|channel>thought\n", "\n<channel|>") + "{{ m.content }}" + EACH
    + "<|tool_call>call:{{ n }}{{ w(a) }}<tool_call|>{% endfor %}",
    "harmony": REASON % ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant")
    + "{% if m.content %}<|channel|>{{ 'commentary' if m.tool_calls else 'final' }}<|message|>{{ m.content }}"
    "{{ '<|end|><|start|>assistant' if m.tool_calls }}{% endif %}" + EACH
    + " to=functions.{{ n }}<|channel|>commentary json<|message|>{{ a | tojson }}{% endfor %}",
    "phi": "{{ m.content }}",
    "none": "{{ m.content }}",
}  # fmt: skip


def template(syntax):
    """A chat template in which a turn is `<|im_start|>role`, a newline, the text and `<|im_end|>`."""
    start = "<|start|>assistant" if syntax == "harmony" else "<|im_start|>assistant\n"
    return (
        ("" if syntax in ("phi", "none") else "{{ tools | tojson if tools }}")
        + "{% for m in messages %}{% if m.role == 'assistant' %}" + start + TURNS[syntax]
        + "{% else %}<|im_start|>{{ m.role }}\n{{ m.tool_call_id }}{{ m.content }}"
        + ("{{ '<|tool|>' + m.tools + '<|/tool|>' if m.tools }}" if syntax == "phi" else "")
        + "{% endif %}<|im_end|>{% endfor %}{% if add_generation_prompt %}" + start + "{{ opening_token }}{% endif %}"
    )  # fmt: skip


def tool(name, properties, **more):
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    return {"type": "function", "function": {"name": name, "description": "d", "parameters": schema, **more}}


def message(content="", calls=(), reasoning=""):
    made = [
        {"id": f"call0000{i}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for i, (name, arguments) in enumerate(calls)
    ]
    extra = {"tool_calls": made, "reasoning_content": reasoning}
    return {"role": "assistant", "content": content} | {key: value for key, value in extra.items() if value}


@dataclass
class Reply:
    tokens: list = field(default_factory=list)
    pieces: list = field(default_factory=list)  # each has its text, is_reasoning and parts
    finish: int = 0
    stop: int = 0

    @property
    def blocks(self):
        """The kind and the text of each run of parts."""
        blocks = []
        for kind, text in (part for _, _, parts in self.pieces for part in parts):
            if blocks and blocks[-1][0] == kind != "call":
                text = blocks.pop()[1] + text
            blocks.append((kind, text))
        return blocks

    def text(self, kind="answer"):
        return "".join(text for found, text in self.blocks if found == kind)

    @property
    def calls(self):
        pairs = itertools.pairwise(self.blocks)
        return [(name, json.loads(text, parse_constant=int)) for (kind, name), (_, text) in pairs if kind == "call"]


def cut(text, markers, rng=None, size=1):
    """The text as tokens: markers, and runs of `size` bytes, or with `rng` of up to that many."""
    tokens = []
    for stretch in re.split("(" + "|".join(map(re.escape, markers)) + ")", text) if markers else [text]:
        rest = b"" if stretch in markers else stretch.encode()
        tokens += [stretch] * (stretch in markers)
        while rest:
            length = rng.randint(1, size) if rng else size
            tokens, rest = [*tokens, rest[:length]], rest[length:]
    return tokens


class Actor:
    """A GPT-2 that sees only its position. Each script is a list of tokens, which are bytes or markers, and has
    positions of its own; past the scripts, all tokens are equally likely. Markers are "control" or "added" tokens."""

    START, DIGITS = 64, 40

    def __init__(self, folder, source, markers, kind, scripts=(), pieces=(), room=200):
        byte_level, specials, roles = tiny_tokenizers.byte_level()
        specials += markers
        used = [token for script in scripts for token in script if isinstance(token, bytes)]
        pieces = list(dict.fromkeys([bytes([byte]) for byte in range(256)] + used + list(pieces)))
        self.ids = {token: i for i, token in enumerate(specials + pieces)}
        self.scripts = [[self.ids[token] for token in script] + [END] for script in scripts]
        self.starts = list(itertools.accumulate(map(len, self.scripts), initial=self.START))
        context = self.starts[-1] + room
        sizes = {"n_positions": context, "n_ctx": context, "n_layer": 1, "n_head": 5, "n_embd": 2 * self.DIGITS}
        settings = {"vocab_size": len(self.ids), "bos_token_id": None, "eos_token_id": END, **sizes}
        tiny_models.write(folder, "gpt2_untied", self.direct, **settings)
        vocabulary = {token: i for i, token in enumerate(specials + [spell(piece) for piece in pieces])}
        tokenizer = byte_level | {"model": {"type": "BPE", "vocab": vocabulary, "merges": []}}
        tiny_tokenizers.write(folder, lambda: (tokenizer, specials, roles), source)
        document = json.loads((folder / "tokenizer.json").read_text())
        for token in document["added_tokens"][3:]:
            token["special"] = kind == "control"
        (folder / "tokenizer.json").write_text(json.dumps(document))
        self.folder, self.model = folder, Model(folder)
        self.template, self.tokenizer, self.sequence = Template(folder), Tokenizer(folder), self.model.sequence()

    def direct(self, _, tensors):
        assert len(self.ids) <= self.DIGITS**2
        for values in tensors.values():
            values[:] = 0
        tensors["transformer.ln_f.weight"][:] = 1
        ids, head = np.arange(len(self.ids)), tensors["lm_head.weight"]
        head[ids, ids % self.DIGITS] = head[ids, self.DIGITS + ids // self.DIGITS] = 1
        said = list(itertools.chain(*self.scripts))
        tensors["transformer.wpe.weight"][self.START - 1 :][: len(said)] = head[said]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for handle in (self.sequence, self.model, self.template, self.tokenizer):
            handle.close()

    def form(self, request):
        return ReplyForm(self.model, self.template, request)

    def say(self, index, request, form=None, stops=(), biases=None, **sampling):
        """The reply at a script's position, or with `index` None past them. With `form` False it has no form."""
        request = {"messages": [{"role": "user", "content": "Hi"}]} | request
        if form is None:
            with self.form(request) as made:
                return self.say(index, request, made, stops, biases, **sampling)
        tail = self.template.render(request, self.tokenizer)[1][-self.START :]
        start = self.starts[-1 if index is None else index]
        prompt = np.array([END] * (start - len(tail)) + tail, np.int32)
        table = np.array([(self.ids[t], b) for t, b in (biases or {}).items()], [("t", c_int32), ("b", c_float)])
        words = (c_char_p * len(stops))(*(stop.encode() for stop in stops))
        options = Sampling(stops=words, stop_count=len(stops), form=form.handle if form else None, **sampling)
        options.biases, options.bias_count = c_void_p(table.ctypes.data), len(table)
        call("hr_sequence_start", self.sequence.handle, prompt, len(prompt), options)
        reply, pointer = Reply(), POINTER(Piece)()
        while not reply.finish:
            call("hr_sequence_next", self.sequence.handle, byref(pointer))
            piece, parts = pointer.contents, []
            part = piece.parts
            while part:
                assert part.contents.length > 0
                parts.append((PART_KINDS[part.contents.kind], text_of(part.contents)))
                part = part.contents.next
            reply.tokens.append(piece.token)
            reply.pieces.append((text_of(piece), piece.is_reasoning, parts))
            reply.finish, reply.stop = piece.finish, piece.stop
        return reply

    def recite(self, index, request, **options):
        """Likewise, where no mask may keep the model from its script."""
        reply = self.say(index, request, **options)
        names = list(self.ids)
        assert [names[i] for i in reply.tokens] == [names[i] for i in self.scripts[index][: len(reply.tokens)]]
        return reply


def text_of(holder):
    data = ctypes.string_at(holder.text, holder.length + 1)
    assert data[-1] == 0
    return data[:-1].decode()
