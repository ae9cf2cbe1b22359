"""The official client on real models, beside transformers."""

import numpy as np
import pydantic
import pytest
from support.openai_replies import COMPLETIONS, post, user
from support.server import Server

pytestmark = pytest.mark.oracle


class Capital(pydantic.BaseModel):
    city: str


def test_chat_has_the_tokens_and_log_probabilities_of_transformers(real_model):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = real_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    request = {"model": "any", "messages": user("What is the capital of France?"), "temperature": 0, "max_tokens": 20}
    with Server(folder, "--precision", "exact") as server:
        completions = server.openai().chat.completions
        (choice,) = completions.create(**request, logprobs=True, top_logprobs=3).choices
        parsed = completions.parse(**request, response_format=Capital).choices[0].message.parsed
        text = "The mill stands by the river, and its wheel turns."
        scored = {"model": "any", "prompt": text, "echo": True, "logprobs": 1, "max_tokens": 0}
        echoed = post(server, COMPLETIONS, scored)["choices"][0]["logprobs"]
    assert "Paris" in choice.message.content and choice.finish_reason == "stop" and "Paris" in parsed.city

    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(request["messages"], add_generation_prompt=True, return_dict=False)
    entries = choice.logprobs.content
    tokens = [entry.id for entry in entries]
    with torch.no_grad():
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        best = model(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :].log_softmax(-1).topk(3)
    assert tokens == best.indices[:, 0].tolist()
    assert choice.message.content == tokenizer.decode(tokens, skip_special_tokens=True)
    assert [[top.id for top in entry.top_logprobs] for entry in entries] == best.indices.tolist()
    found = [[top.logprob for top in entry.top_logprobs] for entry in entries]
    np.testing.assert_allclose(found, best.values, atol=1e-3)

    ids = torch.tensor(tokenizer.encode(text))
    with torch.no_grad():
        rows = model(ids[None]).logits[0, :-1].log_softmax(-1)
    assert "".join(echoed["tokens"]) == text and echoed["token_logprobs"][0] is None
    np.testing.assert_allclose(echoed["token_logprobs"][1:], rows.gather(1, ids[1:, None])[:, 0], atol=1e-3)
    np.testing.assert_allclose([max(top.values()) for top in echoed["top_logprobs"][1:]], rows.amax(1), atol=1e-3)


def test_embeddings_are_the_unit_means_of_transformers(real_model):
    import torch
    from transformers import AutoModel, AutoTokenizer

    folder = real_model("sentence-transformers/all-MiniLM-L6-v2")
    texts = ["The mill stands by the river.", "naïve 水車"]
    with Server(folder, "--precision", "exact") as server:
        reply = server.openai().embeddings.create(model="any", input=texts)
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    for text, item in zip(texts, reply.data, strict=True):
        with torch.no_grad():
            mean = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0)
        np.testing.assert_allclose(item.embedding, mean / mean.norm(), atol=1e-5)
