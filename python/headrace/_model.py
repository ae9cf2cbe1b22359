"""The class that users hold: it turns their arguments into jobs for the model's thread."""

from __future__ import annotations

import os
import warnings
import weakref
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from ctypes import c_void_p
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NoReturn, overload

import numpy as np

from . import _c
from ._c import library
from ._embedding import Embedder, Embedding
from ._engine import Engine, Worker
from ._errors import ArgumentError
from ._files import find_model
from ._generation import Generation, Writer
from ._options import ChatOptions, Options, check_names, make_request, make_sampling, to_json
from ._reply import Piece, Reply

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from typing_extensions import Self, Unpack

Path = str | os.PathLike[str]
Prompt = str | Sequence[int]
Chat = str | Sequence[Mapping[str, Any]]
Stream = Generator[Piece, None, None]


@dataclass
class Facts:
    """What callers need of a model. They point into none of its memory, which may be freed at any time."""

    task: str
    context: int
    vocabulary: int
    device: str
    note: str
    placement: str
    defaults: _c.hr_sampling
    forbidden: list[int]


def load(
    path: bytes, options: _c.hr_model_options, template: bytes | None, engine: Engine, stack: ExitStack
) -> tuple[Worker, Facts]:
    model = _c.create(library.hr_model_open, path, options)
    stack.callback(library.hr_model_close, model)
    info, defaults, device = _c.hr_model_info(), _c.hr_sampling(), c_void_p(library.hr_model_device(model))
    _c.call(library.hr_model_get_info, model, info)
    worker: Worker
    if info.task == b"generate":
        _c.call(library.hr_model_sampling, model, defaults)
        chat = _c.create(library.hr_template_open, template, path) if template is not None else None
        stack.callback(library.hr_template_close, chat)
        worker = stack.enter_context(closing(Writer(model, info, chat)))
    else:
        worker = Embedder(model, info, lambda: engine.is_closed)
    name, note = library.hr_device_name(device).decode(), library.hr_device_note(device).decode()
    forbidden = [defaults.biases[i].token for i in range(defaults.bias_count)]
    task, placement = info.task.decode(), info.placement.decode()
    return worker, Facts(task, info.context, info.vocabulary, name, note, placement, defaults, forbidden)


def find_lora(lora: Path | tuple[Path, float]) -> _c.hr_lora:
    path, scale = lora if isinstance(lora, tuple) else (lora, 1.0)
    return _c.hr_lora(find_model(path, "--adapter"), scale, True)


class Model:
    """A GGUF file, a Hugging Face folder or a hub name, loaded. The options are those of the command line.

    Any number of threads may call it at once. Their work shares steps, and each gets the bits that it would alone.
    """

    def __init__(
        self,
        model: Path,
        *,
        device: str = "auto",
        threads: int | None = None,
        context: int | None = None,
        batch: int | None = None,
        precision: Literal["fast", "exact"] = "fast",
        kv: Literal["q8", "f16", "f32"] | None = None,
        kv_memory: int | None = None,
        gpu_memory: int | None = None,
        placement: str = "auto",
        quantize: str | None = None,
        loras: Path | Iterable[Path | tuple[Path, float]] = (),
        draft: Path = "auto",
        chat_template: Path | None = None,
        task: Literal["generate", "embed", "rerank"] | None = None,
        pooling: Literal["mean", "cls", "last"] | None = None,
    ) -> None:
        options = _c.hr_model_options(
            device=device,
            threads=threads,
            context=context,
            batch=batch,
            precision=_c.choose("precision", precision, _c.PRECISIONS),
            kv=kv,
            kv_limit=_c.whole("kv_memory", kv_memory or 0),
            gpu_memory=gpu_memory,
            placement=placement,
            quantize=quantize,
            task=task,
            pooling=pooling,
        )
        adapters = _c.array(_c.hr_lora, map(find_lora, [loras] if isinstance(loras, str | os.PathLike) else loras))
        options.update(loras=adapters, lora_count=len(adapters))
        options.update(draft=draft if draft in ("auto", "none", "ngram") else find_model(draft))
        template = None
        if chat_template is not None:
            template = _c.string("chat_template", os.fsencode(os.path.expanduser(chat_template)))
        self._engine = Engine(partial(load, find_model(model), options, template))
        weakref.finalize(self, self._engine.close)
        try:
            self._engine.start()
            self._facts: Facts = self._engine.wait_for_load()
        except BaseException:
            self.close()
            raise
        if self._facts.note:
            warnings.warn(f"headrace is using the CPU, not the GPU: {self._facts.note}", stacklevel=2)

    @property
    def task(self) -> str:
        return self._facts.task

    @property
    def device(self) -> str:
        return self._facts.device

    @property
    def placement(self) -> str:
        """What the CPU took from a GPU, or "whole". It decides the bits, and giving it as the option pins them."""
        return self._facts.placement

    @property
    def context(self) -> int:
        """The most tokens in a text, its reply included."""
        return self._facts.context

    def close(self) -> None:
        """Frees the model, as garbage collection also would. Calls in progress raise Error."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Model cannot be copied or pickled; open it in the process that uses it")

    def _need(self, task: str) -> None:
        if self.task != task:
            raise ArgumentError(f"the model was opened to {self.task}, not to {task}; if it can, give task={task!r}")

    # Generation. A string is a sequence of strings to a type checker, so the first overloads overlap the second.

    @overload
    def generate(  # type: ignore[overload-overlap]
        self, prompt: Prompt, *, stream: Literal[False] = False, **options: Unpack[Options]
    ) -> Reply: ...
    @overload
    def generate(
        self, prompt: Iterable[Prompt], *, stream: Literal[False] = False, **options: Unpack[Options]
    ) -> list[Reply]: ...
    @overload
    def generate(
        self, prompt: Prompt | Iterable[Prompt], *, stream: Literal[True], **options: Unpack[Options]
    ) -> Stream: ...

    def generate(self, prompt: Any, *, stream: bool = False, **options: Any) -> Reply | list[Reply] | Stream:
        """Continues a text or a list of tokens, or each of a list of those. Control tokens are parsed."""
        self._need("generate")
        check_names(options, is_chat=False)
        given, is_batch = as_batch(prompt, lambda item: isinstance(item, int | np.integer))
        prompts = [self._read_prompt(one) for one in given]
        request = make_request(options)
        return self._reply(prompts, False, to_json(request) if request else None, options, is_batch, stream)

    @overload
    def chat(  # type: ignore[overload-overlap]
        self, messages: Chat, *, stream: Literal[False] = False, **options: Unpack[ChatOptions]
    ) -> Reply: ...
    @overload
    def chat(
        self, messages: Iterable[Chat], *, stream: Literal[False] = False, **options: Unpack[ChatOptions]
    ) -> list[Reply]: ...
    @overload
    def chat(
        self, messages: Chat | Iterable[Chat], *, stream: Literal[True], **options: Unpack[ChatOptions]
    ) -> Stream: ...

    def chat(self, messages: Any, *, stream: bool = False, **options: Any) -> Reply | list[Reply] | Stream:
        """Answers a user's text or a list of messages, or each of a list of those."""
        self._need("generate")
        check_names(options, is_chat=True)
        given, is_batch = as_batch(messages, lambda item: isinstance(item, Mapping))
        chats = ([{"role": "user", "content": one}] if isinstance(one, str) else one for one in given)
        request = make_request(options)
        prompts: list[bytes | list[int]] = [to_json(request | {"messages": chat}) for chat in chats]
        return self._reply(prompts, True, to_json(request), options, is_batch, stream)

    def _read_prompt(self, prompt: Any) -> bytes | list[int]:
        if not is_text_or_list(prompt):
            raise TypeError(f"a prompt must be a string or a list of tokens, not {type(prompt).__name__}")
        if isinstance(prompt, str):
            return prompt.encode()
        return [_c.whole("a token", token, self._facts.vocabulary - 1) for token in prompt]

    def _reply(
        self,
        prompts: list[bytes | list[int]],
        is_chat: bool,
        demands: bytes | None,
        options: Mapping[str, Any],
        is_batch: bool,
        is_stream: bool,
    ) -> Reply | list[Reply] | Stream:
        sampling = make_sampling(options, self._facts.defaults, self._facts.forbidden, self._facts.vocabulary)
        steps = self._engine.submit(Generation(prompts, is_chat, demands, sampling))
        if is_stream:
            next(steps)  # a faulty prompt is raised here
            return self._stream(steps)
        with closing(steps):
            replies = {piece.index: piece.reply for step in steps for piece in step if piece.reply}
        return [replies[i] for i in range(len(prompts))] if is_batch else replies[0]

    def _stream(self, steps: Generator[list[Piece], None, None]) -> Stream:
        """A method, so that a stream keeps its model open."""
        with closing(steps):
            for step in steps:
                yield from step

    # Embedding

    def embed(
        self,
        texts: str | Iterable[str],
        *,
        truncate: bool = False,
        normalize: bool = False,
        prompt_name: str | None = None,
        prefix: str | None = None,
    ) -> NDArray[np.float32]:
        """Gives a text's vector, or a row for each of several."""
        self._need("embed")
        options = {"truncate": truncate, "normalize": normalize, "prompt_name": prompt_name, "prefix": prefix}
        rows = self._embed(texts, None, options)
        return rows.reshape(-1) if isinstance(texts, str) else rows

    def rerank(
        self, query: str, texts: Iterable[str], *, truncate: bool = False, normalize: bool = False
    ) -> NDArray[np.float32]:
        """Gives a score for each text, in their order: the higher, the better it answers the query."""
        self._need("rerank")
        return self._embed(texts, _c.utf8("the query", query), {"truncate": truncate, "normalize": normalize})[:, 0]

    def _embed(self, texts: str | Iterable[str], query: bytes | None, options: dict[str, Any]) -> NDArray[np.float32]:
        encoded = [_c.utf8("a text", text) for text in ([texts] if isinstance(texts, str) else texts)]
        with closing(self._engine.submit(Embedding(encoded, query, options))) as results:
            rows: NDArray[np.float32] = next(results)
        return rows


def is_text_or_list(value: Any) -> bool:
    """Bytes would pass for tokens, and a dict for its keys."""
    return isinstance(value, Iterable) and not isinstance(value, bytes | bytearray | Mapping)


def as_batch(given: Any, is_part: Callable[[Any], bool]) -> tuple[list[Any], bool]:
    """A list is one prompt if it starts with a part of one, and otherwise a batch."""
    if not is_text_or_list(given):
        raise TypeError(f"the first argument must be a string or a list, not {type(given).__name__}")
    if isinstance(given, str):
        return [given], False
    items = given.tolist() if hasattr(given, "tolist") else list(given)
    return ([items], False) if items and is_part(items[0]) else (items, True)
