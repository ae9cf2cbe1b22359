"""The figures of compare.py: from samples to medians and ratios, and from those to a table."""

import statistics

from programs import Json

OURS, PEER = "headrace", "llama.cpp"
# key: (title, unit, the unit's size, digits after the point)
FIGURES = {
    "prefill_tps": ("prefill", "tokens/s", 1, 1),
    "decode_tps": ("decode", "tokens/s", 1, 1),
    "read_share": ("share of a plain read", "%", 0.01, 0),
    "depth_tps": ("decode at depth {depth:,}", "tokens/s", 1, 1),
    "sampled_tps": ("sampled decode", "tokens/s", 1, 1),
    "streams_tps": ("{streams} streams", "tokens/s", 1, 1),
    "first_token_seconds": ("first token", "s", 1, 3),
    "peak_bytes": ("peak memory", "MB", 1e6, 0),
}


def summarise(samples: list[float]) -> Json:
    return {"median": statistics.median(samples), "min": min(samples), "max": max(samples), "samples": samples}


def compare(samples: dict[str, dict[str, list[float]]]) -> Json:
    """Each engine's figures, and their ratios. The ratio of sampled decode is to our own greedy decode."""
    ours, peer = ({key: summarise(values) for key, values in samples[name].items()} for name in (OURS, PEER))
    if "read_share" in ours and "decode_tps" in peer:
        # Both read the same bytes for a token, so our plain read serves for both.
        share_for_each_tps = ours["read_share"]["median"] / ours["decode_tps"]["median"]
        peer["read_share"] = summarise([speed * share_for_each_tps for speed in peer["decode_tps"]["samples"]])
    baselines = peer | {"sampled_tps": ours.get("decode_tps")}
    ratios = {key: figure["median"] / base["median"] for key, figure in ours.items() if (base := baselines.get(key))}
    return {OURS: ours, PEER: peer, "ratios": ratios}


def format_figure(figure: Json, key: str) -> str:
    _, _, unit, digits = FIGURES[key]
    median, low, high = (f"{figure[part] / unit:,.{digits}f}" for part in ("median", "min", "max"))
    return f"{median} ({low} to {high})" if len(figure["samples"]) > 1 else median


def format_table(model: Json, settings: Json) -> str:
    size = f", {model['weight_bytes'] / 1e6:,.0f} MB of weights" if model["weight_bytes"] else ""
    lines = ["", model["name"] + size, "", f"| median (range) | {OURS} | {PEER} | ratio |", "|---|---|---|---|"]
    for key, (title, unit, _, _) in FIGURES.items():
        cells = [format_figure(model[name][key], key) if key in model[name] else "" for name in (OURS, PEER)]
        ratio = model["ratios"].get(key)
        words = "" if ratio is None else f"{ratio:.1%} of greedy" if key == "sampled_tps" else f"{ratio:.2f}"
        if any(cells):
            lines.append(f"| {title.format_map(settings)}, {unit} | {' | '.join(cells)} | {words} |")
    return "\n".join(lines)
