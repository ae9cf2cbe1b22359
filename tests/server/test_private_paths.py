"""No fault tells a client where the server's files are."""

import numpy as np
import pytest
from support import tiny_models
from support.openai_replies import CHAT, COMPLETIONS, refusal, user
from support.server import Server

TEMPLATE = "{% if messages[0].content == 'no' %}{{ raise_exception('not that') }}{% endif %}{{ messages[0].a.b }}"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    def edit(_, tensors):
        tensors["model.embed_tokens.weight"][5] = np.nan

    made = tmp_path_factory.mktemp("home") / "a secret"
    for name in "mill", "secret templates":
        (made / name).mkdir(parents=True)
    tiny_models.write(made / "mill", "llama3", edit)
    for path in "mill/chat_template.jinja", "secret templates/own.jinja":
        (made / path).write_text(TEMPLATE)
    return made


@pytest.mark.parametrize(("model", "template"), [("mill/", None), ("mill/model.safetensors", "own.jinja")])
def test_faults_of_the_model_and_the_template_name_no_folder(home, model, template):
    options = ["--chat-template", home / "secret templates" / template] if template else []
    with Server(f"{home}/{model}", *options) as server:
        assert refusal(server, COMPLETIONS, {"prompt": [5]}, 500).message.startswith("mill: the logits")
        assert (template or "mill/chat_template.jinja") in refusal(server, CHAT, {"messages": user("a")}).message
        for text in "a", "no":
            for route in CHAT, "/v1/messages", "/v1/responses":
                field = "input" if route == "/v1/responses" else "messages"
                reply = server.request("POST", route, {"model": "any", field: user(text), "max_tokens": 1})
                assert reply.status == 400 and b"secret" not in reply.body, reply.body


def test_a_fault_of_an_embedding_names_no_folder(home):
    with Server(home / "mill", "--task", "embed", "--pooling", "last") as server:
        assert refusal(server, "/v1/embeddings", {"input": [5]}, 500).message.startswith("mill: ")
