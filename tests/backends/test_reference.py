"""The reference is the oracle of every other device, so numpy in f64 is its own, down to the last rounding."""

import numpy as np
import pytest
from support.operators import TYPES, Device, relative_error, store

ROUNDING = 2.0**-23
INF, NAN = np.inf, np.nan


@pytest.fixture
def device():
    with Device("reference") as opened:
        yield opened


def assert_rounded(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=ROUNDING, atol=1e-44)


def rms(values, epsilon):
    values = values.astype(np.float64)
    return values / np.sqrt((values**2).mean(axis=-1, keepdims=True) + epsilon)


@pytest.mark.parametrize("scale", [1, 1e-3, 1e30])
@pytest.mark.parametrize(
    ("width", "types", "one_plus", "with_residual"),
    [(1, "F32 F16", False, True), (77, "F16 BF16", True, True), (5376, "BF16 F32", True, False)],
)
def test_norm_pair(device, normal, scale, width, types, one_plus, with_residual):
    x, residual = normal(3, width) * np.float32(scale), normal(3, width) if with_residual else None
    w1, w2 = (store(normal(width), name) for name in types.split())
    epsilon = 2.0**-17
    post, pre = device.norm_pair(x, residual=residual, w1=w1, w2=w2, epsilon=epsilon, one_plus=one_plus)
    assert_rounded(post, (residual if with_residual else 0) + rms(x, epsilon) * (w1.values + one_plus))
    assert_rounded(pre, rms(post, epsilon) * (w2.values + one_plus))


def test_a_row_of_zeros_stays_zeros_with_no_epsilon(device):
    ones = store(np.ones(4), "F32")
    assert not np.any(device.norm_pair(np.zeros((1, 4), np.float32), w1=ones, w2=ones))


@pytest.mark.parametrize("temperature", [1, 0.75, 2.0**-100, 2.0**100])
@pytest.mark.parametrize("width", [1, 1000])
def test_softmax(device, normal, width, temperature):
    x = normal(3, width) * 10
    powers = np.exp((x.astype(np.float64) - x.max(axis=1, keepdims=True)) / temperature)
    assert_rounded(device.softmax(x, temperature), powers / powers.sum(axis=1, keepdims=True))


def test_softmax_of_rows_that_are_not_finite(device):
    x = np.array([[-INF, -INF, -INF], [NAN, 1, 2], [-INF, 5, 5], [1, INF, 2], [-INF, -INF, NAN]], np.float32)
    np.testing.assert_array_equal(device.softmax(x, 1), [[0, 0, 0], [NAN] * 3, [0, 0.5, 0.5], [NAN] * 3, [NAN] * 3])


@pytest.mark.parametrize("columns", [1, 256, 301])
@pytest.mark.parametrize("type_name", TYPES)
def test_products(device, normal, type_name, columns):
    weight, x, bias, start = store(normal(19, columns), type_name), normal(5, columns), normal(19), normal(5, 19)
    bias = store(bias, TYPES[columns % 3])
    wanted = x.astype(np.float64) @ weight.values.T
    assert_rounded(device.matmul(weight, x, alpha=-0.375), -0.375 * wanted)
    assert_rounded(device.linear(weight, x, precision="fast"), wanted)
    assert_rounded(device.linear(weight, x, bias=bias, start=start), start + wanted + bias.values)
    logits, indices = device.unembed(weight, x)
    assert_rounded(logits, wanted)
    np.testing.assert_array_equal(indices, wanted.argmax(axis=1))


@pytest.mark.parametrize("transposed", [False, True])
def test_head_argmax(device, normal, transposed):
    weight, x = store(normal(70, 33), "F16"), normal(4, 70 if transposed else 33)
    logits = x.astype(np.float64) @ (weight.values if transposed else weight.values.T)
    skipped = logits[0].argmax()
    logits[:, skipped] = -INF
    indices, values = device.head_argmax(weight, x, transposed=transposed, skip=True, skip_id=skipped, soft_cap=8)
    np.testing.assert_array_equal(indices, logits.argmax(axis=1))
    assert_rounded(values, 8 * np.tanh(logits.max(axis=1) / 8))


@pytest.mark.parametrize(
    ("logits", "options", "index", "value"),
    [
        ([1, 3, 3], {}, 1, 3),
        ([-1, -0.0, 0.0], {}, 1, 0),
        ([1000, 2000, 1], {"soft_cap": 30}, 1, 30),
        ([1, 2], {"soft_cap": -30}, 1, 2),
        ([NAN, -5, NAN], {}, 1, -5),
        ([NAN, -INF], {}, 1, -INF),
        ([NAN, NAN], {}, -1, NAN),
        ([NAN, 7], {"skip": True, "skip_id": 1}, -1, NAN),
        ([7, 1], {"skip_id": 0}, 0, 7),
    ],
)
def test_head_argmax_of_chosen_logits(device, logits, options, index, value):
    found = device.head_argmax(store(np.array(logits)[:, None], "F32"), np.ones((1, 1), np.float32), **options)
    np.testing.assert_array_equal(found, [[index], [value]])


@pytest.mark.parametrize("type_name", TYPES)
def test_the_cpu_keeps_both_tolerances_with_no_reference_between(normal, type_name):
    weight, x = store(normal(125, 1100), type_name), normal(8, 1100)
    wanted = x.astype(np.float64) @ weight.values.T
    with Device("cpu") as cpu:
        assert relative_error(cpu.matmul(weight, x, alpha=1), wanted) <= 1e-5
        assert relative_error(cpu.matmul(weight, x, alpha=1, precision="fast"), wanted) <= 1e-2
