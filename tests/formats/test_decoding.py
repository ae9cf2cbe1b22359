"""Files that the `gguf` and `safetensors` packages wrote. Converting one to F32 shows the bits that we decode."""

import json
import shutil

import gguf
import numpy as np
import pytest
import safetensors.numpy
from support import gguf_files, library, tiny_models
from support.operators import CODEBOOK_TYPES, TYPES, Device, Stored, store

Type = gguf.GGMLQuantizationType
WIDE = tiny_models.WIDE | {"num_hidden_layers": 1}
READ = TYPES + CODEBOOK_TYPES
MATRIX = "blk.0.ffn_up.weight"


def random_rows(kind):
    """256 rows of 256 values, from random bytes. Blocks that hold NaN or infinity, which are refused, are cleared."""
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(kind).integers(0, 256, (65536 // block_values, block_bytes), np.uint8)
    if block_bytes == 2:
        blocks = np.arange(65536, dtype="<u2").view(np.uint8).reshape(-1, 2)
    with np.errstate(all="ignore"):
        blocks[~np.isfinite(gguf.dequantize(blocks, kind)).all(-1)] = 0
    return blocks.reshape(256, -1)


@pytest.mark.parametrize("name", READ)
def test_each_type_decodes_to_the_bits_of_the_gguf_package(name, tiny_gguf, tmp_path):
    rows = random_rows(Type[name])
    assert np.count_nonzero(rows) > 0.85 * rows.size
    source = gguf_files.rewrite(tiny_gguf(**WIDE), tmp_path / "in.gguf", tensors={MATRIX: (rows, Type[name])})
    decoded = gguf_files.tensors(library.quantize(source, tmp_path / "out.gguf", "f32"))[MATRIX].data
    assert decoded.tobytes() == gguf.dequantize(rows, Type[name]).tobytes()


@pytest.mark.parametrize("name", READ)
def test_the_cpu_kernels_decode_the_same_values(name):
    """They have decoders of their own, for one token and for many. A product with the identity shows each weight."""
    rows = random_rows(Type[name])
    weight = Stored(Type[name], rows, gguf.dequantize(rows, Type[name]))
    identity = np.eye(256, dtype=np.float32)
    with Device("cpu") as cpu:
        np.testing.assert_array_equal(cpu.matmul(weight, identity, alpha=1).T, weight.values)
        for column in range(0, 256, 17):
            np.testing.assert_array_equal(cpu.matmul(weight, identity[[column]], alpha=1)[0], weight.values[:, column])


@pytest.mark.parametrize("name", CODEBOOK_TYPES)
def test_every_point_of_a_codebook_is_that_of_the_gguf_package(name):
    """Random blocks this many leave no point out. The reference uses the plain decoder."""
    rows = np.random.default_rng(1).integers(0, 256, (1536, gguf.GGML_QUANT_SIZES[Type[name]][1]), np.uint8)
    rows[:, -1 if name == "IQ1_M" else 1] = 0x2C  # the unit's exponent
    weight = Stored(Type[name], rows, gguf.dequantize(rows, Type[name]))
    x = np.random.default_rng(2).uniform(1, 2, (1, 256)).astype(np.float32)
    for device_name in ["reference", "cpu"]:
        with Device(device_name) as device:
            error = device.matmul(weight, x, alpha=1) - x.astype(np.float64) @ weight.values.T
        assert (np.abs(error) < 1e-3 * np.abs(weight.values).max(axis=1)).all()


@pytest.mark.parametrize("name", CODEBOOK_TYPES)
def test_a_codebook_type_is_only_read(name):
    with pytest.raises(library.HeadraceError, match=f"reads {name} but cannot write it: use Q2_K") as refusal:
        store(np.ones(256), name)
    assert refusal.value.status == "unsupported"


@pytest.mark.parametrize("kind", [kind for kind in Type if kind.name not in READ], ids=lambda kind: kind.name)
def test_every_other_type_is_refused_by_name(kind, tiny_gguf, tmp_path):
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    rows = np.zeros((256, 256 // block_values * block_bytes), np.uint8)
    source = shutil.copy(tiny_gguf(**WIDE), tmp_path)
    reader = gguf.GGUFReader(source, "r+")
    entry = next(tensor for tensor in reader.tensors if tensor.name == MATRIX).field
    # The matrix takes the new type, and moves to the end of the file, where its size is the file's.
    start = len(reader.data)
    entry.parts[4][0], entry.parts[5][0] = kind, start - reader.data_offset
    reader.data.flush()
    with pytest.raises(library.HeadraceError, match="cut short") as cut:
        library.describe(source)
    if kind != Type.Q8_1:  # the package still has its first layout; it is a type for activations, not for files
        assert f"needs {start + rows.nbytes};" in str(cut.value)

    with open(source, "ab") as file:
        file.write(rows.tobytes())
    with pytest.raises(library.HeadraceError, match=rf"{MATRIX}.*\b{kind.name}\b") as refusal:
        library.quantize(source, tmp_path / "out.gguf", "f32")
    assert refusal.value.status == "unsupported"


def logits(path):
    with library.Model(path, precision="fast") as model:
        return model.logits(tiny_models.random_tokens(5)).tobytes()


@pytest.mark.parametrize("alignment", [1, 8, 64, 4096])
def test_alignment_changes_nothing(alignment, tiny_gguf, tmp_path):
    original = tiny_gguf("llama", "q8_0")
    source = gguf_files.rewrite(original, tmp_path / "in.gguf", alignment=alignment)
    assert library.quantize(source, tmp_path / "out.gguf", "q8_0").read_bytes() == original.read_bytes()
    assert logits(source) == logits(original)


def test_gguf_shards_change_nothing(tiny_gguf, tmp_path):
    original = tiny_gguf("llama", "q8_0")
    gguf_files.rewrite(original, tmp_path / "modèle à part.gguf", tensors_in_shard=7)
    shards = sorted(tmp_path.iterdir())
    assert len(shards) == 3
    for shard in shards:
        assert library.quantize(shard, tmp_path / "out.gguf", "q8_0").read_bytes() == original.read_bytes()
        assert logits(shard) == logits(original)


def test_safetensors_shards_and_odd_headers_change_nothing(tiny_model, tiny_gguf, tmp_path, headrace):
    folder = shutil.copytree(tiny_model("gpt2"), tmp_path / "modèle à part")
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    places = {name: f"model-{i % 3 + 1:05}-of-00003.safetensors" for i, name in enumerate(weights)}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    for padding, shard in enumerate(sorted(set(places.values())), 1):
        data = safetensors.numpy.save({name: weights[name] for name in weights if places[name] == shard})
        length = int.from_bytes(data[:8], "little")
        header = (length + padding).to_bytes(8, "little") + data[8 : 8 + length] + b" " * padding
        (folder / shard).write_bytes(header + data[8 + length :])
    for path in folder.glob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes()), indent=1), encoding="utf-16", newline="\r\n")

    headrace("quantize", folder / shard, tmp_path / "out.gguf", "--type", "f32")
    assert (tmp_path / "out.gguf").read_bytes() == tiny_gguf("gpt2").read_bytes()
    assert logits(folder / shard) == logits(tiny_model("gpt2"))
