"""--lora and --quantize: how they are spelled, and which model they apply to."""

import pytest
from support import adapters
from support.adapters import ALPHA, RANK

CALL = ("-p", "the water wheel and the mill", "--precision", "exact", "--device", "cpu")


def test_scales_follow_a_colon_and_adapters_add_up(result, model, tmp_path):
    first, second, third = (tmp_path / name for name in ("a:b", "tuned:3", "unused"))
    changes = [(adapters.write_peft(first, model), -0.5 * ALPHA / RANK)]
    changes += [(adapters.write_peft(second, model), ALPHA / RANK)]  # a path that exists is not split
    adapters.write_peft(third, model)
    expected = result("run", adapters.merge_folder(tmp_path / "merged", model, *changes), *CALL, "-n", 8)
    found = result("run", model, *CALL, "-n", 8, "--lora", f"{first}:-0.5", f"--lora={second}", "--lora", f"{third}:0")
    assert found["tokens"] == expected["tokens"]
    assert found["logprobs"] == pytest.approx(expected["logprobs"], abs=1e-4)


@pytest.mark.parametrize("scale", ["0,5", "nan", "1e99", "", "half"])
def test_a_scale_that_is_no_number_is_a_wrong_call(headrace, model, tmp_path, scale):
    assert b"PATH:SCALE" in headrace("run", model, *CALL, "--lora", f"{tmp_path}:{scale}", status=2).stderr


def test_eval_changes_only_its_first_model(result, model, tiny_gguf, tmp_path):
    written = result("eval", tiny_gguf("llama", "q4_0"), "--against", model, *CALL)
    assert result("eval", model, "--quantize", "q4_0", "--against", model, *CALL) == written
    adapters.write_peft(tmp_path / "peft", model)
    adapted = result("eval", model, "--lora", tmp_path / "peft", "--against", model, *CALL)
    assert adapted["against_perplexity"] == written["against_perplexity"] != adapted["perplexity"]
