"""Reading and rewriting GGUF files with the `gguf` package, so that neither end is our own code."""

import gguf
import numpy as np


def tensors(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def types(path):
    return {name: tensor.tensor_type.name for name, tensor in tensors(path).items()}


def values(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type)


def metadata(path):
    return {key: field.contents() for key, field in gguf.GGUFReader(path).fields.items() if not key.startswith("GGUF.")}


def rewrite(source, path, values=None, tensors=None, alignment=None, tensors_in_shard=0):
    """Copies a file with changes. A value or tensor of None is removed. A tensor is an array, or bytes and a type."""
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(path, "", split_max_tensors=tensors_in_shard)
    writer.kv_data[0].clear()
    if alignment:
        writer.add_custom_alignment(alignment)
    values = values or {}
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key not in values:
            writer.add_key_value(key, field.contents(), *field.types)
    for key, value in values.items():
        if value is not None:
            wide = type(value) is int and abs(value) >= 2**31
            writer.add_key_value(key, value, gguf.GGUFValueType.INT64 if wide else gguf.GGUFValueType.get_type(value))
    kept = {tensor.name: (tensor.data, tensor.tensor_type) for tensor in reader.tensors}
    for name, tensor in (kept | (tensors or {})).items():
        if tensor is not None:
            data, kind = (tensor, None) if isinstance(tensor, np.ndarray) else tensor
            writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
