#!/usr/bin/env python3
"""Record what sentence-transformers gives for each tiny embedder and reranker, so that `make test` needs no PyTorch.

Run it after changing tests/support/embedders.py. It needs the packages of `make test-oracles`.
"""

import importlib
import sys
import tempfile
from pathlib import Path

import numpy as np


def main() -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
    embedders = importlib.import_module("support.embedders")
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: embedders.write(Path(scratch) / name, name) for name in embedders.SPECS}
        results = {name: embedders.oracle_results(folder, name) for name, folder in folders.items()}
    np.savez_compressed(embedders.RECORDED, **results)
    print(f"wrote {len(results)} models to {embedders.RECORDED}")


if __name__ == "__main__":
    main()
