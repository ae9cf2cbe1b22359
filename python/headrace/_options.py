"""The keyword arguments of generation, and what they become for the library."""

import json
import math
from collections.abc import Mapping, Sequence
from ctypes import c_char_p
from typing import Any, Literal, TypedDict

from . import _c
from ._errors import ArgumentError


class Options(TypedDict, total=False):
    """One that is left out, or None, has the model's own default."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repeat_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    seed: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool | None
    logprobs: bool | None
    schema: Mapping[str, Any] | None


class ChatOptions(Options, total=False):
    """The further ones are fields of a chat-completions request."""

    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    reasoning_effort: str | None
    chat_template_kwargs: Mapping[str, Any] | None
    continue_final_message: bool | None


PLAIN = "max_tokens temperature top_k top_p min_p repeat_penalty presence_penalty frequency_penalty seed logprobs"


def check_names(options: Mapping[str, Any], is_chat: bool) -> None:
    known = (ChatOptions if is_chat else Options).__annotations__
    for name in options:
        if name not in known:
            raise TypeError(f"{'chat' if is_chat else 'generate'}() has no option {name!r}; it has {', '.join(known)}")


def read_biases(given: Any, vocabulary: int) -> dict[int, float]:
    if not isinstance(given, Mapping):
        raise TypeError(f"logit_bias must be a dict of tokens and biases, not {type(given).__name__}")
    return {
        _c.whole("a token in logit_bias", token, vocabulary - 1): _c.real("a bias in logit_bias", bias)
        for token, bias in given.items()
    }


def make_sampling(
    options: Mapping[str, Any], defaults: _c.hr_sampling, forbidden: Sequence[int], vocabulary: int
) -> _c.hr_sampling:
    """`forbidden` are the tokens that the model's own biases forbid, which stay so."""
    if options.get("max_tokens") == 0:  # which to the library is no limit
        raise ArgumentError("max_tokens is 0, and must be at least 1; leave it out for no limit")
    pairs = read_biases(options.get("logit_bias") or {}, vocabulary)
    biases = _c.array(_c.hr_logit_bias, (pairs | dict.fromkeys(forbidden, -math.inf)).items())
    stop = options.get("stop") or ()
    stops = _c.array(c_char_p, (_c.string("stop", text) for text in ([stop] if isinstance(stop, str) else stop)))

    sampling = _c.hr_sampling.from_buffer_copy(defaults)
    sampling.update(**{name: options.get(name) for name in PLAIN.split()}, ignore_end=options.get("ignore_eos"))
    sampling.update(biases=biases, bias_count=len(biases), stops=stops, stop_count=len(stops))
    sampling.use_top_p |= options.get("top_p") is not None
    sampling.use_seed = options.get("seed") is not None
    return sampling


def make_request(options: Mapping[str, Any]) -> dict[str, Any]:
    """All of a request but its messages."""
    request = {name: value for name, value in options.items() if name not in Options.__annotations__}
    if options.get("schema") is not None:
        request["response_format"] = {"type": "json_schema", "schema": options["schema"]}
    return request


def to_json(request: Mapping[str, Any]) -> bytes:
    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict(value)
        raise TypeError(f"a message, tool or schema holds a {type(value).__name__}; give dicts, lists and strings")

    return json.dumps({**request, "adapt": True}, ensure_ascii=False, default=plain).encode()
