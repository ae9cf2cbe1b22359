"""`quantize` beside llama-quantize: the same types, no more error, and files that llama.cpp runs.

With `pytest -s`, the errors are printed.
"""

import json
import subprocess

import gguf
import numpy as np
import pytest
from support import gguf_files, library, tiny_models
from support.llama_cpp import ask_llama_server, centred, llama_cpp_logits
from support.operators import CODEBOOK_TYPES, TYPES, relative_error

pytestmark = pytest.mark.oracle

QUANTIZED = ["q4_0", "q5_0", "q8_0", "q4_k_s", "q4_k_m", "q5_k_s", "q5_k_m", "q6_k"]
QUANTIZED += ["q4_1", "q5_1", "q2_k", "q3_k_s", "q3_k_m", "q3_k_l", "iq4_nl", "iq4_xs"]
MIXTRAL = {"num_local_experts": 8, "head_dim": 64}
SMOLLM, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"


@pytest.fixture
def quantize_both(llama_cpp, tmp_path):
    def run(source, name):
        theirs = tmp_path / "theirs.gguf"
        done = subprocess.run([llama_cpp("llama-quantize"), source, theirs, name, "1"], capture_output=True)
        if b"no tensor type fallback is defined" in done.stderr:
            pytest.skip(f"this llama-quantize is too old to fall back from {name} on rows that are no multiple of 32")
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return library.quantize(source, tmp_path / "ours.gguf", name), theirs

    return run


def layers_of(count, hidden, ffn):
    return {"num_hidden_layers": count, "hidden_size": hidden, "intermediate_size": ffn}


@pytest.mark.parametrize(
    ("variant", "sizes", "names"),
    [
        ("llama3", layers_of(9, 256, 32), [*QUANTIZED, "q3_k", "q4_k", "q5_k", "f16", "bf16", "f32"]),
        ("gemma3", layers_of(18, 64, 256), ["q4_k_s", "q4_k_m", "q5_k_m", "q3_k_m", "q2_k", "iq4_xs"]),
        ("llama", layers_of(2, 256, 50), ["q4_k_m"]),
        ("llama", layers_of(2, 256, 50), ["q4_0"]),
        ("gpt2", {"n_layer": 5, "n_embd": 256, "n_inner": 32}, ["q4_k_m", "q4_k_s", "q4_0", "f16"]),
        ("llama", layers_of(80, 256, 32) | {"head_dim": 8}, ["q4_k_m", "q3_k_s"]),
        ("llama", layers_of(2, 256, 32) | {"num_key_value_heads": 1}, ["q2_k", "iq4_xs"]),
        ("mixtral", layers_of(2, 256, 256) | MIXTRAL, ["q2_k", "q3_k_l", "q4_k_m", "q5_0", "mxfp4_moe"]),
        ("gemma4_e2b", {}, ["q4_k_m", "q8_0"]),
        ("gemma4_experts", {}, ["q4_k_m", "q4_k_s"]),
        ("qwen35_moe", {}, ["q2_k", "q4_k_m", "mxfp4_moe"]),
    ],
)
def test_each_tensor_has_the_type_that_llama_quantize_gives_it(variant, sizes, names, tiny_gguf, quantize_both):
    for name in names:
        ours, theirs = quantize_both(tiny_gguf(variant, **sizes), name)
        assert gguf_files.types(ours) == gguf_files.types(theirs), name


def read_weights(path, wanted):
    """The package's numpy loader has no BF16."""
    data = np.memmap(path, mode="r")
    start = 8 + int(data[:8].view("<u8")[0])
    header = json.loads(bytes(data[8:start]))
    for name in wanted:
        entry = header[name]
        raw = data[start:][slice(*entry["data_offsets"])]
        bits = raw.view("<u2").astype("<u4") << 16 if entry["dtype"] == "BF16" else raw
        yield name, bits.view("<f4").reshape(entry["shape"])


@pytest.mark.parametrize(
    ("model", "variant", "sizes"),
    [
        (GPT2, "gpt2", {"n_embd": 768, "n_head": 12, "n_inner": 768}),
        (SMOLLM, "llama3", layers_of(2, 576, 768) | {"num_attention_heads": 9, "num_key_value_heads": 3}),
    ],
)
def test_no_real_tensor_has_more_error_than_llama_quantize_leaves(
    model, variant, sizes, real_model, quantize_both, tmp_path
):
    def take_real_weights(config, tensors):
        """Two layers, with part of the FFN and of the vocabulary, keep the test short."""
        config["tie_word_embeddings"] = True
        tensors.pop("lm_head.weight", None)
        matrices = [name for name in tensors if tensors[name].ndim == 2]
        for name, real in read_weights(real_model(model) / "model.safetensors", matrices):
            tensors[name] = real[tuple(map(slice, tensors[name].shape))]

    folder = tiny_models.write(tmp_path / "model", variant, take_real_weights, **sizes)
    source = library.quantize(folder, tmp_path / "source.gguf", "f32")
    exact = gguf_files.tensors(source)
    ratios = {}
    for name in ["q4_0", "q5_0", "q8_0", "q4_k_s", "q5_k_s", "q6_k", "q4_1", "q2_k", "iq4_xs"]:
        ours, theirs = map(gguf_files.tensors, quantize_both(source, name))
        for key, tensor in ours.items():
            errors = [np.linalg.norm(gguf_files.values(side) - exact[key].data) for side in (tensor, theirs[key])]
            assert errors[0] <= errors[1], (name, key)
            if errors[1] > 0 and tensor.tensor_type == theirs[key].tensor_type:
                ratios.setdefault(tensor.tensor_type.name, []).append(errors[0] / errors[1])
    assert len(ratios) >= 10
    for kind, found in sorted(ratios.items()):
        print(f"{model} {kind}: {min(found):.3f} to {max(found):.3f} of llama-quantize's RMS error")


@pytest.mark.parametrize(("model", "name"), [(SMOLLM, "q4_k_m"), (GPT2, "q8_0")])
def test_llama_cpp_runs_a_real_model(model, name, real_model, llama_cpp, tmp_path):
    path = library.quantize(real_model(model), tmp_path / "model.gguf", name)
    body = {"prompt": "Sunday, Monday, Tuesday, Wednesday,", "n_predict": 4, "temperature": 0}
    assert "Thursday, Friday" in ask_llama_server(llama_cpp("llama-server"), path, "/completion", body)["content"]


@pytest.mark.parametrize("name", [*QUANTIZED, "f16", "bf16", "f32"])
def test_llama_cpp_decodes_every_type_as_we_do(name, tiny_gguf, llama_cpp, tmp_path):
    path, theirs = tiny_gguf("llama3", name, **layers_of(2, 256, 256)), tmp_path / "theirs.gguf"
    command = [llama_cpp("llama-quantize"), "--allow-requantize", path, theirs, "f32", "1"]
    subprocess.run(command, check=True, capture_output=True)
    ours = gguf_files.tensors(library.quantize(path, tmp_path / "ours.gguf", "f32"))
    for key, tensor in gguf_files.tensors(theirs).items():
        assert np.array_equal(tensor.data, ours.pop(key).data), key
    assert not ours


def write_importance(source, path):
    """llama-quantize writes the smallest types only with a matrix of importance. Here all columns count alike."""
    writer = gguf.GGUFWriter(path, "imatrix")
    writer.add_array("imatrix.datasets", ["none"])
    writer.add_uint32("imatrix.chunk_count", 1)
    writer.add_uint32("imatrix.chunk_size", 1)
    for name, tensor in gguf_files.tensors(source).items():
        writer.add_tensor(f"{name}.in_sum2", np.ones((1, tensor.shape[0]), np.float32))
        writer.add_tensor(f"{name}.counts", np.ones((1, 1), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_a_file_of_llama_quantize_with_every_type_runs_as_in_llama_cpp(tiny_gguf, llama_cpp, tmp_path):
    source, mixed, decoded = tiny_gguf("llama3", **layers_of(3, 256, 256)), tmp_path / "mixed", tmp_path / "decoded"
    kinds = CODEBOOK_TYPES + TYPES[3:]
    roles = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    choices = [f"blk.{i // len(roles)}.{roles[i % len(roles)]}={kind}" for i, kind in enumerate(kinds)]
    options = [word for choice in choices for word in ("--tensor-type", choice)]
    options += ["--imatrix", write_importance(source, tmp_path / "importance.gguf"), source, mixed, "q4_0"]
    for arguments in (options, ["--allow-requantize", mixed, decoded, "f32"]):
        subprocess.run([llama_cpp("llama-quantize"), *arguments, "1"], check=True, capture_output=True)
    assert set(gguf_files.types(mixed).values()) == {"F32", *kinds}

    # llama.cpp rounds the activations of a quantised matrix, so it runs its own decoding of the file.
    tokens, wanted = llama_cpp_logits(llama_cpp("llama-perplexity"), decoded, tmp_path)
    for precision, tolerance in [("exact", 1e-3), ("fast", 0.05)]:
        with library.Model(mixed, precision=precision) as model:
            found = model.logits(tokens)[len(tokens) // 2 : -1]
        assert relative_error(centred(found), centred(wanted)) < tolerance
