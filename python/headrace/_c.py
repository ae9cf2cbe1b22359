"""The public headers, for ctypes: their structs under their own names, and a way to call that checks the status."""

import ctypes
import operator
import os
from collections.abc import Iterable
from ctypes import POINTER, c_bool, c_char, c_char_p, c_double, c_float, c_int, c_int32, c_size_t, c_uint64, c_void_p
from typing import Any

from ._errors import KINDS, ArgumentError, Error
from ._files import find_library

HR_ADD_SPECIAL, HR_PARSE_SPECIAL = 1, 2
HR_RUNNING, HR_FINISH_END, HR_FINISH_STOP = 0, 1, 2
HR_PART_ANSWER, HR_PART_REASONING, HR_PART_CALL, HR_PART_ARGUMENTS = 0, 1, 2, 3
HUGE = 1 << 20  # hr_tokenizer_overlong passes any text of fewer bytes, so such a one is not worth the call
PRECISIONS = {"fast": 0, "exact": 1}
TYPES = {
    **{"f32": 0, "f16": 1, "bf16": 30, "mxfp4": 39, "fp8": 1000},
    **{"q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7, "q8_0": 8},
    **{"q2_k": 10, "q3_k": 11, "q4_k": 12, "q5_k": 13, "q6_k": 14},
    **{"iq1_s": 19, "iq1_m": 29, "iq2_xxs": 16, "iq2_xs": 17, "iq2_s": 22},
    **{"iq3_xxs": 18, "iq3_s": 21, "iq4_nl": 20, "iq4_xs": 23},
}

library = ctypes.CDLL(os.fspath(find_library()))
# The same, but its calls keep the GIL. Beside a busy thread it takes 5 ms to get that back, which would dwarf them.
brief = ctypes.PyDLL(os.fspath(find_library()))

library.hr_version.restype = library.hr_device_name.restype = library.hr_device_note.restype = c_char_p
library.hr_model_device.restype = library.hr_model_tokenizer.restype = library.hr_prompt_text.restype = c_void_p
library.hr_prompt_tokens.restype = POINTER(c_int32)
library.hr_type_row_bytes.restype = library.hr_tokenizer_overlong.restype = c_size_t

# Python's values


def whole(name: str, value: Any, most: int = 2**64 - 1) -> int:
    """ctypes would wrap a number that does not fit, without a word."""
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    number = operator.index(value)
    if not 0 <= number <= most:
        raise ArgumentError(f"{name} is {number}, and must be from 0 to {most}")
    return number


def real(name: str, value: Any) -> float:
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    return float(value)


def utf8(name: str, value: Any) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {type(value).__name__}")
    return value.encode()


def string(name: str, value: Any) -> bytes:
    """For a text that C takes with no length."""
    data = value if isinstance(value, bytes) else utf8(name, value)
    if b"\0" in data:
        raise ArgumentError(f"{name} has a NUL character; leave that out")
    return data


def choose(name: str, value: str, numbers: dict[str, int]) -> int:
    if value not in numbers:
        raise ArgumentError(f"{name} is {value!r}, and must be one of {', '.join(numbers)}")
    return numbers[value]


def array(kind: Any, items: Iterable[Any]) -> Any:
    listed = list(items)
    return (kind * len(listed))(*listed)


# Structs


def fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class Sized(ctypes.Structure):
    """A struct that starts with its size."""

    _fields_ = fields((c_size_t, "size"))

    def __init__(self, **values: Any) -> None:
        super().__init__(ctypes.sizeof(self))
        self.update(**values)

    def update(self, **values: Any) -> None:
        """None leaves a field as it is."""
        kinds = {field[0]: field[1] for field in self._fields_}
        for name, value in values.items():
            if value is None:
                continue
            if kinds[name] in (c_size_t, c_uint64):
                value = whole(name, value)
            elif kinds[name] is c_char_p:
                value = string(name, value)
            elif kinds[name] is c_float:
                value = real(name, value)
            setattr(self, name, value)


class hr_error(ctypes.Structure):
    _fields_ = fields((c_int, "status"), (c_char * 1020, "message"))


class hr_lora(ctypes.Structure):
    _fields_ = fields((c_char_p, "path"), (c_float, "scale"), (c_bool, "use_scale"))


class hr_model_options(Sized):
    _fields_ = fields(
        (c_char_p, "device"),
        (c_size_t, "threads context batch"),
        (c_int, "precision"),
        (c_char_p, "quantize"),
        (POINTER(hr_lora), "loras"),
        (c_size_t, "lora_count"),
        (c_char_p, "task pooling"),
        (c_uint64, "kv_limit"),
        (c_char_p, "kv draft"),
        (c_uint64, "gpu_memory"),
        (c_char_p, "placement"),
    )


class hr_model_info(Sized):
    _fields_ = fields(
        (c_size_t, "vocabulary context batch"),
        (c_uint64, "weight_bytes bytes_per_token kv_bytes"),
        (c_bool, "has_chat_template"),
        (c_char_p, "task"),
        (c_size_t, "result_size"),
        (c_uint64, "kv_limit pauses drafted_tokens accepted_tokens"),
        (c_char_p, "placement"),
    )


class hr_logit_bias(ctypes.Structure):
    _fields_ = fields((c_int32, "token"), (c_float, "bias"))


class hr_sampling(Sized):
    _fields_ = fields(
        (c_size_t, "max_tokens"),
        (c_float, "temperature top_p min_p repeat_penalty presence_penalty frequency_penalty"),
        (c_size_t, "top_k"),
        (c_uint64, "seed"),
        (c_size_t, "choice"),
        (POINTER(hr_logit_bias), "biases"),
        (c_size_t, "bias_count"),
        (POINTER(c_char_p), "stops"),
        (c_size_t, "stop_count"),
        (c_bool, "use_top_p use_seed logprobs ignore_end"),
        (c_size_t, "top_logprobs"),
        (c_void_p, "form"),
    )


class hr_part(ctypes.Structure):
    pass


hr_part._fields_ = fields((POINTER(hr_part), "next"), (c_int, "kind"), (POINTER(c_char), "text"), (c_size_t, "length"))


class hr_piece(ctypes.Structure):
    _fields_ = fields(
        (c_int32, "token"),
        (c_int, "finish"),
        (POINTER(c_char), "text"),
        (c_size_t, "length"),
        (c_double, "logprob"),
        (c_uint64, "seed"),
        (c_size_t, "cached_tokens"),
        (c_bool, "is_reasoning"),
        (POINTER(hr_part), "parts"),
    )


Progress = ctypes.CFUNCTYPE(c_bool, c_void_p, c_size_t)


class hr_embed_options(Sized):
    _fields_ = fields(
        (c_char_p, "prompt_name prefix"),
        (c_void_p, "token_counts"),
        (c_bool, "truncate normalize parse_special"),
        (Progress, "progress"),
    )


class hr_device_options(Sized):
    _fields_ = fields((c_char_p, "name"), (c_size_t, "threads"), (c_void_p, "stream"))


class hr_weight_options(Sized):
    _fields_ = fields((c_void_p, "data"), (c_size_t, "bytes rows columns"), (c_int, "type"))


class hr_norm_pair_args(Sized):
    _fields_ = fields(
        (c_size_t, "rows width"),
        (c_void_p, "x residual w1 w2 post pre"),
        (c_int, "w1_type w2_type"),
        (c_float, "epsilon"),
        (c_bool, "one_plus"),
    )


class hr_softmax_args(Sized):
    _fields_ = fields((c_size_t, "rows width"), (c_void_p, "x out"), (c_float, "temperature"))


PRODUCT = (c_size_t, "tokens"), (c_void_p, "weight x")


class hr_head_argmax_args(Sized):
    _fields_ = fields(
        *PRODUCT,
        (c_void_p, "indices values"),
        (c_size_t, "slot skip_id"),
        (c_bool, "skip"),
        (c_float, "soft_cap"),
        (c_int, "precision"),
    )


class hr_matmul_args(Sized):
    _fields_ = fields(*PRODUCT, (c_void_p, "out"), (c_float, "alpha"), (c_int, "precision"))


class hr_linear_args(Sized):
    _fields_ = fields(
        *PRODUCT, (c_void_p, "bias out"), (c_int, "bias_type"), (c_bool, "accumulate"), (c_int, "precision")
    )


class hr_unembed_args(Sized):
    _fields_ = fields(*PRODUCT, (c_void_p, "logits indices values"), (c_size_t, "slot"), (c_int, "precision"))


# Calls


def call(function: Any, *arguments: Any) -> None:
    """For a function whose last parameter is an hr_error. An int goes as a size_t, and a struct by its address."""
    error = hr_error()
    if function(*map(as_argument, arguments), ctypes.byref(error)) != 0:
        kind = KINDS[error.status]
        raise (ArgumentError if kind == "argument" else Error)(error.message.decode(errors="replace"), kind)


def as_argument(value: Any) -> Any:
    if isinstance(value, int):
        return c_size_t(value)
    return ctypes.byref(value) if isinstance(value, ctypes.Structure) else value


def create(function: Any, *arguments: Any) -> c_void_p:
    """For one that writes a handle before that."""
    handle = c_void_p()
    call(function, *arguments, ctypes.byref(handle))
    return handle


def refuse_overlong(tokenizer: c_void_p, name: str, text: bytes, context: int) -> None:
    """Tokenizing all of a huge text would keep the model's other callers waiting."""
    if estimate := library.hr_tokenizer_overlong(tokenizer, text, c_size_t(len(text)), c_size_t(context)):
        raise Error(f"{name} has about {estimate} tokens, and the context holds {context}; shorten it", "limit")
