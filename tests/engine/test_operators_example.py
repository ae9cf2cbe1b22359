"""examples/operators.c does what its opening comment says."""

import subprocess

import pytest
from support import BUILD


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_the_planted_token_wins(device):
    done = subprocess.run([BUILD / "example_operators", device], capture_output=True, text=True, check=True)
    assert done.stdout.startswith(f"{device} chose token 42, with probability 0.9")
