#!/usr/bin/env python3
"""Time the embedding of short texts in headrace and in sentence-transformers, taking turns. Needs torch and pytest.

    embed.py sentence-transformers/all-MiniLM-L6-v2 --threads 16 --output embed.json

Both engines run in this process with the model loaded, and a round is one call with all the texts: tokenising, the
model and the pooling. The peer sorts the texts by length, and gets the best of several batch sizes. Where
sentence-transformers is missing, the peer is the same loop over transformers, with mean pooling; the output says so.
"""

import argparse
import functools
import importlib
import importlib.util
import json
import os
import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from programs import BUILT_HEADRACE

WORDS = """the a of and to in is that for it with as was on be at by this have from or had not but what all were when
we there can an your which their said if will each about how up out them then she many some so these would other into
has more her two like him see time could make than first been its who now people my made over down only way find use
may water long little very after called just where most know river wheel mill bridge market weather doctor kitchen
program library question language mountain railway festival government photograph university temperature
refrigerator thunderstorms unbelievably"""
PEER_BATCHES = (32, 128)  # 32 is its default
SETTLE_SECONDS = 0.3  # for the idle threads of one engine to stop spinning

Encoder = Callable[[list[str]], Any]


def make_texts(count: int) -> list[str]:
    """Sentences of 4 to 24 words."""
    rng = random.Random(1)
    words = WORDS.split()
    return [" ".join(rng.choices(words, k=rng.randint(4, 24))).capitalize() + "." for _ in range(count)]


def open_headrace(folder: str, options: argparse.Namespace) -> Encoder:
    """The tests have the bindings."""
    os.environ["HEADRACE_BUILD"] = str(options.build)
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
    model = importlib.import_module("support.embedders").Embedder(folder, "cpu", options.precision, options.threads)
    run: Encoder = model.run
    return run


def open_transformers(folder: str, torch: Any) -> Callable[..., Any]:
    transformers = importlib.import_module("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32).eval()

    def encode(texts: list[str], batch: int) -> Any:
        order = np.argsort([-len(text) for text in texts])
        vectors = np.empty((len(texts), model.config.hidden_size), np.float32)
        for first in range(0, len(texts), batch):
            chosen = order[first : first + batch]
            inputs = tokenizer([texts[i] for i in chosen], padding=True, return_tensors="pt")
            mask = inputs["attention_mask"][..., None]
            with torch.inference_mode():
                vectors[chosen] = ((model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)).numpy()
        return vectors

    return encode


def open_peers(folder: str, threads: int) -> tuple[str, dict[str, Encoder]]:
    torch = importlib.import_module("torch")
    torch.set_num_threads(threads)
    name = "sentence_transformers" if importlib.util.find_spec("sentence_transformers") else "transformers"
    package = importlib.import_module(name)
    if name == "transformers":
        print("sentence-transformers is not installed, so the peer is plain transformers", file=sys.stderr)
        encode = open_transformers(folder, torch)
    else:
        model = package.SentenceTransformer(folder, device="cpu")

        def encode(texts: list[str], batch: int) -> Any:
            return model.encode(texts, batch_size=batch)

    peers: dict[str, Encoder] = {f"batch {size}": functools.partial(encode, batch=size) for size in PEER_BATCHES}
    return f"{name.replace('_', '-')} {package.__version__}, torch {torch.__version__}", peers


def take_turns(engines: dict[str, Encoder], texts: list[str], options: argparse.Namespace) -> dict[str, list[float]]:
    """Texts a second, in each round."""
    clock = time.process_time if options.cpu_time else time.perf_counter
    rates: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(options.rounds):
        for name, encode in engines.items():
            time.sleep(SETTLE_SECONDS)
            start = clock()
            encode(texts)
            rates[name].append(len(texts) / (clock() - start))
    return rates


def least_cosine(ours: Any, theirs: Any) -> float:
    lengths = np.linalg.norm(ours.astype(float), axis=1) * np.linalg.norm(theirs.astype(float), axis=1)
    return float(((ours.astype(float) * theirs).sum(1) / lengths).min())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a folder, or a hub name")
    parser.add_argument("--build", type=Path, default=Path(BUILT_HEADRACE).parent, help="the folder of libheadrace.so")
    parser.add_argument("-t", "--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--precision", choices=["fast", "exact"], default="fast")
    parser.add_argument("--texts", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, for one thread on a busy machine")
    parser.add_argument("-o", "--output", type=Path, help="a JSON file for the figures")
    options = parser.parse_args()

    folder = options.model
    if not Path(folder).is_dir():
        hub = importlib.import_module("huggingface_hub")
        folder = hub.snapshot_download(folder, allow_patterns=["*.json", "model.safetensors"])
    texts = make_texts(options.texts)
    ours = open_headrace(folder, options)
    peer, peers = open_peers(folder, options.threads)
    cosine = min(least_cosine(ours(texts[:256]), encode(texts[:256])) for encode in peers.values())  # warms both up
    rates = take_turns({"headrace": ours, **peers}, texts, options)
    medians = {name: statistics.median(values) for name, values in rates.items()}
    ratio = medians["headrace"] / max(medians[name] for name in peers)

    print(f"{len(texts)} texts, {options.threads} threads, {options.precision}; the peer is {peer}")
    for name, values in rates.items():
        label = name if name == "headrace" else f"peer, {name}"
        print(f"{label:16}{medians[name]:9.0f} texts/s  ({min(values):.0f} to {max(values):.0f})")
    print(f"headrace is {ratio:.2f} times as fast as the peer's best; least cosine {cosine:.7f}")
    if options.output:
        figures = {"peer": peer, "texts_per_second": rates, "ratio": ratio, "least_cosine": cosine}
        settings = {name: getattr(options, name) for name in ("model", "threads", "precision", "texts", "cpu_time")}
        options.output.write_text(json.dumps(settings | figures, indent=2) + "\n")


if __name__ == "__main__":
    main()
