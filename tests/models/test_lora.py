"""PEFT adapters give the logits of their merged weights, or are refused by name."""

import json
import math
import shutil

import numpy as np
import pytest
from support import adapters, embedders, tiny_models
from support.adapters import ALPHA, RANK, assert_refused, logits, merge_folder, write_peft
from support.faithful import TOLERANCE, assert_same_bits, worst_error
from support.gpu import ON_GPU
from support.library import HeadraceError, Model

DEVICES = ["cpu", ON_GPU]
UP = "base_model.model.model.layers.0.mlp.up_proj"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", tiny_models.LAYOUTS)
def test_an_adapter_on_either_format_of_model_is_the_merged_model(tiny_model, tiny_gguf, tmp_path, name, device):
    folder, peft = tiny_model(name), tmp_path / "peft"
    expected = logits(merge_folder(tmp_path / "merged", folder, (write_peft(peft, folder), ALPHA / RANK)))
    assert worst_error(logits(folder), expected) > 0.1
    for base in (folder, tiny_gguf(name)):
        assert worst_error(logits(base, device=device, loras=[peft]), expected) <= TOLERANCE, base


@pytest.mark.parametrize("device", [*DEVICES, "reference"])
def test_adapters_add_up_each_with_its_own_scales(tiny_model, tiny_gguf, tmp_path, device):
    folder, wide, patterned = tiny_model("llama_biased"), tmp_path / "wide", tmp_path / "patterned"
    first = write_peft(wide, folder, r".*(q|v|down)_proj.weight", lambda _: 300, r=300, use_rslora=True, lora_alpha=20)
    second = write_peft(
        patterned,
        folder,
        rank_of=lambda name: 1 if "k_proj" in name else RANK,
        rank_pattern={"k_proj": 1, "proj": 99},  # a pattern starts at a dot
        alpha_pattern={r"^model\.layers\.1\..*[qk]_proj": 2, "q_proj": 3.5},  # and the first that matches wins
    )

    def scale(name):
        alpha = 2 if ".1.self_attn.q" in name or ".1.self_attn.k" in name else 3.5 if "q_proj" in name else ALPHA
        return -0.5 * alpha / (1 if "k_proj" in name else RANK)

    expected = logits(merge_folder(tmp_path / "merged", folder, (first, 20 / math.sqrt(300)), (second, scale)))
    found = logits(tiny_gguf("llama_biased"), device=device, loras=[wide, (patterned, -0.5)])
    assert worst_error(found, expected) <= TOLERANCE


@pytest.mark.parametrize("device", DEVICES)
def test_the_model_may_be_quantised_in_its_file_or_as_it_loads(tiny_model, tiny_gguf, tmp_path, device):
    folder, base = tiny_model("llama", **tiny_models.WIDE), tiny_gguf("llama", "q4_k_m", **tiny_models.WIDE)
    loras = [tmp_path / "peft"]
    write_peft(loras[0], folder)
    expected, found = logits(base, device="reference", loras=loras), logits(base, device=device, loras=loras)
    assert worst_error(found, expected) <= TOLERANCE
    # A random model magnifies rounding, so what `fast` loses is set beside what it loses with no adapter.
    usual = worst_error(logits(base, device=device, precision="fast"), logits(base))
    assert worst_error(logits(base, device=device, precision="fast", loras=loras), expected) <= 2 * usual
    assert_same_bits(logits(folder, device=device, quantize="q4_k_m", loras=loras), found)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["fast", "exact"])
def test_the_batch_changes_no_bit_and_nor_does_a_scale_of_zero(tiny_model, tiny_gguf, tmp_path, precision, device):
    base, adapter = tiny_gguf("llama", "q8_0"), tmp_path / "peft"
    options = {"device": device, "precision": precision}
    write_peft(adapter, tiny_model("llama"), dtype="BF16")
    whole = logits(base, loras=[adapter], **options)
    for batch, threads in [(1, 1), (9, 3)]:
        assert_same_bits(logits(base, loras=[adapter], batch=batch, threads=threads, **options), whole)
    assert_same_bits(logits(base, loras=[(adapter, 0)], **options), logits(base, **options))


@pytest.mark.parametrize("device", DEVICES)
def test_an_encoder_takes_an_adapter_too(tmp_path, device):
    def scores(path, **options):
        with embedders.Embedder(path, **options) as model:
            return model.run(embedders.TEXTS[:5])

    folder = embedders.write(tmp_path / "model", "bert_reranker")
    products = write_peft(tmp_path / "peft", folder, r".*(query|key|value|dense)\.weight")
    expected = scores(merge_folder(tmp_path / "merged", folder, (products, ALPHA / RANK)))
    assert embedders.error(scores(folder), expected) > 0.01
    assert embedders.error(scores(folder, device=device, loras=[tmp_path / "peft"]), expected) <= TOLERANCE


def add_pair(module, outputs=160, inputs=64, rank=RANK):
    a, b = adapters.random_pair(module, outputs, inputs, rank)
    return lambda tensors: tensors.update({f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b})


def add_tensor(name, *shape):
    return lambda tensors: tensors.update({name: np.zeros(shape, np.float32)})


def test_names_follow_any_class_of_model_and_an_image_encoder_is_skipped(tiny_model, tmp_path):
    def as_newer_transformers_names_them(tensors):
        for name in list(tensors):
            tensors[name.replace("language_model.model.", "model.language_model.")] = tensors.pop(name)
        vision(tensors)

    folder = tiny_model("gemma3_multimodal")
    vision = add_pair("base_model.model.model.vision_tower.vision_model.encoder.layers.0.self_attn.q_proj", 16, 16)
    products = write_peft(tmp_path / "peft", folder, edit=as_newer_transformers_names_them)
    expected = logits(merge_folder(tmp_path / "merged", folder, (products, ALPHA / RANK)))
    assert worst_error(logits(folder, loras=[tmp_path / "peft"]), expected) <= TOLERANCE

    write_peft(tmp_path / "vision", folder, target="nothing", edit=vision)
    assert_refused(folder, tmp_path / "vision", "unsupported", "only parts that headrace does not run")


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ({"use_dora": True}, "unsupported", "DoRA"),
        ({"modules_to_save": ["lm_head"]}, "unsupported", "modules_to_save"),
        ({"target_parameters": ["mlp.experts.down_proj"]}, "unsupported", "target_parameters"),
        ({"alora_invocation_tokens": [5]}, "unsupported", "alora_invocation_tokens"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "unsupported", "layer_replication"),
        ({"init_lora_weights": "pissa_niter_4"}, "unsupported", "pissa"),
        ({"peft_type": "IA3"}, "unsupported", "IA3"),
        ({"r": 8}, "format", "has rank 6, but adapter_config.json calls for 8"),
        ({"lora_alpha": "16"}, "format", "lora_alpha"),
        ({"use_rslora": "false"}, "format", "use_rslora"),
        ({"alpha_pattern": ["q_proj"]}, "format", "alpha_pattern"),
        ({"alpha_pattern": {"q_proj(": 1}}, "format", "q_proj("),
        ({"alpha_pattern": {"(.|.|.)*[!?]": 1}}, "format", "limit"),
        ({"target": "nothing"}, "format", "no tensors"),
        ({"edit": lambda tensors: tensors.pop(f"{UP}.lora_A.weight")}, "format", "up_proj.lora_A.weight is missing"),
        ({"edit": add_tensor(f"{UP}.lora_B.weight", 160, 5)}, "format", "a B of rank 5"),
        ({"edit": add_tensor(f"{UP}.lora_A.weight", 0, 64)}, "format", "empty"),
        ({"edit": add_tensor(f"{UP}.lora_A.weight", 2, 6, 64)}, "unsupported", "experts or a convolution"),
        ({"edit": add_tensor(f"{UP}.base_layer.bias", 160)}, "unsupported", "up_proj.base_layer.bias"),
        ({"edit": add_tensor("model.embed_tokens.lora_embedding_A", 6, 400)}, "unsupported", "an embedding"),
        ({"edit": add_pair("base_model.model.lm_head", 400)}, "unsupported", "the head"),
        ({"edit": add_pair(UP.replace("mlp", "mlp.experts.3"))}, "unsupported", "a LoRA on experts"),
        ({"edit": add_pair(UP.replace(".0.", ".2."))}, "format", "layers.2.mlp.up_proj is not a projection"),
        ({"edit": add_pair(UP, 128)}, "format", "[128, 64], but the model's is [160, 64]"),
        ({"edit": add_pair(UP, 160, 96)}, "format", "[160, 96], but the model's is [160, 64]"),
    ],
)
def test_a_peft_adapter_that_cannot_be_applied_is_refused_by_name(tiny_model, tmp_path, fault, status, words):
    write_peft(tmp_path / "peft", tiny_model("llama3"), **fault)
    assert_refused(tiny_model("llama3"), tmp_path / "peft", status, words)


def test_the_work_of_all_patterns_is_limited_but_allows_one_for_each_module(tiny_model, tmp_path):
    def write(name, modules, keys):
        def add_modules(tensors):
            for module in modules:
                add_pair(f"base_model.model.{module}", 1, 1)(tensors)

        write_peft(tmp_path / name, tiny_model(), edit=add_modules, alpha_pattern=dict.fromkeys(keys, 1))
        return tmp_path / name

    # Matching comes first, so an adapter that passes it is then refused for modules that this model lacks.
    usual = [f"model.language_model.layers.{i}.self_attn.q_proj" for i in range(1000)]
    assert_refused(tiny_model(), write("usual", usual, usual), "format", "is not a projection")
    long = [f"{i}{'.a' * 1000}.q_proj" for i in range(500)]
    assert_refused(tiny_model(), write("long", long, usual), "limit", "alpha_pattern in adapter_config.json: matching")


def test_nan_from_an_adapter_is_not_laid_on_the_model_alone(tiny_model, tmp_path):
    write_peft(tmp_path / "a", tiny_model(), edit=lambda tensors: tensors[f"{UP}.lora_B.weight"].fill(np.nan))
    with pytest.raises(HeadraceError, match="NaN.*an adapter is damaged"):
        logits(tiny_model(), loras=[tmp_path / "a"])


def test_an_adapter_is_found_by_any_of_its_files_and_is_not_taken_for_a_model(tiny_model, tmp_path):
    model, peft, beside = tiny_model("llama"), tmp_path / "peft", tmp_path / "beside a modèl"
    write_peft(peft, model)
    expected = logits(model, loras=[peft])
    shutil.copytree(model, beside)
    shutil.copytree(peft, beside, dirs_exist_ok=True)
    config = json.loads((peft / "adapter_config.json").read_text())
    (beside / "adapter_config.json").write_text(json.dumps(config, indent=2), "utf-16", newline="\r\n")
    for path in (peft / "adapter_config.json", peft / "adapter_model.safetensors", beside):
        assert_same_bits(logits(model, loras=[path]), expected)

    assert_refused(model, model, "format", "no adapter_config.json")
    for path in (peft, peft / "adapter_model.safetensors"):
        with pytest.raises(HeadraceError, match="is an adapter, not a model"):
            Model(path)
    (peft / "adapter_model.safetensors").rename(peft / "adapter_model.bin")
    assert_refused(model, peft, "format", "PyTorch pickle")
    for lora in ("", (peft, math.nan)):
        with pytest.raises(HeadraceError, match="needs a path and a finite scale"):
            Model(model, loras=[lora])
