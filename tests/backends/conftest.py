"""Fixtures for the tests of the back ends."""

import numpy as np
import pytest


@pytest.fixture
def normal():
    """Draws seeded f32 arrays of a shape."""
    generator = np.random.default_rng(1)
    return lambda *shape: generator.standard_normal(shape, np.float32)
