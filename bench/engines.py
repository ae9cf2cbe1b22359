"""How each engine is asked for each figure of compare.py. A method that times makes one call, and yields samples."""

import argparse
import json
import os
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from programs import Failure, Finished, Json, run

SHORT_PROMPT = "Once upon a time"
SAMPLING = ["--temperature", 0.8, "--top-k", 40, "--top-p", 0.95]
ATTEMPTS = 3
FIGURE_OF_KEY = {
    "prefill_tps": "prefill",
    "decode_tps": "decode",
    "long_prefill_tps": "long-prefill",
    "depth_tps": "depth",
}

Samples = Iterator[tuple[str, list[float]]]  # each with its figure's key


@dataclass(frozen=True)
class Work:
    model: Path
    figures: frozenset[str]  # as --figures names them


class Engine(ABC):
    name: str

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.facts: Json = {}

    @abstractmethod
    def generate(self, model: Path, prompt: str, tokens: int) -> Finished: ...

    @abstractmethod
    def prefill_and_decode(self, work: Work) -> Samples:
        """A peer is slow to load, so it takes the figures of the depth here too."""

    @abstractmethod
    def streams(self, work: Work) -> Samples: ...

    def sizes(self, work: Work) -> tuple[int, int]:
        """The tokens of the short prefill and of decode; 0 for one that is not wanted."""
        return self.options.p * ("prefill" in work.figures), self.options.n * ("decode" in work.figures)

    def first_token(self, work: Work) -> Samples:
        yield "first_token_seconds", [self.generate(work.model, SHORT_PROMPT, 1).first_output_seconds]

    def peak_memory(self, work: Work) -> Samples:
        """From a plain run, as `bench` also holds the buffer that it reads. In written models, a digit is a token."""
        yield "peak_bytes", [self.generate(work.model, "7" * self.options.p, self.options.n).peak_bytes]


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

    def bench(self, model: Path, prefill: int, decode: int, *arguments: object) -> Json:
        sizes = ["-p", prefill, "-n", decode, "-r", self.options.repeats]
        report: Json = json.loads(self.call("bench", model, *sizes, *arguments, "--json").stdout)
        self.facts["device"] = report["description"]
        return report

    @staticmethod
    def speeds(report: Json, part: str = "decode") -> list[float]:
        """A build that does not list its repeats gives their median alone."""
        return list(report.get(f"{part}_samples") or [report[f"{part}_tps"]])

    def shares(self, report: Json, field: str) -> list[float]:
        return [speed * report[field] / report["decode_tps"] for speed in self.speeds(report)]

    def prefill_and_decode(self, work: Work) -> Samples:
        prefill, decode = self.sizes(work)
        if not prefill and not decode:
            return
        report = self.bench(work.model, prefill, decode)
        if prefill:
            yield "prefill_tps", self.speeds(report, "prefill")
        if decode:
            yield "decode_tps", self.speeds(report)
            yield "read_share", self.shares(report, "read_share")

    def at_depth(self, work: Work) -> Samples:
        decode = self.options.n if "depth" in work.figures else 1  # it will not run with nothing after the depth
        report = self.bench(work.model, 0, decode, "--depth", self.options.depth)
        if "long-prefill" in work.figures:
            yield "long_prefill_tps", [report["depth_prefill_tps"]]
        if "depth" in work.figures:
            yield "depth_tps", self.speeds(report)
            if "read_share_with_kv" in report:  # an older build has none
                yield "depth_share", self.shares(report, "read_share_with_kv")

    def sampled(self, work: Work) -> Samples:
        yield "sampled_tps", self.speeds(self.bench(work.model, 0, self.options.n, *SAMPLING))

    def streams(self, work: Work) -> Samples:
        yield "streams_tps", self.speeds(self.bench(work.model, 0, self.options.n, "--streams", self.options.streams))

    def generate(self, model: Path, prompt: str, tokens: int) -> Finished:
        sampling = ["-n", tokens, "--temperature", 0, "--draft", "none", "--context", self.options.context]
        return self.call("run", model, "--raw", "-p", prompt, *sampling)


def json_lines(text: str) -> list[Json]:
    return [json.loads(line) for line in text.splitlines() if line.startswith("{") and line.rstrip().endswith("}")]


def find_version(program: Path) -> str:
    about = run([program, "--version"])
    lines = (about.stdout + about.stderr).splitlines()
    return "; ".join(line for line in lines if line.startswith(("version", "built with")))


def listed(values: list[int]) -> str:
    return ",".join(map(str, values))


def streams_arguments(options: argparse.Namespace) -> list[object]:
    """llama-batched-bench has no repeats, so the length is listed again and again.

    A short run warms it up, and another ends it, since its last line may be lost.
    """
    lengths = listed([4] + [options.n] * options.repeats + [4])
    return ["-c", options.streams * (options.n + 16), "-npp", 1, "-ntg", lengths, "-npl", options.streams]


class LlamaCpp(Engine):
    name = "llama.cpp"

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(options)
        self.facts["version"] = options.peer_version or find_version(options.llama_cpp / "llama-completion")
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

    def prefill_and_decode(self, work: Work) -> Samples:
        for key, values in (self.batched_bench if "long-prefill" in work.figures else self.bench)(work):
            if FIGURE_OF_KEY[key] in work.figures:
                yield key, values

    def bench(self, work: Work) -> Samples:
        model, figures = work.model, work.figures
        prefill, decode = self.sizes(work)
        depths = [0] if prefill or decode else []
        if "depth" in figures:
            depths, decode = [*depths, self.options.depth], self.options.n
        arguments = ["-p", prefill, "-n", decode, "-d", listed(depths), "-r", self.options.repeats]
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

    def batched(self, model: Path, *arguments: object) -> list[Json]:
        """It may exit before its logging thread has written the last line, so callers ask again for what is missing."""
        return json_lines(self.call("llama-batched-bench", model, *arguments, "--output-format", "jsonl").stdout)

    def batched_bench(self, work: Work) -> Samples:
        """llama-bench would read the long prompt for each figure and each warm-up. This reads it once, and first."""
        prefill, decode = self.sizes(work)
        tests = [(self.options.depth, {"long_prefill_tps": "speed_pp", "depth_tps": "speed_tg"})]
        tests += [(prefill, {"prefill_tps": "speed_pp"})] * (self.options.repeats if prefill else 0)
        tests += [(1, {"decode_tps": "speed_tg"})] * (self.options.repeats if decode else 0)
        tokens = self.options.n if work.figures & {"decode", "depth"} else 1
        for _ in range(ATTEMPTS):
            prompts = [length for length, _ in tests]
            # The last prompt is there to be lost in place of a dear one.
            sizes = ["-c", max(prompts) + tokens + 16, "-npp", listed(prompts + [1] * (prompts[-1] > 1))]
            lines = self.batched(work.model, *sizes, "-ntg", tokens, "-npl", 1)
            for (_, fields), line in zip(tests, lines, strict=False):
                yield from ((key, [line[field]]) for key, field in fields.items())
            if not (tests := tests[len(lines) :]):
                return
        raise Failure(f"llama-batched-bench timed nothing for a prompt of {tests[0][0]} in {work.model}")

    def streams(self, work: Work) -> Samples:
        for _ in range(ATTEMPTS):
            tests = self.batched(work.model, *streams_arguments(self.options))
            if len(tests) > self.options.repeats:
                yield "streams_tps", [test["speed_tg"] for test in tests[1 : 1 + self.options.repeats]]
                return
        raise Failure(f"llama-batched-bench timed nothing for {work.model}")

    def generate(self, model: Path, prompt: str, tokens: int) -> Finished:
        # Its warm-up and its search for a memory fit would both delay its first token.
        quick = ["--no-warmup", "--fit", "off", "--no-conversation", "--no-display-prompt"]
        sampling = ["-n", tokens, "--temp", 0, "-c", self.options.context]
        finished = self.call("llama-completion", model, "-p", prompt, *sampling, *quick)
        if found := re.search(r"system_info: .*?\| (.*)", finished.stderr):
            self.facts["features"] = found[1].strip(" |")
        return finished


class IkLlamaCpp(Engine):
    """A fork of llama.cpp that is fast on CPUs. Its fused experts and feed-forward layers are on by default."""

    name = "ik_llama.cpp"

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(options)
        self.facts["version"] = find_version(options.ik_llama_cpp / "llama-cli")
        self.facts["repacks"] = self.repacks = not options.ik_no_repack

    def call(self, program: str, model: Path, *arguments: object) -> Finished:
        placement = ["-ngl", 0, "-t", self.options.threads, "-fa", 1]
        words = [self.options.ik_llama_cpp / program, "-m", model.resolve(), *placement, *arguments]
        with tempfile.TemporaryDirectory() as folder:  # it leaves log files where it runs
            finished = run(words, None, self.options.timeout, folder)
        if found := re.search(r"HAVE_FANCY_SIMD is (NOT )?defined", finished.stderr):  # its AVX-512 kernels
            self.facts["features"] = found[0]
        return finished

    def prefill_and_decode(self, work: Work) -> Samples:
        # Its -r would repeat the long prompt too, so the short tests are listed again and again.
        prefill, decode = (listed([size] * self.options.repeats) for size in self.sizes(work))
        arguments = ["-p", prefill, "-n", decode, "-r", 1, "-rtr", int(self.repacks), "-o", "json", "-v"]
        if work.figures & {"long-prefill", "depth"}:
            arguments += ["-gp", f"{self.options.depth},{self.options.n if 'depth' in work.figures else 1}"]
        try:
            finished = self.call("llama-bench", work.model, *arguments)
        except Failure as failure:
            yield from self.read_tests(work, failure.stdout)
            raise
        yield from self.read_tests(work, finished.stdout)
        if "long-prefill" in work.figures:
            # -gp times only the decode. The prompt's time is in the log, where that test comes last.
            times = re.findall(rf"prompt eval time = +([\d.]+) ms / +{self.options.depth} tokens", finished.stderr)
            if not times:
                raise Failure(f"llama-bench logged no time for the long prompt of {work.model}")
            yield "long_prefill_tps", [1000 * self.options.depth / float(times[-1])]

    @staticmethod
    def read_tests(work: Work, output: str) -> Samples:
        """Each object is read alone, as the array is left open by a crash, and may have log lines in it."""
        for test in map(json.loads, re.findall(r"^  \{$.*?^  \}", output, re.MULTILINE | re.DOTALL)):
            key = "prefill_tps" if not test["n_gen"] else "depth_tps" if test["n_prompt"] else "decode_tps"
            if FIGURE_OF_KEY[key] in work.figures:
                yield key, test["samples_ts"]

    def streams(self, work: Work) -> Samples:
        arguments = streams_arguments(self.options) + ["-rtr"] * self.repacks
        log = self.call("llama-batched-bench", work.model, *arguments).stderr
        rows = [line.split("|") for line in log.splitlines() if re.match(r"\| +\d+ \|", line)]
        if len(rows) <= self.options.repeats:
            raise Failure(f"llama-batched-bench timed nothing for {work.model}")
        yield "streams_tps", [float(row[8]) for row in rows[1 : 1 + self.options.repeats]]  # the column "S_TG t/s"

    def generate(self, model: Path, prompt: str, tokens: int) -> Finished:
        # With no repacking it maps the file, which gives its soonest first token.
        sampling = ["-n", tokens, "--temp", 0, "-c", self.options.context]
        return self.call("llama-cli", model, "-p", prompt, *sampling, "--no-warmup", "--no-display-prompt")
