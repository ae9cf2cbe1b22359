#!/usr/bin/env python3
"""Time a model with experts under a cap on the GPU's memory, beside llama.cpp's best placement in the same memory.

    capped.py --llama-cpp DIR gpt-oss-20b.gguf --gib 8

llama.cpp gives the CPU the experts of as few layers as keep it under the cap. Memory is the most that nvidia-smi shows
during a run, less what it showed before, so nothing else may use the card. The status is 1 if headrace passes the cap.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from engines import json_lines
from programs import BUILT_HEADRACE, Failure, run

MOST_STEPS = 12  # layers more than ours that llama.cpp may need on the CPU
CARD = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
WATCH = ["nvidia-smi", f"--id={CARD}", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--loop-ms=50"]


@dataclass(frozen=True)
class Result:
    placement: str
    peak: int
    prefill: float
    decode: float

    def row(self, engine: str) -> str:
        return f"| {engine} | {self.placement} | {self.peak / 2**30:.2f} | {self.prefill:.0f} | {self.decode:.1f} |"


def run_watched(command: list[object]) -> tuple[str, int]:
    """A program's output, and the most bytes that it held on the card."""
    with subprocess.Popen(WATCH, stdout=subprocess.PIPE, text=True) as watcher:
        assert watcher.stdout
        try:
            before = int(watcher.stdout.readline())
            output = run(command).stdout
        finally:
            watcher.terminate()
        peak = max(map(int, watcher.stdout.read().split()), default=before)
    if peak <= before:
        raise Failure(f"{command[0]} did not use card {CARD} of nvidia-smi; name its UUID in CUDA_VISIBLE_DEVICES")
    return output, (peak - before) * 2**20


def sizes(options: argparse.Namespace) -> list[object]:
    return ["-p", options.p, "-n", options.n, "-r", options.repeats, "-t", options.threads]


def time_headrace(options: argparse.Namespace, cap: int) -> Result:
    where = ["--device", "cuda", "--gpu-memory", f"{cap}B", "-c", options.p + options.n + 16]
    output, peak = run_watched([options.headrace.resolve(), "bench", options.model, *where, *sizes(options), "--json"])
    report = json.loads(output)
    return Result(report["placement"], peak, report["prefill_tps"], report["decode_tps"])


def time_llama_cpp(options: argparse.Namespace, layers: int) -> Result:
    where = ["-ngl", 99, "-ncmoe", layers, "-sm", "none", "-fa", "on"]
    program = options.llama_cpp.resolve() / "llama-bench"
    output, peak = run_watched([program, "-m", options.model, *where, *sizes(options), "-o", "jsonl"])
    prefill, decode = (statistics.median(test["samples_ts"]) for test in json_lines(output))
    return Result(f"-ncmoe {layers}", peak, prefill, decode)


def best_of_llama_cpp(options: argparse.Namespace, cap: int, guess: int) -> Result:
    """Walks from a guess to the fewest layers that fit."""
    result = time_llama_cpp(options, guess)
    if result.peak > cap:
        for layers in range(guess + 1, guess + 1 + MOST_STEPS):
            if (result := time_llama_cpp(options, layers)).peak <= cap:
                return result
        raise Failure(f"llama.cpp passes the cap even with {result.placement}")
    while guess > 0 and (fuller := time_llama_cpp(options, guess - 1)).peak <= cap:
        result, guess = fuller, guess - 1
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("--llama-cpp", type=Path, required=True, metavar="DIR", help="a build with GGML_CUDA=ON")
    parser.add_argument("--headrace", type=Path, default=BUILT_HEADRACE, metavar="FILE")
    parser.add_argument("--gib", type=float, default=8, help="the cap; default 8")
    parser.add_argument("-t", "--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("-p", type=int, default=512)
    parser.add_argument("-n", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    cap = round(options.gib * 2**30)
    try:
        ours = time_headrace(options, cap)
        print("| engine | on the CPU | GiB on the card | prefill | decode |\n|---|---|---|---|---|")
        print(ours.row("headrace"), flush=True)
        experts = re.search(r"experts=(\d+)", ours.placement)
        print(best_of_llama_cpp(options, cap, int(experts[1]) if experts else 0).row("llama.cpp"))
    except (Failure, OSError, ValueError) as error:
        sys.exit(str(error))
    sys.exit(int(ours.peak > cap))


if __name__ == "__main__":
    main()
