"""The public operators over numpy arrays, on a device that has the host's memory."""

from contextlib import ExitStack
from ctypes import c_bool, c_char_p, c_float, c_int, c_size_t, c_void_p
from dataclasses import dataclass

import numpy as np

from support.library import PRECISIONS, Handle, Sized, call, create, fields

TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q5_0", "Q4_K", "Q5_K", "Q6_K"]
TYPES += ["Q4_1", "Q5_1", "Q2_K", "Q3_K", "IQ4_NL", "IQ4_XS", "MXFP4"]
CODEBOOK_TYPES = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]  # read, but never written
PRODUCT = [("tokens", c_size_t), *fields(c_void_p, "weight x")]


class DeviceOptions(Sized):
    _fields_ = [("name", c_char_p), ("threads", c_size_t), ("stream", c_void_p)]


class WeightOptions(Sized):
    _fields_ = [("data", c_void_p), *fields(c_size_t, "bytes rows columns"), ("type", c_int), ("transposed", c_bool)]


class NormPairArgs(Sized):
    _fields_ = [
        *fields(c_size_t, "rows width"),
        *fields(c_void_p, "x residual w1 w2 post pre"),
        *fields(c_int, "w1_type w2_type"),
        ("epsilon", c_float),
        ("one_plus", c_bool),
    ]


class SoftmaxArgs(Sized):
    _fields_ = [*fields(c_size_t, "rows width"), *fields(c_void_p, "x out"), ("temperature", c_float)]


class HeadArgmaxArgs(Sized):
    _fields_ = [
        *PRODUCT,
        *fields(c_void_p, "indices values"),
        *fields(c_size_t, "slot skip_id"),
        ("skip", c_bool),
        ("soft_cap", c_float),
        ("precision", c_int),
    ]


class MatmulArgs(Sized):
    _fields_ = [*PRODUCT, ("out", c_void_p), ("alpha", c_float), ("precision", c_int)]


class LinearArgs(Sized):
    _fields_ = [
        *PRODUCT,
        *fields(c_void_p, "bias out"),
        ("bias_type", c_int),
        ("accumulate", c_bool),
        ("precision", c_int),
    ]


class UnembedArgs(Sized):
    _fields_ = [*PRODUCT, *fields(c_void_p, "logits indices values"), ("slot", c_size_t), ("precision", c_int)]


@dataclass
class Stored:
    """Rows in a weight type: their bytes, and in f64 what the `gguf` package reads from them."""

    type: int
    data: np.ndarray
    values: np.ndarray


def store(values, type_name):
    """Rounds a matrix or a vector. The padding of a last block is filled with junk, which nothing may read."""
    import gguf  # here, so that the GPU's tests run without it

    kind = gguf.GGMLQuantizationType[type_name]
    block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    columns = values.shape[-1]
    padded = np.pad(np.atleast_2d(values).astype(np.float32), [(0, 0), (0, -columns % block)], mode="wrap")
    data = np.empty((len(padded), padded.shape[1] // block * block_bytes), np.uint8)
    call("hr_type_encode", c_int(kind), np.ascontiguousarray(padded), padded.size, data)
    return Stored(kind, data, gguf.dequantize(data, kind)[:, :columns].astype(np.float64).reshape(values.shape))


def relative_error(found, wanted):
    return np.linalg.norm(found.astype(np.float64) - wanted) / np.linalg.norm(wanted)


class Device(Handle):
    def __init__(self, name, stream=None):
        self.is_host = name in ("cpu", "reference")
        options = DeviceOptions(name=name.encode(), threads=2, stream=stream)
        super().__init__(create("hr_device_open", options), "hr_device_close")

    def run(self, operator, args_type, weight=None, transposed=False, **args):
        """Each array becomes a buffer, and outputs are written in place. The host's devices wrap them."""
        copies = []
        with ExitStack() as stack:
            for name, value in list(args.items()):
                if isinstance(value, Stored):
                    args[f"{name}_type"], value = value.type, value.data
                if isinstance(value, np.ndarray):
                    assert value.flags.c_contiguous
                    if self.is_host:
                        buffer = create("hr_buffer_wrap", self.handle, value, value.nbytes)
                    else:
                        buffer = create("hr_buffer_create", self.handle, value.nbytes)
                        call("hr_buffer_write", buffer, 0, value, value.nbytes)
                        copies.append((buffer, value))
                    args[name] = stack.enter_context(Handle(buffer, "hr_buffer_destroy")).handle
            if weight:
                rows, columns = weight.values.shape[:: -1 if transposed else 1]
                options = WeightOptions(rows=rows, columns=columns, type=weight.type, transposed=transposed)
                options.data, options.bytes = weight.data.ctypes.data, weight.data.nbytes
                packed = create("hr_weight_create", self.handle, options)
                args["weight"] = stack.enter_context(Handle(packed, "hr_weight_destroy")).handle
            call(operator, self.handle, args_type(**args))
            call("hr_device_wait", self.handle)
            for buffer, value in copies:
                call("hr_buffer_read", buffer, 0, value, value.nbytes)

    def product(self, operator, args_type, weight, x, precision="exact", **args):
        self.run(operator, args_type, weight, x=x, tokens=len(x), precision=PRECISIONS[precision], **args)

    def norm_pair(self, x, **args):
        post, pre = np.empty_like(x), np.empty_like(x)
        self.run("hr_norm_pair", NormPairArgs, x=x, rows=len(x), width=x.shape[1], post=post, pre=pre, **args)
        return post, pre

    def softmax(self, x, temperature):
        out = np.empty_like(x)
        self.run("hr_softmax", SoftmaxArgs, x=x, rows=len(x), width=x.shape[1], out=out, temperature=temperature)
        return out

    def matmul(self, weight, x, **args):
        out = np.empty((len(x), len(weight.values)), np.float32)
        self.product("hr_matmul", MatmulArgs, weight, x, out=out, **args)
        return out

    def linear(self, weight, x, start=None, **args):
        out = np.empty((len(x), len(weight.values)), np.float32) if start is None else start.copy()
        self.product("hr_linear", LinearArgs, weight, x, out=out, accumulate=start is not None, **args)
        return out

    def head_argmax(self, weight, x, **args):
        indices, values = np.empty(len(x), np.int32), np.empty(len(x), np.float32)
        self.product("hr_head_argmax", HeadArgmaxArgs, weight, x, indices=indices, values=values, **args)
        return indices, values

    def unembed(self, weight, x, **args):
        logits, indices = np.empty((len(x), len(weight.values)), np.float32), np.empty(len(x), np.int32)
        self.product("hr_unembed", UnembedArgs, weight, x, logits=logits, indices=indices, **args)
        return logits, indices
