"""The back end's host code with no card, on mock_runtime.c: its memory, its copies and its launches. No kernel runs."""

import json
import os
import re
import subprocess

import pytest
from support import BUILD, embedders, tiny_models
from support.faults import SMALL, Faults

PROGRAM = BUILD / "tests/headrace_on_mock"
pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="this build has no CUDA")
DRIVER_BYTES = 640_000_000
SLAB_BYTES = 2 * 3 << 20  # the first pages of three groups, as they are granted
# Each expert matrix is 2 MB, and each layer's weights stand out from the slack in a footprint.
LARGE = {
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
}


@pytest.fixture
def on_mock(tmp_path):
    """Gives the finished command, with the mock's `report` and the command's `result`."""

    def run(*arguments, free=80 << 30, status=0):
        variables = {"MOCK_CUDA_BYTES": str(free), "MOCK_CUDA_REPORT": str(tmp_path / "report")}
        done = subprocess.run(
            [PROGRAM, *map(str, arguments), "--json"], capture_output=True, text=True, env=os.environ | variables
        )
        assert done.returncode == status, done.stderr
        done.report, done.result = json.loads((tmp_path / "report").read_text()), json.loads(done.stdout or "null")
        assert done.report["leaked"] == done.report["locked"] == 0
        return done

    return run


def bench(path, *options, tokens=4):
    return "bench", path, "-p", 40, "-n", tokens, "-r", 1, "--gpu-memory", "70G", *options


@pytest.mark.parametrize("placement", ["whole", "experts=all", "experts=all,layers=1", "layers=all"])
@pytest.mark.parametrize("name", tiny_models.LAYOUTS)
def test_a_footprint_is_a_little_more_than_the_program_takes(on_mock, tiny_model, name, placement):
    options = ["--device", "cuda", "--batch", 8192, "--placement", placement]
    foreseen = on_mock("info", tiny_model(name), *options).result["placement"]["device_bytes"]
    peak = on_mock(*bench(tiny_model(name), *options)).report["peak"]
    slabs = 33 << 20 if "qwen" in name and placement != "layers=all" else SLAB_BYTES  # a state's pages are large
    assert peak - slabs <= foreseen - (20 << 20) <= 3 * peak


def test_a_step_is_larger_only_where_no_memory_is_short(on_mock, tiny_model):
    def working_bytes(*options, free=80 << 30):
        return on_mock("info", tiny_model("llama"), *options, free=free).result["placement"]["device_bytes"]

    small, large = working_bytes("--batch", 512), working_bytes("--batch", 2048)
    assert small < large == working_bytes()
    assert small == working_bytes("--gpu-memory", "70G")
    assert small == working_bytes(free=16 << 30)


def test_a_q8_cache_holds_the_longer_text_that_info_foresees(on_mock, tiny_model):
    path = tiny_model("llama", head_dim=128, max_position_embeddings=1 << 18)
    options = ["--device", "cuda", "--placement", "whole", "--batch", 64, "--gpu-memory", "750000000B", "--kv"]
    f16, q8 = (on_mock("info", path, *options, kv).result["placement"]["context_that_fits"] for kv in ("f16", "q8"))
    assert f16 / q8 == pytest.approx(8.5 / 16, rel=0.01)
    long = bench(path, "--depth", q8 - 64, *options)
    assert on_mock(*long, "q8").report["peak"] <= 750_000_000 - DRIVER_BYTES
    assert "KV cache" in on_mock(*long, "f16", status=1).stderr


def test_only_rows_cross_the_bus_with_one_wait_for_each_turn(on_mock, tiny_model):
    path, more = tiny_model("gpt_oss"), 10
    shape = on_mock("info", path).result["shape"]
    short, long = (on_mock(*bench(path, "--placement", "experts=2", tokens=n)).report for n in (4, 4 + more))
    each = {key: (long[key] - short[key]) / more for key in long}
    assert each["waits"] == 3 and each["graphs"] == 0
    assert each["bytes_down"] == 2 * 4 * (2 * shape["hidden"] + shape["experts"])


@pytest.mark.parametrize("placement", ["whole", "layers=1", "layers=all"])
def test_only_the_pooled_row_of_a_text_comes_back(on_mock, tmp_path, placement):
    """With every layer on the CPU, the card has no slot to select from, and must still drop the other rows."""
    path = embedders.write(tmp_path, "bert_cls_dense")
    done = on_mock("embed", path, embedders.words(12, "text"), "--device", "cuda", "--placement", placement)
    assert done.report["bytes_down"] == 4 * embedders.BERT["hidden_size"]


@pytest.mark.parametrize("is_capped", [False, True])
def test_less_memory_moves_more_to_the_cpu(on_mock, tiny_model, is_capped):
    path = tiny_model("gpt_oss", **LARGE)
    whole = on_mock("info", path).result["placement"]
    assert (whole["device"], whole["name"]) == ("cuda", "whole")
    names = []
    for room in range(whole["device_bytes"] + (24 << 20), 0, -(10 << 20)):
        options = ["--gpu-memory", f"{room + DRIVER_BYTES}B"] * is_capped
        free = 80 << 30 if is_capped else room + DRIVER_BYTES // 5
        foreseen = on_mock("info", path, *options, free=free).result["placement"]
        done = on_mock("run", path, "--raw", "-p", "a " * 200, "-n", 2, "--temperature", 0, *options, free=free)
        assert (done.result["device"], done.result.get("placement", "whole")) == (foreseen["device"], foreseen["name"])
        assert done.report["peak"] <= room or not is_capped
        assert ("Using the CPU, not the GPU" in done.stderr) == (foreseen["device"] == "cpu")
        names.append(foreseen["name"] if foreseen["device"] == "cuda" else "cpu")
    assert names[0] == "whole" and names[-1] == "cpu" and len(set(names)) >= 4


def test_a_pinned_placement_that_does_not_fit_is_an_error(on_mock, tiny_model):
    run = ["run", tiny_model("gpt_oss", **LARGE), "-p", "a", "--device", "cuda", "--placement", "experts=1"]
    assert "the placement experts=1,layers=0 need" in on_mock(*run, "--gpu-memory", "650M", status=1).stderr


def short_run(tiny_model, placement):
    options = ["--device", "cuda", "--placement", placement, "-t", "1", "--temperature", "1", "--seed", "1"]
    return ["run", tiny_model("mixtral", **SMALL), "--raw", "-p", "a", "-n", "2", "--repeat-penalty", "1.1", *options]


def was_refused_cleanly(done, report):
    assert done.returncode == 0 or (done.returncode == 1 and re.search(b"memory|no room", done.stderr)), done.stderr
    if report.exists() and report.stat().st_size:  # the mock's own allocation for it may be the one that fails
        held = json.loads(report.read_text())
        report.unlink()
        assert held["leaked"] == held["locked"] == 0
    return done.returncode == 1


@pytest.mark.parametrize("placement", ["whole", "experts=all"])
def test_each_allocation_on_the_card_may_fail(on_mock, tiny_model, tmp_path, placement):
    words, report, refusals = short_run(tiny_model, placement), tmp_path / "report", 0
    allocations = on_mock(*words).report["allocations"]
    for failing in range(1, allocations + 1):
        variables = os.environ | {"MOCK_CUDA_FAILING": str(failing), "MOCK_CUDA_REPORT": str(report)}
        refusals += was_refused_cleanly(subprocess.run([PROGRAM, *words], capture_output=True, env=variables), report)
    assert refusals > allocations / 2  # a smaller slab of pages may do


@pytest.mark.parametrize("placement", ["whole", "experts=all"])
def test_each_allocation_on_the_host_may_fail(tiny_model, tmp_path, placement):
    report = tmp_path / "report"
    faults = Faults(tmp_path, "memory", MOCK_CUDA_REPORT=str(report))
    trials = faults.each([PROGRAM, *short_run(tiny_model, placement)])
    assert sum(was_refused_cleanly(done, report) for done in trials) > 0
