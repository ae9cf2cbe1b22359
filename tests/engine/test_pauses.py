"""Under a tight limit on the KV cache, replies are paused and still end as each does alone."""

import random
from ctypes import c_char_p

import pytest
from support.gpu import ON_GPU
from support.library import Model, ReplyForm, Sampling, describe
from support.sequences import replies_together
from support.tiny_models import random_tokens

END, LONGEST = 2, 200
SCHEMA = {"type": "array", "items": {"type": "integer"}, "minItems": 100}
FORM = {"response_format": {"type": "json_schema", "json_schema": {"name": "numbers", "schema": SCHEMA}}}
STOPS = (c_char_p * 1)(b"e a")


def requests_for(form):
    rng = random.Random(3)
    openings = [[*random_tokens(90, "system"), END], random_tokens(70, "plain"), []]
    options = [
        {"ignore_end": True, "logprobs": True, "top_logprobs": 2},
        {"temperature": 1, "form": form.handle, "logprobs": True},
        {"temperature": 1.5, "top_k": 20, "repeat_penalty": 1.2, "ignore_end": True},
        {"form": form.handle},
        {"temperature": 1, "stops": STOPS, "stop_count": 1, "ignore_end": True},
    ]
    return [
        (
            openings[i % 3] + random_tokens(rng.choice([1, 9, 30]), f"question {i // 6}"),
            Sampling(max_tokens=rng.randint(150, LONGEST), seed=i + 1, **options[i % 5]),
        )
        for i in range(10)
    ]


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen35_moe"], ids=["full", "windowed", "recurrent"])
def test_paused_replies_end_as_they_do_alone(tiny_model, name, device):
    with Model(tiny_model(name), device, "fast") as model, ReplyForm(model, None, FORM) as form:
        alone = [replies_together(model, [request])[0] for request in requests_for(form)]
        found = describe(tiny_model(name))
    assert all(alone[i][0].text.lstrip()[:1] in ("[", "") and len(alone[i]) >= 150 for i in (1, 3, 6, 8))

    # Two replies can start, and one can end.
    limit = 4 * found.get("state_bytes", 0) + 7 * 64 * found["kv_bytes_per_token"]
    with (
        Model(tiny_model(name), device, "fast", batch=40, kv_limit=limit) as model,
        ReplyForm(model, None, FORM) as form,
    ):
        together = replies_together(model, requests_for(form))
        info = model.info
    assert together == alone
    assert all(len({piece.cached_tokens for piece in pieces}) == 1 for pieces in together)
    assert 0 < info.pauses <= 2 * len(alone) and (info.kv_limit, info.kv_bytes) == (limit, 0)
