"""compare.py's choice of figures, its one pass over a long prompt and its second peer, with every program mocked."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support import ROOT

# Every mock logs its arguments. A speed follows from the size of its test, so a figure shows which test it came from.
PRELUDE = f"""#!{sys.executable} -S
import json, os, sys
if "--version" in sys.argv:
    sys.exit(print("version: mock"))
with open(sys.argv[0] + ".log", "a") as log:
    print(*sys.argv[1:], file=log)
def sizes(flag):
    return [int(size) for size in sys.argv[sys.argv.index(flag) + 1].split(",")] if flag in sys.argv else []
"""
MOCKS = {
    "headrace": """
deep = bool(sizes("--depth"))
print(json.dumps({
    "description": "mock", "prefill_tps": 900, "depth_prefill_tps": 600 if deep else None,
    "decode_tps": 30 if deep else 300 if sizes("--streams") else 60, "read_share": 0.8, "read_share_with_kv": 0.9,
}))""",
    "main/llama-bench": "sys.exit(1)",
    "main/llama-completion": "print('word')",
    "main/llama-batched-bench": """
tests = [(pp, tg) for pp in sizes("-npp") for tg in sizes("-ntg")]
assert all(sizes("-npl")[0] * (pp + tg) <= sizes("-c")[0] for pp, tg in tests)
for pp, tg in tests[: int(os.environ.get("LINES_KEPT", 99))]:
    speed_tg = {100: 10, 8: 99, 1: 20}[pp] * sizes("-npl")[0]
    print(json.dumps({"speed_pp": {100: 200, 8: 450, 1: 5}[pp], "speed_tg": speed_tg}))""",
    "ik/llama-cli": "open('main.log', 'w'); print('word')",
    "ik/llama-bench": r"""
tests = [(p, 0, 300) for p in sizes("-p") if p] + [(0, n, 40) for n in sizes("-n") if n]
print("=== HAVE_FANCY_SIMD is defined", file=sys.stderr)
print("[")
for p, n, speed in tests + [(*sizes("-gp"), 15)] * ("-gp" in sys.argv):
    if p > 8 and "CRASH" in os.environ:
        sys.exit(1)
    print(f'  {{\n    "n_prompt": {p},\n    "n_gen": {n},\n    "samples_ts": [ {speed} ]\n  }},')
    print(f"llama_print_timings: prompt eval time = {250:10.2f} ms / {p:5} tokens (", file=sys.stderr)""",
    "ik/llama-batched-bench": """
print("|    PP |     TG |    B |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s | T s | S t/s |", file=sys.stderr)
for number, tg in enumerate(sizes("-ntg")):
    speed = 100 if number else 7
    print(f"|     1 | {tg:6} |    2 | 9 | 0.1 | 20.00 | 0.2 | {speed:8.2f} | 0.3 | 33.00 |", file=sys.stderr)""",
}


@pytest.fixture
def compare(tmp_path):
    for name, body in MOCKS.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(PRELUDE + body)
        (tmp_path / name).chmod(0o755)
    for name in ("a.gguf", "b.gguf"):
        (tmp_path / name).touch()

    def call(arguments, status=0):
        common = "--headrace headrace --llama-cpp main --ik-llama-cpp ik -p 8 -n 4 --rounds 1 -o report.json"
        command = [sys.executable, ROOT / "bench" / "compare.py", *common.split(), *arguments.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    return call


def models(folder):
    return json.loads((folder / "report.json").read_text())["models"]


def medians(figures):
    return {key: figure["median"] for key, figure in figures.items()}


def calls(folder, program):
    return (folder / f"{program}.log").read_text().splitlines()


def test_every_figure_comes_from_its_own_test_in_each_engine(compare, tmp_path):
    done = compare("a.gguf --depth 100 --streams 2 --repeats 2 --figures prefill,long-prefill,decode,depth,streams")
    (model,) = models(tmp_path)
    keys = ("prefill_tps", "long_prefill_tps", "decode_tps", "depth_tps", "streams_tps", "read_share", "depth_share")
    expected = {
        "headrace": (900, 600, 60, 30, 300, 0.8, 0.9),
        "llama.cpp": (450, 200, 20, 10, 40, 0.8 / 3, 0.3),
        "ik_llama.cpp": (300, 400, 40, 15, 100, 0.8 / 1.5, 0.45),
    }
    for engine, values in expected.items():
        assert medians(model[engine]) == pytest.approx(dict(zip(keys, values, strict=True)))
    assert "| prefill of 100, tokens/s | 600.0 | 200.0 | 3.00 | 400.0 | 1.50 |" in done.stdout
    assert (model["ratios"]["depth_tps"], model["ik_ratios"]["depth_tps"]) == (3, 2)
    assert len(calls(tmp_path, "main/llama-batched-bench")) == 2 and len(calls(tmp_path, "ik/llama-bench")) == 1

    subprocess.run([sys.executable, ROOT / "bench/chart.py", "report.json", "-o", "a.svg"], cwd=tmp_path, check=True)
    assert "Prefill of 100 tokens, in tokens a second" in ElementTree.parse(tmp_path / "a.svg").getroot().itertext()


def test_streams_have_their_samples_and_no_more_though_the_last_line_is_lost(compare, tmp_path, monkeypatch):
    monkeypatch.setenv("LINES_KEPT", "3")
    compare("a.gguf --streams 2 --repeats 2 --figures streams")
    (model,) = models(tmp_path)
    assert [model[peer]["streams_tps"]["samples"] for peer in ("llama.cpp", "ik_llama.cpp")] == [[40, 40], [100, 100]]
    (call,) = calls(tmp_path, "main/llama-batched-bench")
    assert " -ntg 4,4,4,4 " in call


def test_the_long_prompt_is_read_once_whatever_the_rounds_and_the_lines_lost(compare, tmp_path, monkeypatch):
    (tmp_path / "main/llama-bench").write_text(PRELUDE)
    monkeypatch.setenv("LINES_KEPT", "2")
    compare("a.gguf --depth 100 --rounds 2 --repeats 2 --figures long-prefill,depth,decode")
    prompts = [line.split("-npp ")[1].split()[0] for line in calls(tmp_path, "main/llama-batched-bench")]
    assert prompts == ["100,1,1", "1"] and " -d 0 " in calls(tmp_path, "main/llama-bench")[0]
    assert ["-gp 100,4" in line for line in calls(tmp_path, "ik/llama-bench")] == [True, False]
    assert sum("--depth" in line for line in calls(tmp_path, "headrace")) == 1


def test_a_model_can_have_its_own_figures(compare, tmp_path):
    compare("a.gguf b.gguf --depth 100 --figures long-prefill --figures b.gguf=first-token")
    assert [list(model["ik_ratios"]) for model in models(tmp_path)] == [["long_prefill_tps"], ["first_token_seconds"]]
    assert [list(model["llama.cpp"]) for model in models(tmp_path)] == [["long_prefill_tps"], ["first_token_seconds"]]
    assert "-rtr 1" in calls(tmp_path, "ik/llama-bench")[0] and "-rtr" not in calls(tmp_path, "ik/llama-cli")[0]
    assert f"-m {tmp_path / 'b.gguf'} " in calls(tmp_path, "ik/llama-cli")[0] and not (tmp_path / "main.log").exists()


def test_a_second_peer_that_crashes_keeps_its_earlier_tests(compare, tmp_path, monkeypatch):
    monkeypatch.setenv("CRASH", "1")
    compare("a.gguf --depth 100 --figures prefill,long-prefill --ik-no-repack", status=1)
    (model,) = models(tmp_path)
    assert medians(model["ik_llama.cpp"]) == {"prefill_tps": 300} and len(model["failures"]) == 1
    assert "-rtr 0" in calls(tmp_path, "ik/llama-bench")[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--figures prefil", "'prefil' is no figure"),
        ("--figures long-prefill", "needs --depth"),
        ("--figures streams", "needs --streams"),
        ("--figures c.gguf=decode", "not given among the models"),
        ("--figures decode --sampled", "cannot go with"),
        ("--device cuda", "only with --device cpu"),
        ("--ik-llama-cpp main", "llama-cli is missing"),
    ],
)
def test_wrong_choices_are_explained(compare, arguments, message):
    assert message in compare(f"a.gguf {arguments}", status=2).stderr
