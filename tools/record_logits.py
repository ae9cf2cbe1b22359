#!/usr/bin/env python3
"""Record what transformers computes for each tiny model, so that `make test` needs no PyTorch.

Run it after changing a variant, with the starts of the names to record, or with none for all.
It needs the packages of `make test-oracles`.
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
    names = [name for name in tiny_models.VARIANTS if name.startswith(tuple(sys.argv[1:]) or "")]
    if not names:
        sys.exit(f"no variant's name starts so; they are {', '.join(tiny_models.VARIANTS)}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            model = faithful.load_oracle(name, tiny_models.write(Path(scratch) / name, name))
            logits = faithful.transformers_logits(model, faithful.TOKENS)
            np.save(faithful.RECORDED / f"{name}.npy", faithful.sketch(logits))
    print(f"wrote {len(names)} models to {faithful.RECORDED}")


if __name__ == "__main__":
    main()
