#!/usr/bin/env python3
"""Time PyTorch's equivalent of each row of `headrace bench --ops`, in the same run. Needs torch.

    torch_ops.py --device cuda --output ops.json

PyTorch has no Q4_K, so those rows use bf16 weights. Its activations have the type of its weights, and its softmax
has no temperature, which would cost it a second pass. Calls are queued back to back, with one wait at the end.
Python is slower than a GPU's smallest kernels, so there the calls are also timed as a CUDA graph, and the ratio is
to the faster way. A row that fails is left out, and the status is then 1.
"""

import argparse
import itertools
import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from programs import BUILT_HEADRACE, Failure, Json, run

CACHED_BYTES, ROTATION_BYTES = 200e6, 400e6  # a smaller weight is read in copies that fill this much
SAMPLE_SECONDS, SAMPLES, GRAPH_CALLS = 0.01, 9, 64
EPSILON = 1e-6

Work = Callable[[], object]


def build_product(torch: Any, row: Json) -> Work:
    name, shape = row["name"], (row["rows"], row["columns"])
    kind = torch.float16 if name.startswith("head argmax") else torch.bfloat16
    weight_bytes = 2 * math.prod(shape)
    count = math.ceil(ROTATION_BYTES / weight_bytes) if weight_bytes < CACHED_BYTES else 1
    weights = itertools.cycle([torch.empty(shape, dtype=kind).uniform_(-1, 1) for _ in range(count)])
    x = torch.randn(row["tokens"], row["columns"], dtype=kind)
    bias = torch.randn(row["rows"], dtype=kind) if name.startswith("linear") else None
    linear = torch.nn.functional.linear
    if name.startswith(("head argmax", "unembed")):
        return lambda: linear(x, next(weights)).argmax(-1)
    return lambda: linear(x, next(weights), bias)


def build(torch: Any, row: Json) -> Work:
    if "rows" in row:
        return build_product(torch, row)
    width = row["columns"]
    x = torch.randn(row["tokens"], width)
    if row["name"] == "softmax":
        return lambda: torch.softmax(x, -1)
    if row["name"] != "norm pair":
        raise LookupError("no equivalent is known")
    residual, weight, norm = torch.randn_like(x), torch.randn(width), torch.nn.functional.rms_norm
    return lambda: norm(residual + norm(x, (width,), weight, EPSILON), (width,), weight, EPSILON)


def time_calls(work: Work, wait: Work) -> float:
    """The median seconds of a call, over samples that are long enough to hide the wait."""

    def sample(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        return (time.perf_counter() - start) / calls

    sample(1)
    calls = 1
    while (seconds := sample(calls)) * calls < SAMPLE_SECONDS:
        calls = math.ceil(1.2 * SAMPLE_SECONDS / seconds)
    return statistics.median(sample(calls) for _ in range(SAMPLES))


def time_graph(torch: Any, work: Work) -> float:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):  # libraries set up their stream on its first call, which cannot be captured
        work()
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(GRAPH_CALLS):
            work()
    return time_calls(graph.replay, torch.cuda.synchronize) / GRAPH_CALLS


def time_rows(report: Json, device: str) -> bool:
    """Adds PyTorch's times to the rows, and says whether all were taken."""
    import torch

    report["torch"] = str(torch.__version__)
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    ways: dict[str, Callable[[Work], float]] = {"torch_seconds": lambda work: time_calls(work, wait)}
    if device == "cuda":  # last, as a capture that fails can spoil what follows
        ways["torch_graph_seconds"] = lambda work: time_graph(torch, work)
    complete = True
    for (key, way), row in itertools.product(ways.items(), report["operators"]):
        try:
            with torch.device(device):
                work = build(torch, row)
            row[key] = way(work)
        except Exception as error:  # PyTorch raises many kinds, and none should cost the other rows
            print(f"{row['name']}, {key}: {error}", file=sys.stderr)
            complete = False
    return complete


def format_row(row: Json) -> str:
    size = "\u00d7".join(str(row[key]) for key in ("rows", "columns") if key in row)
    peers = [row.get(key) for key in ("torch_seconds", "torch_graph_seconds")]
    times = [f"{seconds * 1e6:,.1f}" if seconds else "" for seconds in (row["seconds"], *peers)]
    ratio = f"{min(filter(None, peers)) / row['seconds']:.2f}" if any(peers) else ""
    cells = [row["name"], size, str(row["tokens"]), times[0], f"{row['read_share']:.0%}", *times[1:], ratio]
    return f"| {' | '.join(cells)} |"


def print_table(report: Json) -> None:
    read = report["read_bytes_per_second"] / 1e9
    print(f"{report['description']}; plain read {read:,.0f} GB/s; PyTorch {report.get('torch', 'is missing')}\n")
    print(
        "| operator | size | tokens | headrace, \u00b5s | share | PyTorch, \u00b5s | as a graph, \u00b5s | speed-up |"
    )
    print("|---" * 8 + "|", *map(format_row, report["operators"]), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--headrace", type=Path, default=BUILT_HEADRACE, metavar="FILE")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda", help="default: cuda")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="write every figure here, as JSON")
    options = parser.parse_args()
    try:
        if options.output:
            options.output.parent.mkdir(parents=True, exist_ok=True)
        command = [options.headrace.resolve(), "bench", "--ops", "--device", options.device, "--json"]
        report = json.loads(run(command).stdout)
    except (Failure, OSError) as error:
        sys.exit(str(error))
    try:
        sys.exit(0 if time_rows(report, options.device) else 1)
    except ImportError as error:
        sys.exit(f"{error}: install torch")
    finally:
        if options.output:
            options.output.write_text(json.dumps(report, indent=1) + "\n")
        print_table(report)


if __name__ == "__main__":
    main()
