"""The GPU under test. HEADRACE_TEST_GPU names another card, or `cpu` to try the tests themselves with no card."""

import functools
import os

import pytest

from support.library import HeadraceError
from support.operators import Device

GPU = os.environ.get("HEADRACE_TEST_GPU", "cuda")
ON_GPU = pytest.param(GPU, marks=pytest.mark.gpu, id="gpu")  # for a test that takes a device
_UNLESS_WEBGPU = pytest.mark.skipif(GPU.startswith("webgpu"), reason="WebGPU has no placement")
ON_GPU_BESIDE_CPU = pytest.param(GPU, marks=[pytest.mark.gpu, _UNLESS_WEBGPU], id="gpu")


@functools.cache
def why_unusable():
    """None if the device opens."""
    try:
        Device(GPU).close()
    except HeadraceError as error:
        return str(error)
    return None


def require():
    if reason := why_unusable():
        if os.environ.get("HEADRACE_REQUIRE_GPU"):
            pytest.fail(f"no GPU works: {reason}", pytrace=False)
        pytest.skip(f"no GPU works: {reason}")
