"""The benchmark's random models: their blocks are valid, their sizes are the real ones, and their routing is uneven."""

import importlib
import json
import subprocess

import gguf
import numpy as np
import pytest
from support import ROOT

TWINS = [("tiny-gpt-oss", "mxfp4"), ("tiny-qwen3", "q4_k_m"), ("tiny-qwen3.5", "q4_k_m")]


@pytest.fixture
def synth(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    return importlib.import_module("synth_gguf")


def test_random_blocks_of_every_type_are_centred_and_small(synth):
    for name, kind in synth.TYPES.items():
        blocks = synth.random_blocks(name, 32768 // kind.values, 0.02, np.random.default_rng(0))
        values = gguf.dequantize(blocks, gguf.GGMLQuantizationType[name.upper()])
        assert gguf.GGMLQuantizationType(kind.number).name == name.upper() and values.size == 32768
        assert abs(values.mean()) < 0.002 and 0.016 < values.std() < 0.024, name


@pytest.mark.parametrize(
    ("shape", "billions"), [("gpt-oss-20b", 20.91), ("qwen3-30b-a3b", 30.53), ("qwen3.5-35b-a3b", 34.66)]
)
def test_a_shape_has_the_parameters_of_its_model(synth, shape, billions):
    tensors = synth.list_tensors(synth.SHAPES[shape], "bf16")
    assert sum(np.prod(dims) for _, dims, _ in tensors) / 1e9 == pytest.approx(billions, abs=0.005)


def test_a_router_favours_some_experts_and_uses_most(synth):
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((512, 256)) @ synth.special_values("blk.0.ffn_gate_inp.weight", (256, 128), rng).T
    counts = np.bincount(np.argsort(scores)[:, -8:].ravel(), minlength=128)
    assert 3 < counts.max() / counts.mean() < 8 and 0.75 < (counts > 0).mean() < 1


@pytest.mark.parametrize(("shape", "mix"), TWINS)
def test_the_shapes_with_experts_run(synth, headrace, tmp_path, shape, mix):
    synth.write(tmp_path / "model.gguf", shape, synth.SHAPES[shape], mix)
    done = headrace("run", tmp_path / "model.gguf", "--raw", "-p", "777", "-n", 2, "--seed", 1, "--json")
    logprobs = json.loads(done.stdout)["logprobs"]
    assert len(logprobs) == 2 and np.isfinite(logprobs).all()


@pytest.mark.oracle
@pytest.mark.parametrize(("shape", "mix"), TWINS)
def test_llama_cpp_runs_the_shapes_with_experts(synth, llama_cpp, tmp_path, shape, mix):
    synth.write(tmp_path / "model.gguf", shape, synth.SHAPES[shape], mix)
    arguments = ["-m", tmp_path / "model.gguf", "-p", "8", "-n", "2", "-r", "1", "-t", "1"]
    assert (
        "tg2"
        in subprocess.run([llama_cpp("llama-bench"), *arguments], capture_output=True, text=True, check=True).stdout
    )
