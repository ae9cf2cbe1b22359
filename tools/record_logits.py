#!/usr/bin/env python3
"""Record what transformers computes for each tiny model, so that `make test` needs no PyTorch.

Run it after changing tests/support/tiny_models.py. It needs the packages of `make test-oracles`.
"""

import importlib
import sys
import tempfile
from pathlib import Path

import numpy as np


def main() -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
    faithful = importlib.import_module("support.faithful")
    tiny_models = importlib.import_module("support.tiny_models")
    sketches = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in tiny_models.VARIANTS:
            model = faithful.load_transformers(tiny_models.write(Path(scratch) / name, name))
            sketches[name] = faithful.sketch(faithful.transformers_logits(model, faithful.TOKENS))
    np.savez(faithful.RECORDED, **sketches)
    print(f"wrote {len(sketches)} models to {faithful.RECORDED}")


if __name__ == "__main__":
    main()
