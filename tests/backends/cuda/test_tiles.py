"""The GPU's packers and decoders give the values of the `gguf` package. They run on the host, so no card is needed."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

gguf = pytest.importorskip("gguf")  # the GPU's tests collect this folder, and run without it

TYPES = dict(re.findall(r"HR_(\w+) = (\d+)", (ROOT / "include/headrace_types.h").read_text().split("hr_type")[1]))
ROWS, COLUMNS = 16, 1024


@pytest.fixture(scope="module")
def pack_and_decode(tmp_path_factory):
    if not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    library = tmp_path_factory.mktemp("tiles") / "tiles.so"
    flags = ["-std=c++20", "-w", "-ffp-contract=off", "-shared", "-fPIC", f"-I{ROOT}/src", f"-I{ROOT}/include"]
    subprocess.run(["c++", *flags, Path(__file__).with_name("tiles_on_host.cpp"), "-o", library], check=True)
    function = ctypes.CDLL(str(library)).pack_and_decode

    def call(name, stored, columns):
        exact, fast = np.full((2, ROWS, COLUMNS), np.nan, np.float32)
        size = function(
            int(TYPES[name]), stored.ctypes, len(stored), columns, stored.shape[1], exact.ctypes, fast.ctypes
        )
        return exact, fast, size

    return call


def block_size(name):
    return (32, 36) if name == "FP8" else gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]


def plain_values(name, blocks):
    with np.errstate(all="ignore"):
        if name != "FP8":
            return gguf.dequantize(blocks, gguf.GGMLQuantizationType[name])
        codes = blocks[:, :32].astype(np.int32)
        exponents, fractions = codes >> 3 & 15, (codes & 7) / 8
        sizes = np.where(exponents == 0, fractions, 1 + fractions) * 2.0 ** (np.maximum(exponents, 1) - 7)
        return np.where(codes & 128, -sizes, sizes).astype(np.float32) * blocks[:, 32:].copy().view(np.float32)


def finite_blocks(name, count, rng):
    """Random bytes, so the scales span their whole range. In a third of the blocks most bytes are extreme."""
    blocks = rng.integers(0, 256, (2 * count, block_size(name)[1]), np.uint8)
    extremes = rng.choice(np.array([0, 1, 0x7B, 0x7F, 0x80, 0xFB, 0xFF], np.uint8), blocks[::3].shape)
    blocks[::3] = np.where(rng.random(extremes.shape) < 0.8, extremes, blocks[::3])
    return blocks[np.abs(plain_values(name, blocks)).max(axis=1) < 3e38][:count]


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize(("rows", "columns"), [(ROWS, COLUMNS), (11, 544)])
def test_tiles_decode_to_the_stored_values(pack_and_decode, name, rows, columns):
    values, block_bytes = block_size(name)
    across = -(-columns // values)
    blocks = finite_blocks(name, rows * across, np.random.default_rng(rows))
    wanted = np.zeros((ROWS, COLUMNS), np.float32)
    wanted[:rows, : across * values] = plain_values(name, blocks).reshape(rows, -1)

    exact, fast, size = pack_and_decode(name, blocks.reshape(rows, -1), columns)
    np.testing.assert_array_equal(exact, wanted)
    assert size <= 1.04 * ROWS * COLUMNS / values * block_bytes

    # The scale, the base and the result are each rounded to 8 bits, and the first two may be twice the largest value.
    # The smallest values are rounded to bf16's subnormals, which FP8 multiplies by up to 480.
    wanted, fast = (a.astype(np.float64).reshape(-1, min(values, 32)) for a in (wanted, fast))
    if name in ("MXFP4", "BF16"):
        np.testing.assert_array_equal(fast, wanted)
    elif name in ("FP8", "F16", "F32"):
        np.testing.assert_allclose(fast, wanted, rtol=1.01 * 2**-8, atol=2.0**-125)
    else:
        assert (np.abs(fast - wanted) <= 4 * 2**-8 * np.abs(wanted).max(axis=1, keepdims=True)).all()
