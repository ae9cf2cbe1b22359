"""Products large enough for every kernel and tile size give the same bits."""

from ctypes import c_int

import numpy as np
import pytest
from support.gpu import GPU
from support.library import call
from support.operators import Device, Stored, relative_error

pytestmark = pytest.mark.gpu
TYPES = {"F32": (0, 1, 4), "BF16": (30, 1, 2), "Q5_0": (6, 32, 22), "Q8_0": (8, 32, 34), "Q6_K": (14, 256, 210)}
# K is split among blocks for the narrow ones, which also have the most segments. The tall one takes several rounds.
SHAPES = [(2100, 512), (2100, 6144), (200, 8192), (17000, 512)]


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize(("rows", "columns"), SHAPES)
def test_a_token_has_the_same_bits_in_every_kernel(name, rows, columns, monkeypatch):
    number, block, block_bytes = TYPES[name]
    random = np.random.default_rng(columns)
    values = random.standard_normal((rows, columns), np.float32)
    data = np.empty(values.size // block * block_bytes, np.uint8)
    call("hr_type_encode", c_int(number), values, values.size, data)
    weight, x = Stored(number, data, values), random.standard_normal((530, columns), np.float32)
    with Device(GPU) as device:
        whole = device.matmul(weight, x, alpha=1, precision="fast")
        assert relative_error(whole[-8:], device.matmul(weight, x[-8:], alpha=1)) <= 1e-2
    for card in ("", "ampere"):
        monkeypatch.setenv("HEADRACE_GPU", card)
        with Device(GPU) as device:
            for tokens in (1, 7, 9, 16, 30, 60, 90, 130, len(x)):
                assert np.array_equal(device.matmul(weight, x[-tokens:], alpha=1, precision="fast"), whole[-tokens:])
