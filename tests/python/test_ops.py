"""headrace.ops, against NumPy in f64, the `gguf` package and PyTorch."""

import inspect
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from headrace import Error, ops
from support.gpu import GPU
from support.operators import relative_error, store
from support.tiny_models import random_values

X, W = random_values("x", (2, 3, 256)), random_values("w", (40, 256))
BIAS, NORM = random_values("bias", (40,)), random_values("norm", (256,))
LOGITS = X.astype(np.float64) @ W.T


def rms(values):
    return values / np.sqrt((values.astype(np.float64) ** 2).mean(-1, keepdims=True) + 1e-3)


def test_products():
    weight = ops.Weight(W)
    assert weight.shape == (40, 256)
    assert relative_error(ops.matmul(X, weight, alpha=-2, precision="exact"), -2 * LOGITS) < 1e-5
    out = np.ones((2, 3, 40), np.float32)
    assert ops.linear(X, weight, BIAS.astype(np.float16), out=out, accumulate=True, precision="exact") is out
    assert relative_error(out, LOGITS + BIAS.astype(np.float16) + 1) < 1e-5
    logits, indices = ops.unembed(X, weight, precision="exact")
    assert relative_error(logits, LOGITS) < 1e-5
    assert indices.dtype == np.int32 and np.array_equal(indices, LOGITS.argmax(-1))
    index, value = ops.head_argmax(X[0, 0], weight, skip=indices[0, 0], soft_cap=30, precision="exact")
    assert index == LOGITS[0, 0].argsort()[-2]
    assert value == pytest.approx(30 * np.tanh(LOGITS[0, 0, index] / 30), rel=1e-5)
    assert ops.matmul(X[:0], weight).shape == (0, 3, 40)
    assert np.array_equal(ops.linear(X, ops.Weight(np.asfortranarray(W))), ops.linear(X, weight))


@pytest.mark.parametrize(("kind", "columns"), [("Q4_K", 256), ("Q8_0", 256), ("Q4_0", 250)])
def test_blocks_are_taken_as_gguf_has_them_or_made_from_floats(kind, columns):
    x, stored = X[..., :columns].copy(), store(W[:, :columns], kind)
    weight = ops.Weight(stored.data, kind, columns=columns if columns % 32 else None)
    assert relative_error(ops.matmul(x, weight, precision="exact"), x @ stored.values.T) < 1e-5
    assert 1e-5 < relative_error(ops.matmul(x, weight), x @ stored.values.T) < 1e-2
    if columns == 256:
        assert np.array_equal(ops.matmul(x, ops.Weight(W, kind)), ops.matmul(x, weight))


def test_norms_and_softmax_work_in_place():
    x, residual = X.copy(), X[::-1].copy()
    post = residual + rms(X) * (1 + NORM)
    half = NORM.astype(np.float16)
    found = ops.norm_pair(x, NORM, half, residual=residual, epsilon=1e-3, one_plus=True, post=residual, pre=x)
    assert found[0] is residual and found[1] is x
    assert relative_error(residual, post) < 1e-5
    assert relative_error(x, rms(post) * (1 + half.astype(np.float64))) < 1e-5
    alone, none = ops.norm_pair(X, NORM, epsilon=1e-3)
    assert none is None and relative_error(alone, rms(X) * NORM) < 1e-5

    powers = np.exp(X.astype(np.float64) / 0.5)
    x = X.copy()
    ops.softmax(x[1], 0.5, out=x[1])
    assert np.array_equal(x[0], X[0]) and relative_error(x[1], (powers / powers.sum(-1, keepdims=True))[1]) < 1e-5


def test_no_operand_is_copied():
    x, weight = np.ones((1024, 256), np.float32), ops.Weight(np.ones((256, 256), np.float32))
    out = np.empty_like(x)
    tracemalloc.start()  # which NumPy reports its arrays to
    try:
        ops.softmax(x, out=out)
        ops.norm_pair(x, NORM, NORM, residual=out, post=out, pre=x)
        ops.matmul(x, weight, out=out)
        ops.linear(x, weight, NORM, out=out)
        ops.unembed(x, weight, out=out)
        ops.head_argmax(x, weight)
        given = tracemalloc.get_traced_memory()[1]
        ops.softmax(x)
        assert given < x.nbytes / 4 and tracemalloc.get_traced_memory()[1] >= x.nbytes
    finally:
        tracemalloc.stop()


def test_threads_may_call_and_drop_weights_at_once():
    def multiply(i):
        return ops.matmul(X + i, ops.Weight(W * i, "q8_0"))

    with ThreadPoolExecutor(6) as pool:
        assert np.array_equal(list(pool.map(multiply, range(60))), [multiply(i) for i in range(60)])


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda w: ops.softmax([1.0]), TypeError, "x must be a NumPy array or a PyTorch tensor, not list"),
        (lambda w: ops.softmax(X.astype(float)), TypeError, "x is float64, and must be float32"),
        (lambda w: ops.softmax(X.astype(">f4")), TypeError, "x is >f4"),
        (lambda w: ops.softmax(X[..., ::2]), ValueError, "x has the strides .* contiguous"),
        (lambda w: ops.softmax(np.zeros((), "f")), ValueError, "last axis"),
        (lambda w: ops.softmax(X, 0), ValueError, "temperature is 0"),
        (lambda w: ops.softmax(X[0, 0], out=np.frombuffer(bytes(1024), "f")), ValueError, "out is read-only"),
        (lambda w: ops.softmax(X, out=X[0].copy()), ValueError, r"out has the shape \(3, 256\), and must have \(2,"),
        (lambda w: ops.softmax(X.ravel()[:8], out=X.ravel()[1:9]), ValueError, "out overlaps x"),
        (lambda w: ops.norm_pair(X, np.ones(257, "f2")[1:]), ValueError, "w1 is not aligned"),
        (lambda w: ops.norm_pair(X, NORM, residual=X[0]), ValueError, "residual has the shape"),
        (lambda w: ops.matmul(X, W), TypeError, "pack it once"),
        (lambda w: ops.matmul(X.reshape(-1, 128), w), ValueError, "the weight has 256 columns"),
        (lambda w: ops.matmul(X, w, precision="high"), ValueError, "fast, exact"),
        (lambda w: ops.linear(X, w, NORM), ValueError, r"bias has the shape \(256,\), and must have \(40,\)"),
        (lambda w: ops.linear(X, w, accumulate=True), ValueError, "needs an out"),
        (lambda w: ops.Weight(X), ValueError, "must be a matrix"),
        (lambda w: ops.Weight(W.astype(float)), TypeError, "data is float64"),
        (lambda w: ops.Weight(W, 12), TypeError, "type must be a string, not int"),
        (lambda w: ops.Weight(W, "q9"), ValueError, "q4_k"),
        (lambda w: ops.Weight(W, "iq1_s"), Error, "cannot write"),
        (lambda w: ops.Weight(np.zeros((2, 150), "B"), "q4_k"), ValueError, "256 values in 144 bytes"),
    ],
)
def test_a_wrong_operand_is_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call(ops.Weight(W))


@pytest.mark.parametrize("name", [name for name in ops.__all__ if name != "Weight"])
def test_none_for_an_option_is_its_default_or_is_refused_by_name(name):
    operator, x = getattr(ops, name), X * 1e-3  # so small that a norm's epsilon shows
    operands = {"norm_pair": (x, NORM), "softmax": (x,)}.get(name, (x, ops.Weight(W)))
    for option in list(inspect.signature(operator).parameters)[len(operands) :]:
        try:
            found = operator(*operands, **{option: None})
        except (TypeError, ValueError) as error:
            assert re.match(f"{option} (is None|.* not NoneType)", str(error))
        else:
            np.testing.assert_equal(found, operator(*operands), option)


# PyTorch


def assert_as_pytorch(torch, device):
    x, w, bias, norm = (torch.from_numpy(values).to(device) for values in (X, W, BIAS, NORM))
    half, functional = torch.nn.Parameter(w.bfloat16()), torch.nn.functional

    def assert_close(found, wanted, limit=1e-5):
        assert (found.device, found.dtype, found.shape) == (x.device, torch.float32, wanted.shape)
        assert (found - wanted).norm() / wanted.norm() < limit

    wanted = functional.linear(x.double(), half.detach().double(), bias.bfloat16().double())
    assert_close(ops.linear(x, ops.Weight(half), bias.bfloat16(), precision="exact"), wanted)
    assert_close(ops.linear(x, ops.Weight(half, "q8_0"), bias.bfloat16()), wanted, 1e-2)
    logits, indices = ops.unembed(x, ops.Weight(w), precision="exact")
    assert_close(logits, x.double() @ w.double().T)
    assert torch.equal(indices.long(), logits.argmax(-1))
    assert_close(ops.norm_pair(x, norm.half())[0], functional.rms_norm(x, (256,), norm.half().float(), 1e-6))
    changed = x.clone()
    assert ops.softmax(changed[1], 2, out=changed[1]).data_ptr() == changed[1].data_ptr()
    assert_close(changed, torch.stack([x[0], (x[1] / 2).softmax(-1)]))


@pytest.mark.oracle
def test_tensors_on_the_cpu():
    import torch

    assert_as_pytorch(torch, "cpu")
    x = torch.ones(4, 4, requires_grad=True)
    for wrong, message in [
        (x, "needs a gradient"),
        (x.detach().T, "contiguous"),
        (x.detach().to_sparse(), "dense"),
        (x.detach().to("meta"), "on meta"),
        (x.detach().half(), "x is float16"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            ops.softmax(wrong)
    with torch.no_grad():
        assert ops.softmax(x).tolist() == [[0.25] * 4] * 4


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not GPU.startswith("cuda") or not torch.cuda.is_available():
        pytest.skip("PyTorch has no card")
    return torch


@pytest.mark.gpu
def test_tensors_on_a_card(torch):
    assert_as_pytorch(torch, GPU)
    with pytest.raises(ValueError, match="x is on cuda:., and the other operands are on cpu"):
        ops.matmul(torch.from_numpy(X).to(GPU), ops.Weight(W))


@pytest.mark.gpu
@pytest.mark.parametrize(("made_on", "used_on"), [(0, 0), (1, 1), (0, 1), (1, 0), (1, 2)])
def test_work_on_a_card_is_in_order_with_the_current_stream(torch, made_on, used_on):
    streams = [torch.cuda.default_stream(GPU), torch.cuda.Stream(GPU), torch.cuda.Stream(GPU)]
    source = torch.from_numpy(X).to(GPU)
    torch.cuda.synchronize(GPU)
    with torch.cuda.stream(streams[made_on]):
        weight = ops.Weight(torch.from_numpy(W).to(GPU))
    with torch.cuda.stream(streams[used_on]):
        x = torch.zeros_like(source)
        for _ in range(2):  # the first round opens devices and takes memory, which waits for the card
            x.zero_()
            torch.cuda._sleep(100_000_000)  # work on any other stream would overtake the copy
            x.copy_(source)
            found = [ops.matmul(x, weight, precision="exact").clone(), ops.softmax(x).clone()]
        logits, shares = (tensor.cpu().numpy() for tensor in found)
    assert relative_error(logits, LOGITS) < 1e-5
    assert relative_error(shares, torch.from_numpy(X).double().softmax(-1).numpy()) < 1e-5
