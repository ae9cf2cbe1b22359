#!/usr/bin/env python3
"""Time the token masks of JSON Schemas in headrace, and in llguidance if that is installed, taking turns.

    cmake --build build -t bench_masks
    masks.py ggml-vocab-gemma-4.gguf --output masks.json

Each value is written on one line and indented, and each text gets a newly compiled grammar. A step is the mask before
a token and the acceptance of that token; both engines get the same tokens. llguidance's steps include two calls from
Python. The index of the vocabulary is built once, and is timed apart.
"""

import argparse
import ctypes
import importlib
import importlib.metadata
import importlib.util
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from mask_cases import CASES

Timing = dict[str, Any]  # "compile" and "steps", in seconds


def run_ours(*command: Path) -> Any:
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


class Peer:
    def __init__(self, vocabulary: dict[str, Any]) -> None:
        self.module = importlib.import_module("llguidance")
        self.name = f"llguidance {importlib.metadata.version('llguidance')}"
        self.tokens = [bytes.fromhex(token) for token in vocabulary["hex"]]
        self.ids = {token: index for index, token in enumerate(self.tokens) if token}
        special = {f"<[{index}]>": index for index, token in enumerate(self.tokens) if not token}
        start = time.perf_counter()
        self.tokenizer = self.module.LLTokenizer.from_tiktoken(
            encoder=self.ids,
            special_tokens=special,
            pattern=r"(?s).+",
            eos_token=vocabulary["ends"][0],
            n_vocab=len(self.tokens),
        )
        self.index_seconds = time.perf_counter() - start
        self.mask = (ctypes.c_uint32 * -(-len(self.tokens) // 32))()

    def time(self, schema: str, tokens: list[int]) -> Timing:
        start = time.perf_counter()
        grammar = self.module.LLMatcher.grammar_from_json_schema(schema)
        matcher = self.module.LLMatcher(self.tokenizer, grammar)
        timing: Timing = {"compile": time.perf_counter() - start, "steps": []}
        address, size = ctypes.addressof(self.mask), ctypes.sizeof(self.mask)
        for token in [self.ids[self.tokens[token]] for token in tokens]:  # it has one id for each spelling
            start = time.perf_counter()
            matcher.unsafe_compute_mask_ptr(address, size)
            accepted = matcher.consume_token(token)
            timing["steps"].append(time.perf_counter() - start)
            if not accepted:
                raise SystemExit(f"llguidance refused a token: {matcher.get_error()}")
        return timing


def summarise(timings: list[Timing]) -> dict[str, float]:
    steps = sorted(step * 1e6 for timing in timings for step in timing["steps"])
    return {
        "median": statistics.median(steps),
        "mean": statistics.fmean(steps),
        "p99": steps[len(steps) * 99 // 100],
        "max": steps[-1],
        "compile": statistics.median(timing["compile"] for timing in timings) * 1e6,
    }


def measure(program: Path, model: Path, peer: Peer | None, rounds: int) -> dict[str, dict[str, list[Timing]]]:
    """By engine and then by case."""
    cases = [
        {"name": name, "schema": json.dumps(schema), "text": json.dumps(value, ensure_ascii=False, indent=indent)}
        for name, (schema, value) in CASES.items()
        for indent in (None, 2)
    ]
    results: dict[str, dict[str, list[Timing]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cases.json")
        path.write_text(json.dumps(cases))
        for _ in range(rounds):
            for case, ours in zip(cases, run_ours(program, model, path)["cases"], strict=True):
                theirs = {peer.name: peer.time(case["schema"], ours["tokens"])} if peer else {}
                for engine, timing in ({"headrace": ours} | theirs).items():
                    results.setdefault(engine, {}).setdefault(case["name"], []).append(timing)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="a model, or a GGUF file with only a vocabulary")
    parser.add_argument("--program", type=Path, default=Path(__file__).resolve().parents[1] / "build/bench_masks")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("-o", "--output", type=Path, help="write the figures as JSON")
    arguments = parser.parse_args()
    if not arguments.program.is_file():
        parser.error(f"{arguments.program} is missing; build it with `cmake --build build -t bench_masks`")

    vocabulary = run_ours(arguments.program, arguments.model)
    peer = Peer(vocabulary) if importlib.util.find_spec("llguidance") else None
    index = {"headrace": vocabulary["index"]} | ({peer.name: peer.index_seconds} if peer else {})
    figures = {}
    for engine, cases in measure(arguments.program, arguments.model, peer, arguments.rounds).items():
        cases["all"] = [timing for timings in cases.values() for timing in timings]
        figures[engine] = {name: summarise(timings) for name, timings in cases.items()}
        print(f"\n{engine}: {len(vocabulary['hex']):,} tokens, indexed in {index[engine] * 1e3:.0f} ms")
        print(f"{'microseconds':14}" + "".join(f"{column:>10}" for column in figures[engine]["all"]))
        for name, row in figures[engine].items():
            print(f"{name:14}" + "".join(f"{value:10.1f}" for value in row.values()))
    if peer is None:
        print("\nllguidance is not installed, so there is no peer")
    if arguments.output:
        report = {"tokens": len(vocabulary["hex"]), "index_seconds": index, "microseconds": figures}
        arguments.output.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
