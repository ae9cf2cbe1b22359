#!/usr/bin/env python3
"""Time headrace beside llama.cpp on the CPU: the same files and threads, taking turns.

    compare.py --llama-cpp DIR llama-1b:q4_k_m gemma3-1b:q4_k_m model.gguf --output native.json

DIR holds llama-bench and llama-completion from a native build (GGML_NATIVE=ON). A model is a GGUF file, or
SHAPE:MIX, which synth_gguf.py writes with random weights (that needs numpy). To hold both engines to AVX2, give
--cpu avx2 and a build of llama.cpp that was made for AVX2.
"""

import argparse
import datetime
import json
import os
import platform
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
SHORT_PROMPT = "Once upon a time"
CPU_FEATURES = {"avx2", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "amx_int8", "asimddp", "i8mm", "sve"}
# key: (title, unit, the unit's size, digits after the point)
FIGURES = {
    "prefill_tps": ("prefill", "tokens/s", 1, 1),
    "decode_tps": ("decode", "tokens/s", 1, 1),
    "read_share": ("share of a plain read", "%", 0.01, 0),
    "first_token_seconds": ("first token", "s", 1, 3),
    "peak_bytes": ("peak memory", "MB", 1e6, 0),
}

Json = dict[str, Any]


@dataclass(frozen=True)
class Finished:
    stdout: str
    stderr: str
    first_output_seconds: float
    peak_bytes: int


def run(command: list[object], environment: dict[str, str] | None = None) -> Finished:
    """Runs a program to its end. Linux counts our own peak memory into a child's, so this script stays small."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        with subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors, env=environment
        ) as child:
            assert child.stdout
            output = child.stdout.read(1)
            first_output = time.perf_counter() - start
            output += child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        stderr = errors.read().decode(errors="replace")
    if child.returncode:
        sys.exit(f"{shlex.join(words)}\nended with status {child.returncode}:\n{stderr[-2000:]}")
    return Finished(output.decode(errors="replace"), stderr, first_output, usage.ru_maxrss * 1024)


class Headrace:
    name = "headrace"

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.environment = {key: value for key, value in os.environ.items() if key != "HEADRACE_CPU"}
        if options.cpu:
            self.environment["HEADRACE_CPU"] = options.cpu
        self.facts = {"version": run([options.headrace, "--version"]).stdout.strip()}

    def call(self, command: str, model: Path, *arguments: object) -> Finished:
        placement = ["--device", "cpu", "--threads", self.options.threads]
        return run([self.options.headrace, command, model, *placement, *arguments], self.environment)

    def bench(self, model: Path) -> dict[str, float]:
        arguments = ["-p", self.options.p, "-n", self.options.n, "-r", 1, "--json"]
        report = json.loads(self.call("bench", model, *arguments).stdout)
        self.facts["device"] = report["description"]
        return {key: report[key] for key in ("prefill_tps", "decode_tps", "read_share")}

    def generate(self, model: Path, prompt: str, tokens: int) -> Finished:
        sampling = ["-n", tokens, "--temperature", 0, "--context", self.options.context]
        return self.call("run", model, "--raw", "-p", prompt, *sampling)


class LlamaCpp:
    name = "llama.cpp"

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        about = run([options.llama_cpp / "llama-completion", "--version"])
        lines = (about.stdout + about.stderr).splitlines()
        version = "; ".join(line for line in lines if line.startswith(("version", "built with")))
        self.facts = {"version": options.peer_version or version}
        self.weight_bytes = 0  # of the model that was timed last

    def call(self, program: str, model: Path, *arguments: object) -> Finished:
        placement = ["-ngl", 0, "-t", self.options.threads, "-fa", "on"]
        return run([self.options.llama_cpp / program, "-m", model, *placement, *arguments])

    def bench(self, model: Path) -> dict[str, float]:
        arguments = ["-p", self.options.p, "-n", self.options.n, "-r", 1, "-o", "json"]
        prefill, decode = json.loads(self.call("llama-bench", model, *arguments).stdout)
        self.weight_bytes = decode["model_size"]
        return {"prefill_tps": prefill["avg_ts"], "decode_tps": decode["avg_ts"]}

    def generate(self, model: Path, prompt: str, tokens: int) -> Finished:
        # Its warm-up and its search for a memory fit would both delay its first token.
        quick = ["--no-warmup", "--fit", "off", "--no-conversation", "--no-display-prompt"]
        sampling = ["-n", tokens, "--temp", 0, "-c", self.options.context]
        finished = self.call("llama-completion", model, "-p", prompt, *sampling, *quick)
        if found := re.search(r"system_info: .*?\| (.*)", finished.stderr):
            self.facts["features"] = found[1].strip(" |")
        return finished


@contextmanager
def model_file(model: str, folder: Path | None) -> Iterator[Path]:
    """The file for a model's name. One that is written into a temporary folder is removed after its turn."""
    if Path(model).is_file():
        yield Path(model)
        return
    shape, _, mix = model.partition(":")
    with tempfile.TemporaryDirectory(prefix="headrace-bench-", dir=folder) as scratch:
        path = (folder or Path(scratch)) / f"{shape}-{mix}.gguf"
        if not path.exists():
            print(f"writing {path}", file=sys.stderr)
            run([sys.executable, HERE / "synth_gguf.py", shape, mix, Path(scratch) / "part"])
            (Path(scratch) / "part").rename(path)
        yield path


def warm_page_cache(path: Path) -> None:
    """Also flushes the file, so that no write-back of a new one runs beside the timing."""
    with path.open("rb", buffering=0) as file:
        os.fsync(file.fileno())
        while file.read(1 << 20):
            pass


def summarise(samples: list[float]) -> Json:
    return {"median": statistics.median(samples), "min": min(samples), "max": max(samples), "samples": samples}


def measure(path: Path, ours: Headrace, peer: LlamaCpp, options: argparse.Namespace) -> Json:
    warm_page_cache(path)
    engines: list[Headrace | LlamaCpp] = [ours, peer]
    samples: dict[str, dict[str, list[float]]] = {engine.name: {key: [] for key in FIGURES} for engine in engines}
    for number in range(options.rounds):
        print(f"{path.name}: round {number + 1} of {options.rounds}", file=sys.stderr)
        turns = engines[:: -1 if number % 2 else 1]
        found = {engine.name: engine.bench(path) for engine in turns}
        # Both read the same bytes for a token, so our plain read of this round serves for both.
        share_for_each_tps = found[ours.name]["read_share"] / found[ours.name]["decode_tps"]
        found[peer.name]["read_share"] = found[peer.name]["decode_tps"] * share_for_each_tps
        for engine in turns:
            found[engine.name]["first_token_seconds"] = engine.generate(path, SHORT_PROMPT, 1).first_output_seconds
            for key, value in found[engine.name].items():
                samples[engine.name][key].append(value)
    # Memory is taken from a plain run, as `bench` also holds the buffer that it reads. In the written models, a
    # digit is a token.
    for engine in engines:
        samples[engine.name]["peak_bytes"].append(engine.generate(path, "7" * options.p, options.n).peak_bytes)

    figures = {name: {key: summarise(values) for key, values in own.items()} for name, own in samples.items()}
    ratios = {key: figures[ours.name][key]["median"] / figures[peer.name][key]["median"] for key in FIGURES}
    return {"weight_bytes": peer.weight_bytes, **figures, "ratios": ratios}


def describe_hardware() -> Json:
    cpu = dict(re.findall(r"^([^\t:\n]+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    return {
        "cpu": cpu.get("model name", platform.machine()),
        "features": sorted(CPU_FEATURES.intersection(cpu.get("flags", cpu.get("Features", "")).split())),
        "processors": len(os.sched_getaffinity(0)),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
    }


def format_figure(figure: Json, key: str) -> str:
    _, _, unit, digits = FIGURES[key]
    median, low, high = (f"{figure[part] / unit:,.{digits}f}" for part in ("median", "min", "max"))
    return f"{median} ({low} to {high})" if len(figure["samples"]) > 1 else median


def print_table(model: Json) -> None:
    print(f"\n{model['name']}, {model['weight_bytes'] / 1e6:,.0f} MB of weights\n")
    print("| median (range) | headrace | llama.cpp | ratio |\n|---|---|---|---|")
    for key, (title, unit, _, _) in FIGURES.items():
        cells = " | ".join(format_figure(model[engine][key], key) for engine in (Headrace.name, LlamaCpp.name))
        print(f"| {title}, {unit} | {cells} | {model['ratios'][key]:.2f} |", flush=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="a GGUF file, or SHAPE:MIX")
    add("--llama-cpp", type=Path, required=True, metavar="DIR", help="the folder of llama.cpp's programs")
    add("--headrace", type=Path, default=HERE.parent / "build" / "headrace", metavar="FILE")
    add("-t", "--threads", type=positive, default=len(os.sched_getaffinity(0)), help="default: every processor")
    add("-p", type=positive, default=512, help="tokens to prefill (default: 512)")
    add("-n", type=positive, default=128, help="tokens to decode (default: 128)")
    add("--rounds", type=positive, default=5, help="default: 5")
    add("--cpu", default=os.environ.get("HEADRACE_CPU"), metavar="TIER", help="caps our CPU tier, as HEADRACE_CPU")
    add("--label", help="this run's title in the chart (default: the processor and the cap)")
    add("--peer-version", metavar="TEXT", help="for a build of llama.cpp that does not know its own")
    add("--keep-models", type=Path, metavar="DIR", help="keep written models here, and use those that it has")
    add("-o", "--output", type=Path, metavar="FILE", help="write every figure here, as JSON")
    options = parser.parse_args()

    options.headrace, options.llama_cpp = options.headrace.resolve(), options.llama_cpp.resolve()
    for program in (options.headrace, options.llama_cpp / "llama-bench", options.llama_cpp / "llama-completion"):
        if not program.is_file():
            parser.error(f"{program} is missing: build it, or check --headrace and --llama-cpp")
    for model in options.models:
        if not Path(model).is_file() and not re.fullmatch(r"[\w.-]+:\w+", model):
            parser.error(f"{model} is neither a file nor SHAPE:MIX, such as llama-1b:q4_k_m")
    for folder in (options.keep_models, options.output and options.output.parent):
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
    options.context = options.p + options.n + 16  # room for what the tokenizer adds
    return options


def main() -> None:
    options = parse_options()
    ours, peer = Headrace(options), LlamaCpp(options)
    hardware = describe_hardware()
    report: Json = {
        "label": options.label or hardware["cpu"] + (f", held to {options.cpu}" if options.cpu else ""),
        "date": datetime.date.today().isoformat(),
        "hardware": hardware,
        "settings": {key: getattr(options, key) for key in ("threads", "p", "n", "context", "rounds", "cpu")},
        "engines": {ours.name: ours.facts, peer.name: peer.facts},
        "models": [],
    }
    for model in options.models:
        name = Path(model).stem if Path(model).is_file() else model.replace(":", " ")
        with model_file(model, options.keep_models) as path:
            report["models"].append({"name": name, **measure(path, ours, peer, options)})
        print_table(report["models"][-1])
        if options.output:  # after each model, so that a run that is cut short keeps what it measured
            options.output.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
