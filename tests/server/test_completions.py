"""/v1/completions, /v1/models, /tokenize and /detokenize."""

import itertools
import json

import anthropic
import openai
import pytest
from support import tiny_models, tiny_tokenizers
from support.openai_replies import (
    CHAT,
    COMPLETIONS,
    assert_refused_by_name,
    complete,
    completion_chunks,
    events,
    post,
    refusal,
    user,
)
from support.server import Server
from tokenizers import Tokenizer

SAMPLED = {"max_tokens": 12, "ignore_eos": True, "temperature": 1, "seed": 7}
TEXT = "the naïve 水車"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A base model: its tokenizer adds BOS, and it has no chat template."""
    made = tiny_models.write(tmp_path_factory.mktemp("base"), "llama")
    tiny_tokenizers.write(made, tiny_tokenizers.sentencepiece, None)
    return made


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder) as started:
        yield started


@pytest.fixture(scope="module")
def tokenizer(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def texts(reply):
    return [choice["text"] for choice in reply["choices"]]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the client calls this whole route deprecated
def test_a_completion_is_that_of_the_command_line(server, headrace, folder):
    expected = json.loads(headrace("run", folder, "--raw", "-p", TEXT, "-n", 20, "-t", 1, "--json").stdout)
    reply = server.openai().completions.create(model="any", prompt=TEXT, max_tokens=20, logprobs=0)
    assert (reply.choices[0].text, reply.choices[0].logprobs.token_logprobs) == (expected["text"], expected["logprobs"])
    assert reply.usage.prompt_tokens == len(expected["prompt_tokens"])


def test_every_form_of_prompt_gives_the_same_replies(server, tokenizer):
    prompts = [TEXT, "one more"]
    tokens = [tokenizer.encode(prompt).ids for prompt in prompts]
    alone = [text for prompt in prompts for text in texts(complete(server, prompt, **SAMPLED, n=2))]
    assert len(set(alone)) == 4
    assert texts(complete(server, tokens[0], **SAMPLED, n=2)) == alone[:2]
    for given in prompts, tokens:
        reply = complete(server, given, **SAMPLED, n=2)
        assert [(choice["index"], choice["text"]) for choice in reply["choices"]] == list(enumerate(alone))
        assert reply["usage"]["prompt_tokens"] == sum(map(len, tokens))


@pytest.mark.parametrize("adds", [True, False])
def test_a_control_token_in_a_prompt_is_that_token(server, tokenizer, adds):
    prompt = "the" + tokenizer.id_to_token(2) + "of"
    reply = complete(server, prompt, max_tokens=1, return_token_ids=True, add_special_tokens=adds)
    tokens = reply["choices"][0]["prompt_token_ids"]
    assert tokens == tokenizer.encode(prompt, add_special_tokens=adds).ids
    assert 2 in tokens and (tokens[0] == 1) == adds


def test_echo_starts_with_the_prompt(server, tokenizer):
    tokens = tokenizer.encode(TEXT, add_special_tokens=False).ids
    for prompt in TEXT, tokens:
        expected = [TEXT + text for text in texts(complete(server, prompt, **SAMPLED, n=2))]
        assert texts(complete(server, prompt, **SAMPLED, n=2, echo=True)) == expected


@pytest.mark.parametrize("fields", [{"echo": True, "stop": "e"}, {"logprobs": 2, "return_token_ids": True}])
def test_a_streamed_completion_equals_the_whole_one(server, fields):
    fields = SAMPLED | {"n": 2, "max_tokens": 30} | fields
    *chunks, last = completion_chunks(server, [TEXT, "a"], **fields, stream_options={"include_usage": True})
    whole = complete(server, [TEXT, "a"], **fields)
    assert last["usage"]["total_tokens"] == whole["usage"]["total_tokens"]
    for expected in whole["choices"]:
        own = [choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == expected["index"]]
        assert "".join(choice["text"] for choice in own) == expected["text"]
        assert [choice["finish_reason"] for choice in own] == [None] * (len(own) - 1) + [expected["finish_reason"]]
        assert [token for choice in own for token in choice.get("token_ids", [])] == expected.get("token_ids", [])
        for key, column in (expected["logprobs"] or {}).items():
            assert [item for choice in own for item in choice["logprobs"][key]] == column


@pytest.mark.parametrize("count", [0, 5])
def test_legacy_logprobs_have_the_likeliest_tokens_and_the_chosen_one(server, tokenizer, count):
    words = {str(i): 100 for token, i in tokenizer.get_vocab().items() if not token.startswith("<")}
    (choice,) = complete(server, TEXT, **SAMPLED, logprobs=count, logit_bias=words)["choices"]
    found = choice["logprobs"]
    assert "".join(found["tokens"]) == choice["text"]
    assert found["text_offset"] == [0, *itertools.accumulate(map(len, found["tokens"][:-1]))]
    for token, logprob, top in zip(found["tokens"], found["token_logprobs"], found["top_logprobs"], strict=True):
        # A letter has a token of its own and one as a byte, and the likelier has the key.
        assert top[token] == logprob or (len(token) == 1 and top[token] > logprob)
        assert count - 1 <= len(top) <= count + 1


def test_the_request_of_lm_evaluation_harness_scores_a_continuation(server, tokenizer):
    context = tokenizer.encode(TEXT).ids
    fields = {"temperature": 0, "logprobs": 1, "seed": 1234, "return_token_ids": True}
    (greedy,) = complete(server, context, **fields, max_tokens=4, ignore_eos=True)["choices"]
    prompts = [context + greedy["token_ids"], [*context, greedy["token_ids"][0] ^ 1], context[:1]]
    body = {"model": "any", "prompt": prompts, "max_tokens": 1, "echo": True} | fields
    reply = post(server, COMPLETIONS, body)
    assert reply["usage"]["completion_tokens"] == 3
    for choice, prompt in zip(reply["choices"], prompts, strict=True):
        found = choice["logprobs"]
        assert {len(column) for column in found.values()} == {len(prompt) + 1} and len(choice["token_ids"]) == 1
        assert (found["token_logprobs"][0], found["top_logprobs"][0], found["text_offset"][0]) == (None, None, 0)
    same, other, _ = ({k: v[len(context) : -1] for k, v in c["logprobs"].items()} for c in reply["choices"])
    assert same["token_logprobs"] == greedy["logprobs"]["token_logprobs"]
    assert same["token_logprobs"] == [max(top.values()) for top in same["top_logprobs"]]
    assert other["token_logprobs"][0] < max(other["top_logprobs"][0].values())

    empty = post(server, COMPLETIONS, body | {"max_tokens": 0})
    assert empty["usage"]["completion_tokens"] == empty["timings"]["predicted_per_second"] == 0
    for choice, longer in zip(empty["choices"], reply["choices"], strict=True):
        assert choice["logprobs"] == {key: column[:-1] for key, column in longer["logprobs"].items()}
        assert (choice["finish_reason"], choice["token_ids"]) == ("length", [])
    assert texts(complete(server, TEXT, echo=True, max_tokens=0)) == [TEXT]


@pytest.mark.parametrize("most", [0, 3])
def test_an_echo_with_log_probabilities_streams_as_it_comes_whole(server, most):
    body = SAMPLED | {"prompt": [TEXT, "a"], "n": 2, "echo": True, "logprobs": 2, "max_tokens": most}
    choices = [choice for chunk in events(server, COMPLETIONS, body) for choice in chunk["choices"]]
    for whole in post(server, COMPLETIONS, body)["choices"]:
        own = [choice for choice in choices if choice["index"] == whole["index"]]
        assert [choice["finish_reason"] for choice in own] == [None] * (most - 1) + ["length"]
        assert "".join(choice["text"] for choice in own) == whole["text"]
        for key, column in whole["logprobs"].items():
            assert [item for choice in own for item in choice["logprobs"][key]] == column


def test_the_default_samplers_of_llama_cpp_count_as_absent(server):
    samplers = ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"]
    expected = texts(complete(server, TEXT, **SAMPLED))
    assert texts(complete(server, TEXT, **SAMPLED, samplers=samplers, min_keep=0)) == expected


def test_a_faulty_or_unsupported_field_is_refused_by_name(server):
    for fields, name in [
        ({"prompt": None}, "prompt"),
        ({"prompt": []}, "prompt"),
        ({"prompt": [[]]}, "prompt"),
        ({"prompt": "", "add_special_tokens": False}, "prompt"),
        ({"prompt": ["a", [1]]}, "prompt[1]"),
        ({"prompt": [1, 400]}, "prompt[1]"),
        ({"prompt": [[1], [1, -1]]}, "prompt[1][1]"),
        ({"prompt": ["a"] * 129}, "prompt"),
        ({"prompt": ["a"] * 65, "n": 2}, "n"),
        ({"suffix": "b"}, "suffix"),
        ({"best_of": 3, "n": 2}, "best_of"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"min_keep": 2}, "min_keep"),
        ({"samplers": ["temperature"]}, "samplers"),
        ({"logprobs": 21}, "logprobs"),
    ]:
        assert_refused_by_name(server, COMPLETIONS, {"prompt": "a"} | fields, name)
    assert refusal(server, COMPLETIONS, {"prompt": [[1], [1] * 513]}).code == "context_length_exceeded"


def test_chat_with_no_template_says_what_to_do(server):
    message = refusal(server, CHAT, {"messages": user("a")}).message
    assert "chat template" in message and COMPLETIONS in message


def test_a_model_that_generates_says_how_to_embed(server):
    assert "--task embed" in refusal(server, "/v1/embeddings", {"input": "a"}).message
    assert "--task rerank" in refusal(server, "/v1/rerank", {"query": "a", "documents": ["b"]}).message


def test_both_clients_read_the_list_of_models(server):
    (model,) = server.request("GET", "/v1/models").json()["data"]
    for kind in openai.types.Model, anthropic.types.ModelInfo:
        kind.model_validate_json(json.dumps(model), strict=True)
    assert model["max_model_len"] == tiny_models.CONTEXT
    for client in server.openai(), server.anthropic():
        assert [listed.id for listed in client.models.list()] == [client.models.retrieve(model["id"]).id]
    with pytest.raises(openai.NotFoundError, match=model["id"]):
        server.openai().models.retrieve("another")


def test_tokenize_has_the_defaults_of_each_peer(server, tokenizer):
    text = TEXT + tokenizer.id_to_token(2)
    bare, framed = (tokenizer.encode(text, add_special_tokens=adds).ids for adds in (False, True))
    for body, expected in [
        ({"content": text}, bare),
        ({"content": text, "add_special": True}, framed),
        ({"prompt": text}, framed),
        ({"prompt": text, "add_special_tokens": False}, bare),
        ({"content": ""}, []),
    ]:
        reply = post(server, "/tokenize", body)
        assert reply == {"tokens": expected, "count": len(expected), "max_model_len": tiny_models.CONTEXT}
    assert 2 not in post(server, "/tokenize", {"content": text, "parse_special": False})["tokens"]
    assert_refused_by_name(server, "/tokenize", {}, "content")


def test_pieces_and_detokenize_give_the_text_back(server):
    reply = post(server, "/tokenize", {"content": TEXT, "with_pieces": True, "return_token_strs": True})
    pieces = [token["piece"] for token in reply["tokens"]]
    data = b"".join(piece.encode() if isinstance(piece, str) else bytes(piece) for piece in pieces)
    assert data.decode().lstrip() == TEXT
    assert (pieces[-1], reply["token_strs"][-1]) == ([0x8A], "bytes:\\x8a")
    tokens = [token["id"] for token in reply["tokens"]]
    assert post(server, "/detokenize", {"tokens": tokens}) == {"content": TEXT, "prompt": TEXT}
    assert_refused_by_name(server, "/detokenize", {"tokens": [400]}, "tokens[0]")
    assert "limit" in refusal(server, "/detokenize", {"tokens": [1] * (2**20 + 1)}).message
