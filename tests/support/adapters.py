"""Random LoRA adapters as PEFT saves them, and the models that merging them into the weights gives."""

import json
import math
import re
import shutil
import struct

import numpy as np
import pytest

from support import faithful, tiny_models
from support.library import HeadraceError, Model

RANK, ALPHA = 6, 9
# Every projection in a layer, but for experts and their routers, which PEFT does not see as modules.
PEFT_TARGET = re.compile(r"(?!.*(expert|vis|audio|mtp|router)).*\.\d+\..*(proj\w*|c_attn|c_fc|_gate)\.weight")


def random_pair(seed, outputs, inputs, rank):
    a = tiny_models.random_values(f"{seed} a", (rank, inputs), 1 / math.sqrt(inputs))
    return a, tiny_models.random_values(f"{seed} b", (outputs, rank), 0.25 / math.sqrt(rank))


def read_safetensors(path):
    """Floats come as f32."""
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            kind = {"F32": "<f4", "F16": "<f2", "BF16": "<u2", "I32": "<i4", "U8": "u1"}[entry["dtype"]]
            values = np.frombuffer(data[start:][slice(*entry["data_offsets"])], kind).reshape(entry["shape"])
            if entry["dtype"] == "BF16":
                values = (values.astype(np.uint32) << 16).view(np.float32)
            tensors[name] = values.astype(np.float32) if "F" in entry["dtype"] else values
    return tensors


def is_transposed(name):
    return ".c_" in name  # GPT-2's


def write_peft(folder, model, target=PEFT_TARGET, rank_of=lambda _: RANK, edit=None, dtype="F32", **settings):
    """Writes an adapter for the folder `model`, and gives B times A for each weight.

    `edit(tensors)` may change what is written, to make a faulty one.
    """
    tensors, products = {}, {}
    for name, weight in read_safetensors(model / "model.safetensors").items():
        if weight.ndim == 2 and re.fullmatch(target, name):
            shape = weight.T.shape if is_transposed(name) else weight.shape
            a, b = random_pair(folder.name + name, *shape, rank_of(name))
            module = "base_model.model." + name.removesuffix(".weight")
            tensors |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
            products[name] = (b @ a).T if is_transposed(name) else b @ a
    if edit:
        edit(tensors)
    folder.mkdir()
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": ALPHA, "use_dora": False, "modules_to_save": None}
    (folder / "adapter_config.json").write_text(json.dumps(config | settings, indent=2))
    tiny_models.write_safetensors(folder / "adapter_model.safetensors", tensors, dtype)
    return products


def merge_folder(folder, model, *changes):
    """Copies a model, and adds to its weights each of `changes`: products, and a scale or a function of their names."""
    shutil.copytree(model, folder)
    weights = read_safetensors(model / "model.safetensors")
    for products, scale in changes:
        for name, product in products.items():
            weights[name] = weights[name] + (scale(name) if callable(scale) else scale) * product
    tiny_models.write_safetensors(folder / "model.safetensors", weights, "F32")
    return folder


def logits(path, **options):
    with Model(path, **options) as model:
        return model.logits(faithful.TOKENS[:70])


def assert_refused(model, adapter, status, words):
    with pytest.raises(HeadraceError) as caught:
        Model(model, loras=[adapter])
    assert caught.value.status == status, caught.value
    assert str(adapter) in str(caught.value)
    assert words in str(caught.value)
