"""The benchmark's scripts: the models that they write, the report and the chart. No speed is asserted."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import gguf
import pytest
from support import BUILD, ROOT

SVG = "{http://www.w3.org/2000/svg}"


def script(name, *arguments, status=0):
    done = subprocess.run([sys.executable, ROOT / "bench" / name, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def test_a_written_model_has_its_mix_and_runs(headrace, tmp_path):
    path = tmp_path / "tiny.gguf"
    script("synth_gguf.py", "tiny", "q4_k_m", path)
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    for name, kind in {"blk.0.ffn_up.weight": "Q4_K", "output.weight": "Q6_K"}.items():
        assert tensors[name].tensor_type.name == kind
        assert 0.01 < gguf.dequantize(tensors[name].data, tensors[name].tensor_type).std() < 0.04
    assert json.loads(headrace("run", path, "--raw", "-p", "7", "-n", 2, "--seed", 1, "--json").stdout)["tokens"]


def test_the_chart_draws_bars_to_scale_and_keeps_labels_as_text(tmp_path):
    def figures(speed):
        return {key: {"median": speed, "min": speed - 1, "max": speed + 1} for key in ("prefill_tps", "decode_tps")}

    ratios = {"prefill_tps": 1.5, "decode_tps": 1.5}
    model = {"name": "<b>&", "headrace": figures(30), "llama.cpp": figures(20), "ratios": ratios}
    report = {"label": "R&D </svg>", "settings": {"threads": 2, "p": 512, "n": 128}, "models": [model]}
    (tmp_path / "a.json").write_text(json.dumps(report))
    script("chart.py", tmp_path / "a.json", tmp_path / "a.json", "-o", tmp_path / "chart.svg")

    chart = ElementTree.parse(tmp_path / "chart.svg")
    texts = [text.text for text in chart.iter(f"{SVG}text")]
    assert (texts.count("R&D </svg>, 2 threads"), texts.count("<b>&"), texts.count("1.50\u00d7")) == (2, 2, 4)
    ours, peer = (float(chart.find(f"{SVG}rect[@class='{style}']").get("width")) for style in ("ours", "peer"))
    assert ours / peer == pytest.approx(1.5, abs=0.01)


def test_wrong_calls_are_explained(tmp_path):
    assert "llama-bench is missing" in (
        script("compare.py", "tiny:bf16", "--headrace", BUILD / "headrace", "--llama-cpp", tmp_path, status=2).stderr
    )
    (tmp_path / "a.json").write_text("{}")
    assert "not the JSON" in script("chart.py", tmp_path / "a.json", "-o", tmp_path / "a.svg", status=2).stderr


@pytest.mark.oracle
def test_both_engines_are_measured(llama_cpp, tmp_path):
    programs = ["--headrace", BUILD / "headrace", "--llama-cpp", Path(llama_cpp("llama-bench")).parent]
    settings = ["-p", 16, "-n", 4, "-t", 1, "--rounds", 2, "--cpu", "scalar", "--label", "smoke"]
    done = script("compare.py", "tiny:q4_k_m", *programs, *settings, "-o", tmp_path / "a.json")
    assert "| decode, tokens/s |" in done.stdout

    report = json.loads((tmp_path / "a.json").read_text())
    (model,) = report["models"]
    assert report["label"] == "smoke" and "version" in report["engines"]["llama.cpp"]["version"]
    assert "scalar" in report["engines"]["headrace"]["device"]
    ours, peer = model["headrace"], model["llama.cpp"]
    assert len(ours["decode_tps"]["samples"]) == len(peer["first_token_seconds"]["samples"]) == 2
    assert model["ratios"]["decode_tps"] == ours["decode_tps"]["median"] / peer["decode_tps"]["median"]
    assert min(ours["peak_bytes"]["median"], peer["peak_bytes"]["median"]) > model["weight_bytes"] > 0
    script("chart.py", tmp_path / "a.json", "-o", tmp_path / "a.svg")
