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


FAKE_PEER = """#!/bin/sh
case "$0 $*" in
*--version) echo "version: fake" ;;
*--list-devices) printf "Available devices:\\n  %s\\n" "$FAKE_DEVICE" ;;
*/llama-bench*)
    echo '{"model_size": 9, "n_gen": 4, "n_depth": 0, "samples_ts": [30, 10, 20]}'
    echo "out of memory" >&2
    exit 1 ;;
*/llama-batched-bench*) exit 0 ;;
*) echo "$*" >>"$0.log"; echo word ;;
esac
"""


@pytest.fixture
def fake_peer(tmp_path):
    """Arguments that name a llama.cpp whose bench dies after one test, and whose batched bench times nothing."""
    for name in ("llama-bench", "llama-batched-bench", "llama-completion"):
        (tmp_path / name).write_text(FAKE_PEER)
        (tmp_path / name).chmod(0o755)
    return ["--headrace", BUILD / "headrace", "--llama-cpp", tmp_path, "-p", 8, "-n", 4, "-t", 1, "--rounds", 1]


@pytest.mark.slow
def test_a_figure_that_fails_does_not_lose_the_others(fake_peer, tmp_path):
    extras = ["--streams", 2, "--sampled", "--repeats", 3]
    done = script("compare.py", "none:bf16", "tiny:bf16", *fake_peer, *extras, "-o", tmp_path / "a.json", status=1)
    assert "out of memory" in done.stderr and "timed nothing" in done.stderr
    assert "| 20.0 (10.0 to 30.0) |" in done.stdout

    (model,) = json.loads((tmp_path / "a.json").read_text())["models"]
    ours, peer = model["headrace"], model["llama.cpp"]
    assert len(model["failures"]) == 2 and len(peer["first_token_seconds"]["samples"]) == 3
    assert ours.keys() - peer.keys() == {"prefill_tps", "sampled_tps", "streams_tps"}
    assert model["ratios"]["sampled_tps"] == ours["sampled_tps"]["median"] / ours["decode_tps"]["median"]
    script("chart.py", tmp_path / "a.json", "-o", tmp_path / "a.svg")


@pytest.mark.slow
def test_decode_only_asks_for_no_prompt(fake_peer, tmp_path):
    test = '{"model_size": 9, "n_gen": 4, "n_depth": 0, "samples_ts": [30]}'
    (tmp_path / "llama-bench").write_text(f'#!/bin/sh\necho "$*" >>"$0.log"\necho \'{test}\'\n')
    script("compare.py", "tiny:bf16", *fake_peer, "--decode-only", "-o", tmp_path / "a.json")
    assert "-p 0 -n 4 -d 0 " in (tmp_path / "llama-bench.log").read_text()
    assert not (tmp_path / "llama-completion.log").exists()
    (model,) = json.loads((tmp_path / "a.json").read_text())["models"]
    assert model["ratios"].keys() == {"decode_tps", "read_share"}
    script("chart.py", tmp_path / "a.json", "-o", tmp_path / "a.svg")
    assert "no prompt" in script("compare.py", "tiny:bf16", *fake_peer, "--decode-only", "--depth", 9, status=2).stderr


def test_a_program_that_hangs_is_stopped(fake_peer, tmp_path):
    (tmp_path / "llama-bench").write_text("#!/bin/sh\nexec sleep 600\n")
    done = script("compare.py", __file__, *fake_peer, "--timeout", 1, status=1)
    assert "was stopped after 1 s" in done.stderr


def test_a_gpu_run_needs_a_peer_on_the_gpu(fake_peer, tmp_path, monkeypatch):
    arguments = ["compare.py", __file__, *fake_peer, "--device", "cuda", "-o", tmp_path / "a.json"]
    monkeypatch.setenv("FAKE_DEVICE", "(none)")
    assert "sees no GPU" in script(*arguments, status=1).stderr

    monkeypatch.setenv("FAKE_DEVICE", "CUDA0: Some Card (81000 MiB, 80000 MiB free)")
    script(*arguments, status=1)
    report = json.loads((tmp_path / "a.json").read_text())
    assert report["label"] == "Some Card" and "peak_bytes" not in report["models"][0]["llama.cpp"]
    assert "-ngl 99 -t 1 -fa on" in (tmp_path / "llama-completion.log").read_text()


def test_the_chart_of_a_gpu_has_the_panels_that_were_measured(tmp_path):
    def model(*keys):
        figures = {key: {"median": 2, "min": 1, "max": 3} for key in ("prefill_tps", "decode_tps", *keys)}
        return {"name": "m", "headrace": figures, "llama.cpp": figures, "ratios": dict.fromkeys(figures, 1)}

    settings = {"device": "cuda", "threads": 2, "p": 512, "n": 128, "depth": 8192, "streams": 8}
    report = {"label": "Card", "settings": settings, "models": [model("depth_tps"), model("depth_tps", "streams_tps")]}
    (tmp_path / "a.json").write_text(json.dumps(report))
    script("chart.py", tmp_path / "a.json", "-o", tmp_path / "a.svg")
    texts = [text.text for text in ElementTree.parse(tmp_path / "a.svg").iter(f"{SVG}text")]
    assert {"Card", "Decode at depth 8,192, in tokens a second", "Decode of 8 streams, in tokens a second"} < set(texts)
    assert texts.count("1.00\u00d7") == 7


@pytest.mark.oracle
def test_each_operator_is_timed_beside_pytorch(tmp_path):
    products = [{"name": name, "rows": 4096, "columns": 1024} for name in ("matmul Q4_K", "head argmax F16")]
    others = [{"name": name, "columns": 64} for name in ("unknown", "softmax", "norm pair")]
    rows = [{"tokens": 1, "seconds": 1e-6, "read_share": 0.5, **row} for row in products + others]
    report = json.dumps({"description": "fake", "read_bytes_per_second": 1e9, "operators": rows})
    (tmp_path / "headrace").write_text(f"#!/bin/sh\necho '{report}'\n")
    (tmp_path / "headrace").chmod(0o755)
    arguments = ["--device", "cpu", "--headrace", tmp_path / "headrace", "-o", tmp_path / "a.json"]
    assert "| softmax | 64 | 1 | 1.0 | 50% |" in script("torch_ops.py", *arguments, status=1).stdout
    timed = ["torch_seconds" in row for row in json.loads((tmp_path / "a.json").read_text())["operators"]]
    assert timed == [True, True, False, True, True]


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
    settings += ["--depth", 32, "--streams", 2]
    done = script("compare.py", "tiny:q4_k_m", *programs, *settings, "-o", tmp_path / "a.json")
    assert "| decode, tokens/s |" in done.stdout

    report = json.loads((tmp_path / "a.json").read_text())
    (model,) = report["models"]
    assert report["label"] == "smoke" and "version" in report["engines"]["llama.cpp"]["version"]
    assert "scalar" in report["engines"]["headrace"]["device"]
    ours, peer = model["headrace"], model["llama.cpp"]
    assert len(ours["decode_tps"]["samples"]) == len(peer["first_token_seconds"]["samples"]) == 2
    assert model["ratios"]["decode_tps"] == ours["decode_tps"]["median"] / peer["decode_tps"]["median"]
    assert len(peer["depth_tps"]["samples"]) == len(peer["streams_tps"]["samples"]) == 2
    assert min(ours["peak_bytes"]["median"], peer["peak_bytes"]["median"]) > model["weight_bytes"] > 0
    script("chart.py", tmp_path / "a.json", "-o", tmp_path / "a.svg")
