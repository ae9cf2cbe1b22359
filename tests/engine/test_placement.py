"""A model that is shared between its device and the CPU.

Two parts on the CPU must give the bits of the whole. The reference stands in for a GPU where there is none.
"""

import json
import re

import numpy as np
import pytest
from support import adapters, embedders, tiny_models
from support.faithful import TOKENS, TOLERANCE, assert_same_bits, error_from_record
from support.gpu import ON_GPU_BESIDE_CPU
from support.library import HeadraceError, Model, Sampling, describe
from support.sequences import replies_together, tokens_of

SHARES_CACHES = "gemma4_e2b"
LAYOUTS = [*tiny_models.LAYOUTS, "gemma3", "mistral"]


def placements(path):
    """Each number of layers with no more experts, and each number of experts with no layer and with one."""
    shape = describe(path)["shape"]
    counts = range(1, shape["layers"] + 1)
    by_experts = [f"experts={n},layers={layers}" for n in counts for layers in (0, 1) if "experts" in shape]
    return ["experts=0,layers=0", *(f"experts=0,layers={n}" for n in counts), *by_experts]


def each_cut(path, *arguments, **options):
    opened = 0
    for placement in placements(path):
        try:
            model = Model(path, *arguments, placement=placement.encode(), **options)
        except HeadraceError as error:
            assert error.status == "argument" and re.search("share the KV cache|of them have experts", str(error))
            continue
        with model:
            assert model.info.placement.decode() == placement
            opened += 1
            yield model
    assert opened >= 3


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_cut_gives_the_bits_of_the_whole(tiny_model, name):
    options = {"precision": "fast", "batch": 40}  # so some steps have no output
    with Model(tiny_model(name), **options) as whole:
        wanted, reply = whole.logits(TOKENS, rows=20), whole.generate(TOKENS[:60], max_tokens=8, ignore_end=True)
        assert whole.info.placement == b"whole"
    for model in each_cut(tiny_model(name), **options):
        assert_same_bits(model.logits(TOKENS, rows=20), wanted)
        assert model.generate(TOKENS[:60], max_tokens=8, ignore_end=True) == reply


@pytest.mark.parametrize("device", ["reference", ON_GPU_BESIDE_CPU])
@pytest.mark.parametrize("name", LAYOUTS)
def test_two_devices_give_the_logits_of_transformers(tiny_model, name, device):
    for placement in (b"experts=all", b"experts=all,layers=1", b"layers=all"):
        with Model(tiny_model(name), device, placement=placement) as model:
            assert error_from_record(name, model.logits(TOKENS)) <= TOLERANCE


@pytest.mark.parametrize("device", ["reference", ON_GPU_BESIDE_CPU])
@pytest.mark.parametrize("name", ["gpt_oss", "gemma4_e2b", "qwen35_moe"])
def test_a_placement_has_the_same_bits_in_any_batch(tiny_model, name, device):
    def load(**options):
        return Model(tiny_model(name), device, "fast", placement=b"experts=all,layers=1", **options)

    with load() as model:
        wanted = model.logits(TOKENS[:80])
    for batch in (1, 7):
        with load(batch=batch, threads=2) as model:
            assert_same_bits(model.logits(TOKENS[:80]), wanted)


@pytest.mark.parametrize("device", ["cpu", ON_GPU_BESIDE_CPU])
@pytest.mark.parametrize("name", ["gemma3", "gpt_oss", "qwen3_next"])
def test_replies_that_share_pages_are_those_given_alone(tiny_model, name, device):
    prompts = [TOKENS[:n] + TOKENS[-5:] for n in (3, 70, 100, 100)]
    settings = {"max_tokens": 6, "ignore_end": True, "temperature": 1, "use_seed": True, "seed": 3}
    with Model(tiny_model(name), device, "fast", placement=b"experts=all,layers=1", batch=32) as model:
        alone = [model.generate(prompt, **settings) for prompt in prompts]
        together = replies_together(model, [(prompt, Sampling(**settings)) for prompt in prompts])
    assert list(map(tokens_of, together)) == alone


def test_a_q8_cache_and_an_adapter_are_cut_too(tiny_model, tmp_path):
    path = tiny_model("gpt_oss")
    adapters.write_peft(tmp_path / "lora", path)
    options = {"loras": [tmp_path / "lora"], "kv": b"q8"}
    with Model(path, **options) as whole:
        wanted = whole.logits(TOKENS, rows=3)
    for model in each_cut(path, **options):
        assert_same_bits(model.logits(TOKENS, rows=3), wanted)


@pytest.mark.parametrize("name", embedders.SPECS)
def test_an_embedder_is_cut_too(tmp_path, name):
    path = embedders.write(tmp_path, name)
    with embedders.Embedder(path, precision="fast") as whole:
        wanted = embedders.our_results(whole, name)
    with embedders.Embedder(path, precision="fast", placement="layers=1") as model:
        assert np.array_equal(embedders.our_results(model, name), wanted)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "gpu",
        "12",
        "experts",
        "experts=",
        "experts=-1",
        "layers=1,",
        "layers=1 ",
        "layers=1;experts=1",
        "whole,layers=1",
    ],
)
def test_a_misspelt_placement_is_refused(text):
    with pytest.raises(HeadraceError, match="give auto, whole, or what the CPU takes") as raised:
        Model("no such file", placement=text.encode())
    assert raised.value.status == "argument"


@pytest.mark.parametrize(
    ("name", "placement", "cause"),
    [
        ("llama", "experts=1", "has 2 layers, and 0 of them have experts"),
        ("llama", "layers=3", "has 2 layers"),
        (SHARES_CACHES, "layers=4", "later layers share the KV cache of the first 4"),
    ],
)
def test_a_placement_that_the_model_lacks_is_refused(headrace, tiny_model, name, placement, cause):
    for command in (["run", "-p", "a"], ["info"]):
        assert cause in headrace(*command, tiny_model(name), "--placement", placement, status=2).stderr.decode()


def foreseen(headrace, path, *options):
    return json.loads(headrace("info", path, "--json", *options).stdout)["placement"]


def test_a_lower_cap_gives_up_experts_and_then_layers(headrace, tiny_model):
    path, on = tiny_model("gpt_oss"), ["--device", "reference", "-c", 64]
    layers = describe(path)["shape"]["layers"]
    seen, cap = [], 2 * foreseen(headrace, path, *on)["device_bytes"]
    while (found := foreseen(headrace, path, *on, "--gpu-memory", f"{cap}B"))["context_that_fits"]:
        assert found["context_that_fits"] == 64 and found["device_bytes"] <= cap
        seen.append(found["name"])
        cap = found["device_bytes"] - 1
    assert seen[0] == "whole" and seen[-1] == f"experts={layers},layers={layers}"
    shares = [tuple(map(int, re.findall(r"\d+", name))) for name in seen[1:]]
    assert shares == sorted(set(shares)) and all(experts == layers for experts, whole in shares if whole)
    assert any(not whole for _, whole in shares)
    refused = headrace("run", path, "-p", "a", *on, "--gpu-memory", f"{cap}B", status=1)
    assert b"under its cap" in refused.stderr


def test_a_run_takes_the_placement_that_info_shows_and_prints_it(headrace, tiny_model):
    path, on = tiny_model("gpt_oss"), ["--device", "reference", "-c", 128]
    capped = [*on, "--gpu-memory", f"{foreseen(headrace, path, *on)['device_bytes'] * 3 // 4}B"]
    name = foreseen(headrace, path, *capped)["name"]
    assert name.startswith("experts=") and name in headrace("info", path, *capped).stdout.decode()
    run = ["run", path, "-p", "a", "-n", 4, "--json"]
    done = headrace(*run, *capped)
    assert f"--placement {name}" in done.stderr.decode() and json.loads(done.stdout)["placement"] == name
    assert json.loads(headrace(*run, *on, "--placement", name).stdout) == json.loads(done.stdout)


def test_the_cache_stays_under_the_cap(headrace, tiny_model):
    path, on = tiny_model(), ["--device", "reference", "--placement", "whole", "--precision", "exact"]
    page = 64 * json.loads(headrace("info", path, "--json", *on).stdout)["kv_bytes_per_token"]
    cap = foreseen(headrace, path, *on)["device_bytes"] + 2 * page
    assert foreseen(headrace, path, *on, "--gpu-memory", f"{cap}B")["context_that_fits"] == 128
    with Model(path, "reference", gpu_memory=cap, placement=b"whole") as model:
        assert model.logits(TOKENS[:128], rows=1).shape[0] == 1
        with pytest.raises(HeadraceError, match="holds 128 tokens"):
            model.logits(TOKENS[:129], rows=1)


def test_the_cpu_has_no_use_for_a_cap(headrace, tiny_model):
    found = foreseen(headrace, tiny_model(), "--device", "cpu", "--gpu-memory", "1K")
    assert (found["device"], found["name"], found["context_that_fits"]) == ("cpu", "whole", tiny_models.CONTEXT)
    headrace("run", tiny_model(), "-p", "a", "-n", 1, "--device", "cpu", "--gpu-memory", "1K")
