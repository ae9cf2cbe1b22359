"""The fused operators, on NumPy arrays and PyTorch tensors, with no copy.

Data are contiguous float32. An operator works along the last axis, and takes the others as rows. Results are of the
kind of `x`, and on its device; on CUDA they are in order with the current stream. Any thread may call.
"""

import os
import weakref
from contextlib import ExitStack
from ctypes import c_int, c_size_t, c_void_p
from typing import Any, Literal, NoReturn, TypeVar, cast

import numpy as np

from . import _c
from ._devices import Device, devices
from ._errors import ArgumentError
from ._tensors import FLOATS, View, device_of, dtype_of, on_host, view

__all__ = ["Weight", "head_argmax", "linear", "matmul", "norm_pair", "softmax", "unembed"]

_Array = TypeVar("_Array")  # a NumPy array or a PyTorch tensor
_Precision = Literal["fast", "exact"]


class Weight:
    """A packed copy of a [rows, columns] matrix, on the device of `data`.

    `data` is float32, float16 or bfloat16, and a `type` such as "q4_k" rounds it. Or it is uint8, with the blocks of
    `type` in each row, as a GGUF file has them. `columns` is then needed only if the last block is not full.
    """

    def __init__(self, data: Any, type: str | None = None, *, columns: int | None = None) -> None:
        self._device = devices.current(device_of("data", data))
        stored, kind, width = _store(data, _c.utf8("type", type).decode().lower() if type else None, columns)
        self._shape = len(stored), width
        options = _c.hr_weight_options(
            data=stored.ctypes.data, bytes=stored.nbytes, rows=len(stored), columns=width, type=kind
        )
        with devices.use(self._device):
            self._handle = _c.create(_c.library.hr_weight_create, self._device.handle, options)
        weakref.finalize(self, _destroy, self._device, self._handle).atexit = False

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Weight cannot be copied or pickled; make it again from its data")


def _destroy(device: Device, weight: c_void_p) -> None:
    if device.process == os.getpid():
        with devices.use(device):
            _c.library.hr_device_wait(device.handle, None)
            _c.library.hr_weight_destroy(weight)


def _store(data: Any, name: str | None, columns: int | None) -> tuple[Any, int, int]:
    """Gives the rows as the library takes them, their type and their columns."""
    dtype = dtype_of(data)
    if dtype not in FLOATS and (dtype != "uint8" or name is None):
        raise TypeError(f"data is {dtype}, and must be {', '.join(FLOATS)}, or uint8 with the type of its blocks")
    if data.ndim != 2 or 0 in data.shape:
        raise ArgumentError(f"data has the shape {tuple(data.shape)}, and must be a matrix that is not empty")
    kind, stored = _c.choose("type", name or FLOATS[dtype], _c.TYPES), on_host(data)
    width = stored.shape[1]

    def row_bytes(count: int) -> int:
        return int(_c.library.hr_type_row_bytes(c_int(kind), c_size_t(count)))

    if dtype == "uint8":
        block = next(count for count in range(1, 257) if row_bytes(count + 1) > row_bytes(1))
        count = width // row_bytes(1) * block if columns is None else _c.whole("columns", columns)
        if row_bytes(count) != width:
            blocks = f"a block of {name} is {block} values in {row_bytes(1)} bytes"
            raise ArgumentError(f"a row of data has {width} bytes, which do not hold {count} columns: {blocks}")
        return stored, kind, count
    if columns not in (None, width):
        raise ArgumentError(f"columns is {columns}, but data has {width}")
    if kind == _c.TYPES[FLOATS[dtype]]:
        return stored, kind, width
    rounded = np.empty((len(stored), row_bytes(width)), np.uint8)
    for row, out in zip(stored, rounded, strict=True):
        values = row.view(np.uint16).astype(np.uint32) << 16 if dtype == "bfloat16" else row.astype(np.float32)
        _c.call(_c.library.hr_type_encode, c_int(kind), c_void_p(values.ctypes.data), width, c_void_p(out.ctypes.data))
    return rounded, kind, width


# Operands


def _input(x: Any) -> View:
    found = view("x", x)
    if not found.shape or found.shape[-1] == 0:
        raise ArgumentError(f"x has the shape {found.shape}, and must have a last axis that is not empty")
    return found


def _product_input(x: Any, weight: Weight) -> View:
    if not isinstance(weight, Weight):
        raise TypeError(f"weight must be a Weight, not {type(weight).__name__}; pack it once with ops.Weight(...)")
    found = _input(x)
    if found.shape[-1] != weight.shape[1]:
        raise ArgumentError(f"x has the shape {found.shape}, but the weight has {weight.shape[1]} columns")
    return found


def _shaped(found: View, shape: tuple[int, ...]) -> View:
    if found.shape != shape:
        raise ArgumentError(f"{found.name} has the shape {found.shape}, and must have {shape}")
    return found


def _output(name: str, given: Any, x: View, shape: tuple[int, ...], dtype: str = "float32") -> View:
    return _shaped(view(name, x.empty(shape, dtype) if given is None else given, (dtype,), is_written=True), shape)


def _vector(name: str, given: Any, length: int) -> dict[str, Any]:
    """The fields for a vector of any float type, which may be absent."""
    if given is None:
        return {}
    found = _shaped(view(name, given, tuple(FLOATS)), (length,))
    return {name: found, f"{name}_type": _c.TYPES[FLOATS[found.dtype]]}


def _run(operator: str, device: Device, **fields: Any) -> None:
    views = {name: value for name, value in fields.items() if isinstance(value, View)}
    with devices.use(device), ExitStack() as stack:
        for name, found in views.items():
            if found.device != device.name:
                raise ArgumentError(f"{name} is on {found.device}, and the other operands are on {device.name}")
            fields[name] = _c.create(_c.brief.hr_buffer_wrap, device.handle, c_void_p(found.address), found.bytes)
            stack.callback(_c.brief.hr_buffer_destroy, fields[name])
        _c.call(getattr(_c.library, operator), device.handle, getattr(_c, f"{operator}_args")(**fields))
        if device.stream is None:
            _c.call(_c.brief.hr_device_wait, device.handle)


def _multiply(operator: str, x: View, weight: Weight, precision: str, **fields: Any) -> None:
    level = _c.choose("precision", precision, _c.PRECISIONS)
    _run(operator, weight._device, tokens=x.rows, weight=weight._handle, x=x, precision=level, **fields)


# Operators


def norm_pair(
    x: _Array,
    w1: Any,
    w2: Any = None,
    *,
    residual: Any = None,
    epsilon: float = 1e-6,
    one_plus: bool = False,
    post: _Array | None = None,
    pre: _Array | None = None,
) -> tuple[_Array, _Array | None]:
    """Gives post = residual + rms(x) * w1, and pre = rms(post) * w2, or None with no `w2`.

    `one_plus` takes 1 + w for each weight. `post` and `pre` may be given, and may be `x` or `residual`.
    """
    rows = _input(x)
    first = _output("post", post, rows, rows.shape)
    second = None if w2 is None and pre is None else _output("pre", pre, rows, rows.shape)
    _run(
        "hr_norm_pair",
        devices.current(rows.device),
        rows=rows.rows,
        width=rows.shape[-1],
        x=rows,
        residual=None if residual is None else _shaped(view("residual", residual), rows.shape),
        **_vector("w1", w1, rows.shape[-1]),
        **_vector("w2", w2, rows.shape[-1]),
        post=first,
        pre=second,
        epsilon=_c.real("epsilon", epsilon),
        one_plus=one_plus,
    )
    return first.value, second.value if second else None


def softmax(x: _Array, temperature: float = 1.0, *, out: _Array | None = None) -> _Array:
    """Gives softmax(x / temperature). `out` may be `x`."""
    rows = _input(x)
    result = _output("out", out, rows, rows.shape)
    device, temperature = devices.current(rows.device), _c.real("temperature", temperature)
    _run("hr_softmax", device, rows=rows.rows, width=rows.shape[-1], x=rows, out=result, temperature=temperature)
    return cast(_Array, result.value)


def matmul(
    x: _Array, weight: Weight, *, alpha: float = 1.0, out: _Array | None = None, precision: _Precision = "fast"
) -> _Array:
    """Gives alpha * x @ weight.T."""
    rows = _product_input(x, weight)
    result = _output("out", out, rows, (*rows.shape[:-1], weight.shape[0]))
    _multiply("hr_matmul", rows, weight, precision, out=result, alpha=_c.real("alpha", alpha))
    return cast(_Array, result.value)


def linear(
    x: _Array,
    weight: Weight,
    bias: Any = None,
    *,
    out: _Array | None = None,
    accumulate: bool = False,
    precision: _Precision = "fast",
) -> _Array:
    """Gives x @ weight.T + bias, or with `accumulate` adds that to `out`."""
    if accumulate and out is None:
        raise ArgumentError("accumulate needs an out to add to")
    rows = _product_input(x, weight)
    result = _output("out", out, rows, (*rows.shape[:-1], weight.shape[0]))
    biases = _vector("bias", bias, weight.shape[0])
    _multiply("hr_linear", rows, weight, precision, out=result, accumulate=accumulate, **biases)
    return cast(_Array, result.value)


def head_argmax(
    x: _Array, weight: Weight, *, skip: int | None = None, soft_cap: float = 0.0, precision: _Precision = "fast"
) -> tuple[_Array, _Array]:
    """Gives the index (int32) and the value of each row's largest logit, with no logit written to memory.

    `skip` is an index that is never chosen. With `soft_cap` above 0, the value is cap * tanh(value / cap).
    """
    rows = _product_input(x, weight)
    indices = _output("indices", None, rows, rows.shape[:-1], "int32")
    values = _output("values", None, rows, rows.shape[:-1])
    skipped = {} if skip is None else {"skip": True, "skip_id": _c.whole("skip", skip)}
    _multiply("hr_head_argmax", rows, weight, precision, indices=indices, values=values, soft_cap=soft_cap, **skipped)
    return indices.value, values.value


def unembed(
    x: _Array, weight: Weight, *, out: _Array | None = None, precision: _Precision = "fast"
) -> tuple[_Array, _Array]:
    """Gives all the logits, and the indices that `head_argmax` would."""
    rows = _product_input(x, weight)
    logits = _output("out", out, rows, (*rows.shape[:-1], weight.shape[0]))
    indices = _output("indices", None, rows, rows.shape[:-1], "int32")
    _multiply("hr_unembed", rows, weight, precision, logits=logits, indices=indices)
    return logits.value, indices.value
