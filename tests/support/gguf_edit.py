"""Copies a GGUF file with changes, through the gguf package."""

import gguf
import numpy as np


def rewrite(path, out_path, values=None, tensors=None):
    """A value or tensor of None is removed. A tensor is an array, or raw bytes and their type."""
    reader = gguf.GGUFReader(path)
    writer = gguf.GGUFWriter(out_path, "")
    writer.kv_data[0].clear()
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
    return out_path
