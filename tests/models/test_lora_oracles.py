"""LoRA adapters against `peft` and llama.cpp themselves."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import adapters, faithful, gguf_adapters, library, tiny_models
from support.faithful import TOKENS, TOLERANCE, worst_error
from support.library import Model
from support.llama_cpp import centred, llama_cpp_logits

pytestmark = pytest.mark.oracle


def save_peft(model, folder, deviation=0.1, **settings):
    """Gives the model with a random adapter, which PEFT also saves."""
    import peft
    import torch

    torch.manual_seed(1)
    adapted = peft.get_peft_model(model, peft.LoraConfig(**{"r": 8, "lora_alpha": 12} | settings)).eval()
    for name, parameter in adapted.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=deviation)
    adapted.save_pretrained(folder)
    return adapted


@pytest.mark.filterwarnings("ignore:::peft")
@pytest.mark.parametrize("name", [*tiny_models.LAYOUTS, "gemma3_multimodal"])
def test_each_family_gives_the_logits_of_peft(tiny_model, tiny_gguf, tmp_path, name):
    import torch
    from transformers.pytorch_utils import Conv1D

    oracle = faithful.load_oracle(name, tiny_model(name))
    plain = faithful.transformers_logits(oracle, TOKENS)
    linear = [key for key, module in oracle.named_modules() if type(module) in (torch.nn.Linear, Conv1D)]
    patterns = {"rank_pattern": {"[ov]_proj": 3, "c_fc": 3}, "alpha_pattern": {r"1\..*": 5}}
    # Beside experts, PEFT takes the name of a shared FFN's projection to mean theirs too.
    targets = "|".join(key for key in linear if key != "lm_head" and "shared_expert" not in key)
    adapted = save_peft(oracle, tmp_path, 0.05, target_modules=targets, use_rslora=True, **patterns)
    expected = faithful.transformers_logits(adapted, TOKENS)
    assert worst_error(plain, expected) > 0.1
    for path in (tiny_model(name), tiny_gguf(name)):
        with Model(path, loras=[tmp_path]) as model:
            assert worst_error(model.logits(TOKENS), expected) <= TOLERANCE, path


def test_real_weights_give_the_logits_of_peft(real_model, tmp_path):
    folder = real_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    with library.Tokenizer(folder) as tokenizer:
        tokens = tokenizer.encode("A headrace is the channel that carries water to a mill wheel. The miller")
    oracle = faithful.load_transformers(folder)
    plain = faithful.transformers_logits(oracle, tokens)
    expected = faithful.transformers_logits(save_peft(oracle, tmp_path, target_modules="all-linear"), tokens)
    assert worst_error(plain, expected) > 0.1
    for quantize in (None, "bf16"):  # the second has the same values, in GGUF's order
        with Model(folder, threads=0, quantize=quantize, loras=[tmp_path]) as model:
            assert worst_error(model.logits(tokens), expected) <= TOLERANCE


def assert_llama_cpp_agrees(program, base, converted, scratch, cases):
    tokens, expected = llama_cpp_logits(program, base, scratch, "--lora", converted)
    for path, adapter in cases:
        with Model(path, loras=[adapter]) as model:
            found = model.logits(tokens[:-1], rows=len(expected))
        assert worst_error(centred(found), centred(expected)) <= 5e-4, (path, adapter)


def test_llama_cpp_reads_a_gguf_adapter_as_we_do(llama_cpp, tiny_model, tiny_gguf, tmp_path):
    base, adapter = tiny_gguf("llama3"), tmp_path / "lora.gguf"
    gguf_adapters.write_gguf(adapter, base)
    cases = [(base, adapter), (tiny_model("llama3"), adapter)]
    assert_llama_cpp_agrees(llama_cpp("llama-perplexity"), base, adapter, tmp_path, cases)


def test_llama_cpp_agrees_on_an_adapter_from_its_own_converter(llama_cpp, tiny_model, tiny_gguf, tmp_path):
    program = llama_cpp("llama-perplexity")
    scripts = [folder / "convert_lora_to_gguf.py" for folder in Path(program).parents]
    script = next((path for path in scripts if path.exists()), None)
    if not script:
        pytest.skip("this llama.cpp was not built inside its source, which has the converter")
    folder, base, peft, converted = tiny_model("llama3"), tiny_gguf("llama3"), tmp_path / "peft", tmp_path / "lora.gguf"
    adapters.write_peft(peft, folder)
    options = ["--base", folder, "--outtype", "f32", "--outfile", converted]
    done = subprocess.run([sys.executable, script, peft, *options], capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    cases = [(path, adapter) for path in (folder, base) for adapter in (peft, converted)]
    assert_llama_cpp_agrees(program, base, converted, tmp_path, cases)
