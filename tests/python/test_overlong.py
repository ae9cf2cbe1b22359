"""A huge text is refused from a few slices of it, which the estimate in the message shows."""

import pytest
from headrace import Error, Model
from support import embedders

HUGE = "the mill " * (1 << 20)


def assert_refused(call, name, context):
    with pytest.raises(Error, match=rf"{name} has about \d{{7}} tokens, and the context holds {context};") as caught:
        call()
    assert caught.value.kind == "limit"


def test_a_prompt_and_a_chat(model):
    assert_refused(lambda: model.generate(["a", HUGE]), "prompt 1: the prompt", 512)
    assert_refused(lambda: model.chat(HUGE, stream=True), "the prompt", 512)


def test_what_a_template_leaves_out_does_not_count(tiny_model, tmp_path):
    (tmp_path / "last.jinja").write_text("{{ messages[-1].content }}")
    said = [{"role": role, "content": text} for role, text in (("user", HUGE), ("assistant", "b"), ("user", "a"))]
    with Model(tiny_model(), device="cpu", threads=1, chat_template=tmp_path / "last.jinja") as model:
        assert model.chat(said, max_tokens=1).prompt_tokens == model.chat("a", max_tokens=1).prompt_tokens


def test_a_text_to_embed_unless_it_is_truncated(tmp_path):
    with Model(embedders.write(tmp_path, "bert_mean"), device="cpu", threads=1) as model:
        assert_refused(lambda: model.embed(["a", HUGE]), "text 2 of 2", 100)
        assert (model.embed(HUGE, truncate=True) == model.embed(HUGE[:9000], truncate=True)).all()
