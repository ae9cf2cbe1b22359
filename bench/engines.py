"""How each engine is asked for each figure of compare.py. A method that times makes one call, and yields samples."""

import argparse
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from programs import Failure, Finished, Json, run

SHORT_PROMPT = "Once upon a time"
SAMPLING = ["--temperature", 0.8, "--top-k", 40, "--top-p", 0.95]

Samples = Iterator[tuple[str, list[float]]]  # each with its figure's key


class Engine(ABC):
    name: str

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.facts: Json = {}

    @abstractmethod
    def generate(self, model: Path, prompt: str, tokens: int) -> Finished: ...

    def first_token(self, model: Path) -> Samples:
        yield "first_token_seconds", [self.generate(model, SHORT_PROMPT, 1).first_output_seconds]

    def peak_memory(self, model: Path) -> Samples:
        """From a plain run, as `bench` also holds the buffer that it reads. In written models, a digit is a token."""
        yield "peak_bytes", [self.generate(model, "7" * self.options.p, self.options.n).peak_bytes]


class Headrace(Engine):
    name = "headrace"

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(options)
        self.environment = {key: value for key, value in os.environ.items() if key != "HEADRACE_CPU"}
        if options.cpu:
            self.environment["HEADRACE_CPU"] = options.cpu
        self.facts["version"] = run([options.headrace, "--version"]).stdout.strip()

    def call(self, command: str, model: Path, *arguments: object) -> Finished:
        placement = ["--device", self.options.device, "--threads", self.options.threads]
        words = [self.options.headrace, command, model, *placement, *arguments]
        return run(words, self.environment, self.options.timeout)

    def bench(self, model: Path, prefill: int, *arguments: object) -> Json:
        sizes = ["-p", prefill, "-n", self.options.n, "-r", self.options.repeats]
        report: Json = json.loads(self.call("bench", model, *sizes, *arguments, "--json").stdout)
        self.facts["device"] = report["description"]
        return report

    @staticmethod
    def speeds(report: Json, part: str = "decode") -> list[float]:
        """A build that does not list its repeats gives their median alone."""
        return list(report.get(f"{part}_samples") or [report[f"{part}_tps"]])

    def prefill_and_decode(self, model: Path) -> Samples:
        report = self.bench(model, self.options.p)
        if self.options.p:
            yield "prefill_tps", self.speeds(report, "prefill")
        yield "decode_tps", self.speeds(report)
        yield "read_share", [speed * report["read_share"] / report["decode_tps"] for speed in self.speeds(report)]

    def at_depth(self, model: Path) -> Samples:
        yield "depth_tps", self.speeds(self.bench(model, 0, "--depth", self.options.depth))

    def sampled(self, model: Path) -> Samples:
        yield "sampled_tps", self.speeds(self.bench(model, 0, *SAMPLING))

    def streams(self, model: Path) -> Samples:
        yield "streams_tps", self.speeds(self.bench(model, 0, "--streams", self.options.streams))

    def generate(self, model: Path, prompt: str, tokens: int) -> Finished:
        sampling = ["-n", tokens, "--temperature", 0, "--context", self.options.context]
        return self.call("run", model, "--raw", "-p", prompt, *sampling)


def json_lines(text: str) -> list[Json]:
    return [json.loads(line) for line in text.splitlines() if line.startswith("{") and line.rstrip().endswith("}")]


class LlamaCpp(Engine):
    name = "llama.cpp"

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(options)
        about = run([options.llama_cpp / "llama-completion", "--version"])
        lines = (about.stdout + about.stderr).splitlines()
        version = "; ".join(line for line in lines if line.startswith(("version", "built with")))
        self.facts["version"] = options.peer_version or version
        self.weight_bytes: dict[Path, int] = {}
        if options.device == "cuda":
            self.facts["device"] = self.find_gpu(options.llama_cpp / "llama-bench")

    @staticmethod
    def find_gpu(program: Path) -> str:
        """With no GPU it would quietly run on the CPU, and be a false baseline."""
        devices = run([program, "--list-devices"])
        if found := re.search(r"CUDA\d+: ([^(\n]+)", devices.stdout + devices.stderr):
            return found[1].strip()
        raise Failure(f"llama.cpp in {program.parent} sees no GPU: give a build with GGML_CUDA=ON")

    @staticmethod
    def placement(options: argparse.Namespace) -> list[object]:
        # A build with CUDA would send a large batch to the GPU even with no layer there.
        device = ["-ngl", 99] if options.device == "cuda" else ["-ngl", 0, "-dev", "none"]
        return [*device, "-t", options.threads, "-fa", "on"]

    def call(self, program: str, model: Path, *arguments: object) -> Finished:
        words = [self.options.llama_cpp / program, "-m", model, *self.placement(self.options), *arguments]
        return run(words, None, self.options.timeout)

    def prefill_decode_and_depth(self, model: Path) -> Samples:
        depths = f"0,{self.options.depth}" if self.options.depth else 0
        arguments = ["-p", self.options.p, "-n", self.options.n, "-d", depths, "-r", self.options.repeats]
        try:
            yield from self.read_tests(model, self.call("llama-bench", model, *arguments, "-o", "jsonl").stdout)
        except Failure as failure:
            yield from self.read_tests(model, failure.stdout)
            raise

    def read_tests(self, model: Path, output: str) -> Samples:
        for test in json_lines(output):
            self.weight_bytes[model] = test["model_size"]
            if test["n_gen"]:
                yield "depth_tps" if test["n_depth"] else "decode_tps", test["samples_ts"]
            elif not test["n_depth"]:
                yield "prefill_tps", test["samples_ts"]

    def streams(self, model: Path) -> Samples:
        # It has no repeats, so the length is listed again and again. A short run goes first, to warm up.
        lengths = ",".join(map(str, [4] + [self.options.n] * self.options.repeats))
        count = self.options.streams
        arguments = ["-c", count * (self.options.n + 16), "-npp", 1, "-ntg", lengths, "-npl", count]
        for _ in range(3):  # it may exit before its logging thread has written the last line
            tests = json_lines(self.call("llama-batched-bench", model, *arguments, "--output-format", "jsonl").stdout)
            if len(tests) > self.options.repeats:
                yield "streams_tps", [test["speed_tg"] for test in tests[1:]]
                return
        raise Failure(f"llama-batched-bench timed nothing for {model}")

    def generate(self, model: Path, prompt: str, tokens: int) -> Finished:
        # Its warm-up and its search for a memory fit would both delay its first token.
        quick = ["--no-warmup", "--fit", "off", "--no-conversation", "--no-display-prompt"]
        sampling = ["-n", tokens, "--temp", 0, "-c", self.options.context]
        finished = self.call("llama-completion", model, "-p", prompt, *sampling, *quick)
        if found := re.search(r"system_info: .*?\| (.*)", finished.stderr):
            self.facts["features"] = found[1].strip(" |")
        return finished
