"""Opening a model and running it, at the edges: memory, damaged weights, and a full context."""

import json
import math
import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import BUILD, library, tiny_models
from support.library import HeadraceError, Model, Sampling
from support.sequences import Sequence
from support.tiny_models import VOCABULARY, random_tokens


def test_a_model_too_large_for_memory_is_refused_before_loading(tmp_path):
    """Its weights are a sparse file of 1.65 TB: a small model's, with two widths stretched."""
    small, large = {"hidden_size": 24, "intermediate_size": 24, "head_dim": 16, "num_hidden_layers": 64}, 2**16
    tiny_models.write(
        tmp_path, "llama3", lambda config, _: config.update(hidden_size=large, intermediate_size=large), **small
    )
    header, end = {}, 0
    for name, values in tiny_models.llama_weights(tiny_models.LLAMA | small).items():
        shape = [large if size == 24 else size for size in values.shape]
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end := end + 2 * math.prod(shape)]}
    text = json.dumps(header).encode()
    with open(tmp_path / "model.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + end)
    try:
        with pytest.raises(HeadraceError, match=r"need 165\d{4}\.\d MB of memory, but the cpu device has [\d.]+ MB"):
            Model(tmp_path)
        with pytest.raises(HeadraceError, match=r"need 87\d{4}\.\d MB"):  # 34 bytes for each 64
            Model(tmp_path, quantize="q8_0")
    finally:
        (tmp_path / "model.safetensors").unlink()


@pytest.mark.oracle
@pytest.mark.parametrize(("mix", "at_load"), [(None, False), ("q8_0", False), ("q8_0", True)])
def test_peak_memory_is_the_weights_the_kv_in_use_and_100_mb(real_model, tmp_path, mix, at_load):
    folder = real_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    path = library.quantize(folder, tmp_path / "model.gguf", mix) if mix else folder
    digits, model = 600, library.describe(path)  # each is a token, so they fill a step
    source = [folder, "--quantize", mix] if at_load else [path]
    command = [BUILD / "headrace", "chat", *source, "-n", "8", "--ignore-eos", "--device", "cpu"]
    # A chat waits after its reply, so its own peak can be read. That of a finished child would include ours.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as chat:
        chat.stdin.write(b"7" * digits + b"\n")
        assert chat.stdout.readline()
        peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{chat.pid}/status").read_text())[1])
        chat.communicate()
    assert 0 < peak - model["weight_bytes"] - digits * model["kv_bytes_per_token"] <= 100e6


def test_info_counts_the_weights_and_the_pages_in_use(tmp_path):
    sizes = {}
    tiny_models.write(
        tmp_path, "llama3", edit=lambda _, tensors: sizes.update({k: v.nbytes for k, v in tensors.items()})
    )
    with Model(tmp_path, context=200, batch=10**9) as model, Sequence(model) as sequence:
        info = model.info
        assert (info.vocabulary, info.context, info.batch, info.kv_bytes) == (VOCABULARY, 200, 8192, 0)
        assert info.weight_bytes == sum(sizes.values())
        assert info.bytes_per_token == info.weight_bytes - sizes["model.embed_tokens.weight"] + 64 * 4
        sequence.logits(random_tokens(65), 1)
        layers, kv_width = 2, 32
        assert model.info.kv_bytes == 128 * layers * 2 * kv_width * 4


@pytest.mark.parametrize("precision", ["fast", "exact"])
@pytest.mark.parametrize("tensor", ["lm_head.weight", "model.layers.0.mlp.up_proj.weight"])
@pytest.mark.parametrize("temperature", [0, 1])
def test_a_nan_in_the_logits_is_an_error(tmp_path, precision, tensor, temperature):
    tiny_models.write(tmp_path, "llama3", edit=lambda _, tensors: np.put(tensors[tensor], 777, np.nan))
    with Model(tmp_path, precision=precision) as model, pytest.raises(HeadraceError, match="NaN") as raised:
        model.generate(random_tokens(5), temperature=temperature)
    assert raised.value.status == "numeric"


def test_a_reply_ends_at_the_last_learned_position(tmp_path):
    tiny_models.write(tmp_path, "gpt2")
    with Model(tmp_path) as model, Sequence(model) as sequence:
        for length, count in ((500, 12), (511, 1), (512, 1)):
            pieces = sequence.reply(random_tokens(length), Sampling(ignore_end=True))
            assert [piece.finish for piece in pieces] == [0] * (count - 1) + [4]
        with pytest.raises(HeadraceError, match="513 tokens, but the context holds 512"):
            sequence.start(random_tokens(513), None)


def test_the_example_prints_what_the_command_does(tmp_path, headrace):
    tiny_models.write(tmp_path, "llama")
    (tmp_path / "chat_template.jinja").write_text("{{ messages[0].content }}")
    (tmp_path / "generation_config.json").write_text('{"max_new_tokens": 20}')
    found = subprocess.run([BUILD / "example_generate", tmp_path], capture_output=True, check=True).stdout.decode()
    reply = json.loads(headrace("run", tmp_path, "-p", "What is the capital of France?", "--json").stdout)
    assert found == reply["text"] + "\n" and len(found) > 5


@pytest.mark.parametrize(("name", "settings"), [("mistral", {}), ("qwen35", {"layer_types": ["linear_attention"]})])
def test_32768_tokens_leave_only_a_window_or_a_state_and_their_snapshots(tiny_model, name, settings):
    narrow = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "max_position_embeddings": 32768}
    path = tiny_model(name, **narrow | settings)
    chat = [2 if i % 1000 == 999 else token for i, token in enumerate(random_tokens(32768))]
    found = library.describe(path)
    one_copy = found.get("state_bytes") or 2 * 64 * found["kv_bytes_per_token"]  # a window of 48 spans two pages
    with Model(path, precision="fast") as model, Sequence(model) as sequence:
        sequence.logits(chat, 1)
        assert 6 * one_copy // 2 <= model.info.kv_bytes <= 7 * one_copy
        assert sequence.reply([*chat[:32000], 5, 6], Sampling(max_tokens=1))[0].cached_tokens >= 32000
