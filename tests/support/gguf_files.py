"""Reading and rewriting GGUF files with the `gguf` package, so that neither end is our own code."""

import gguf


def tensors(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def types(path):
    return {name: tensor.tensor_type.name for name, tensor in tensors(path).items()}


def values(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type)


def metadata(path):
    return {key: field.contents() for key, field in gguf.GGUFReader(path).fields.items() if not key.startswith("GGUF.")}


def rewrite(source, path, replaced=None, alignment=None, tensors_in_shard=0):
    """Copies a file. `replaced` maps the names of tensors to their new rows of bytes and their types."""
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents(), split_max_tensors=tensors_in_shard)
    if alignment:
        writer.add_custom_alignment(alignment)
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    for tensor in reader.tensors:
        data, kind = (replaced or {}).get(tensor.name, (tensor.data, tensor.tensor_type))
        writer.add_tensor(tensor.name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
