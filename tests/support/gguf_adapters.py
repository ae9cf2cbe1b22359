"""Random LoRA adapters in GGUF, and the files that merging them gives."""

import re

import gguf

from support import gguf_files
from support.adapters import RANK, random_pair

GGUF_TARGET = re.compile(r"blk\.\d+\.(?!.*(_exps|conv1d|gate_inp)).*\.weight")


def write_gguf(path, model, rank=RANK, kind=gguf.GGMLQuantizationType.F32, **values):
    """Writes an adapter for the GGUF file `model`, and gives B times A for each weight."""
    writer = gguf.GGUFWriter(path, gguf_files.metadata(model)["general.architecture"])
    for key, value in ({"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": 9.0} | values).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    products = {}
    for name, tensor in gguf_files.tensors(model).items():
        if len(tensor.shape) == 2 and GGUF_TARGET.fullmatch(name):
            pair = random_pair(path.name + name, *map(int, tensor.shape[::-1]), rank)
            a, b = (gguf.quantize(half, kind) for half in pair)
            writer.add_tensor(f"{name}.lora_a", a, raw_dtype=kind)
            writer.add_tensor(f"{name}.lora_b", b, raw_dtype=kind)
            products[name] = gguf.dequantize(b, kind) @ gguf.dequantize(a, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return products


def merge_gguf(path, model, products, scale):
    weights = gguf_files.tensors(model)
    merged = {name: gguf_files.values(weights[name]) + scale * product for name, product in products.items()}
    return gguf_files.rewrite(model, path, tensors=merged)
