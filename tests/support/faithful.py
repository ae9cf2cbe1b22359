"""Comparing logits with those of transformers, live or as recorded by tools/record_logits.py."""

import numpy as np

from support import ROOT, tiny_models

RECORDED = ROOT / "tests/models/recorded"
TOLERANCE = 1e-4
TOKENS = tiny_models.random_tokens(150)  # past every window, and into a third KV page
SKETCH_WIDTH = 4


def load_transformers(folder):
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()


def load_oracle(name, folder):
    return (tiny_models.VARIANTS[name].oracle or load_transformers)(folder)


def transformers_logits(model, tokens, first_position=0):
    import torch

    positions = torch.arange(len(tokens))[None] + first_position
    with torch.no_grad():
        return model(torch.tensor([tokens]), position_ids=positions, use_cache=False).logits[0].numpy()


def sketch(logits):
    """A few sums of each row, with random signs. Every logit counts, and a difference keeps its norm on average."""
    bits = tiny_models.random_bits("sketch", logits.shape[1] * SKETCH_WIDTH).reshape(-1, SKETCH_WIDTH)
    signs = np.where(bits >> np.uint64(63), 1.0, -1.0)
    return (logits.astype(np.float64) @ signs / np.sqrt(SKETCH_WIDTH)).astype(np.float32)


def worst_error(found, expected, scale=None):
    """The largest, over positions, of the difference's norm over that of `scale`, which defaults to `expected`."""
    norms = np.linalg.norm(expected if scale is None else scale, axis=1)
    return np.max(np.linalg.norm(found - expected, axis=1) / norms)


def assert_same_bits(found, wanted):
    np.testing.assert_array_equal(found.view(np.uint32), wanted.view(np.uint32))


def error_from_record(name, logits):
    """The same error for a tiny model's logits after TOKENS, as its recorded sketch shows it."""
    return worst_error(sketch(logits), np.load(RECORDED / f"{name}.npy"), scale=logits)
