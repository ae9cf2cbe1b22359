"""/v1/embeddings and /v1/rerank."""

import base64
import json

import numpy as np
import pytest
from openai.types import CreateEmbeddingResponse
from support import embedders
from support.openai_replies import CHAT, COMPLETIONS, assert_refused_by_name, post, refusal, user
from support.server import Server
from tokenizers import Tokenizer

EMBEDDINGS, RERANK = "/v1/embeddings", "/v1/rerank"
*TEXTS, TOO_LONG = embedders.TEXTS


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return [embedders.write(tmp_path_factory.mktemp(name), name) for name in ("bert_mean", "bert_reranker")]


@pytest.fixture(scope="module")
def embedder(folders):
    with Server(folders[0]) as started:
        yield started


@pytest.fixture(scope="module")
def reranker(folders):
    with Server(folders[1]) as started:
        yield started


def embed(server, given, **fields):
    reply = post(server, EMBEDDINGS, {"model": "any", "input": given} | fields, CreateEmbeddingResponse)
    assert [item["index"] for item in reply["data"]] == list(range(len(reply["data"])))
    return np.float32([item["embedding"] for item in reply["data"]])


def test_vectors_have_the_bits_of_the_command_line_as_floats_and_as_base64(embedder, headrace, folders):
    expected = json.loads(headrace("embed", folders[0], *TEXTS, "--normalize", "--json", "-t", 1).stdout)
    vectors = np.float32(expected["embeddings"])
    reply = embedder.openai().embeddings.create(model="any", input=TEXTS)
    np.testing.assert_array_equal([item.embedding for item in reply.data], vectors)
    np.testing.assert_array_equal(embed(embedder, TEXTS), vectors)
    np.testing.assert_array_equal(embed(embedder, TEXTS[1], encoding_format="float"), vectors[1:2])
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-6)
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(expected["token_counts"])


def test_tokens_give_the_vector_of_their_text(embedder, folders):
    tokenizer = Tokenizer.from_file(str(folders[0] / "tokenizer.json"))
    tokens = [tokenizer.encode(text).ids for text in TEXTS]
    np.testing.assert_array_equal(embed(embedder, tokens), embed(embedder, TEXTS))
    np.testing.assert_array_equal(embed(embedder, tokens[1]), embed(embedder, TEXTS[1]))


@pytest.mark.parametrize("dimensions", [4, 5, 6])
def test_dimensions_keeps_the_start_as_a_unit_vector(embedder, dimensions):
    start, found = embed(embedder, TEXTS)[:, :dimensions], embed(embedder, TEXTS, dimensions=dimensions)
    np.testing.assert_allclose(found, start / np.linalg.norm(start, axis=1, keepdims=True), rtol=1e-6)
    reply = post(embedder, EMBEDDINGS, {"input": TEXTS, "dimensions": dimensions, "encoding_format": "base64"})
    expected = [base64.b64encode(vector.astype("<f4").tobytes()).decode() for vector in found]
    assert [item["embedding"] for item in reply["data"]] == expected


def test_a_long_text_is_cut_only_when_that_is_asked_for(embedder):
    context = embedder.request("GET", "/v1/models").json()["data"][0]["max_model_len"]
    message = refusal(embedder, EMBEDDINGS, {"input": ["a", TOO_LONG]}).message
    assert "text 2 of 2" in message and f"limit is {context}" in message
    for fields in {"truncate": True}, {"truncate_prompt_tokens": -1}, {"truncate_prompt_tokens": context}:
        assert post(embedder, EMBEDDINGS, {"input": TOO_LONG} | fields)["usage"]["prompt_tokens"] == context


def test_a_long_text_has_the_code_and_the_field(embedder, reranker):
    for server, route, body, param in [
        (embedder, EMBEDDINGS, {"input": TOO_LONG}, "input"),
        (embedder, EMBEDDINGS, {"input": [[1], [1] * 1000]}, "input"),
        (reranker, RERANK, {"query": "a", "documents": ["b", TOO_LONG]}, "documents"),
    ]:
        error = refusal(server, route, body)
        assert (error.code, error.param) == ("context_length_exceeded", param)


def test_a_faulty_field_of_embeddings_is_refused_by_name(embedder):
    for fields, name in [
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": ["a", None]}, "input[1]"),
        ({"input": [[1, 10**6]]}, "input[0][1]"),
        ({"input": ["a"] * 2049}, "input"),
        ({"dimensions": 0}, "dimensions"),
        ({"dimensions": 65}, "dimensions"),
        ({"encoding_format": "int8"}, "encoding_format"),
        ({"truncate_prompt_tokens": 5}, "truncate_prompt_tokens"),
        ({"embd_normalize": -1}, "embd_normalize"),
    ]:
        assert_refused_by_name(embedder, EMBEDDINGS, {"input": "a"} | fields, name)
    assert "no tokens" in refusal(embedder, EMBEDDINGS, {"input": [[]]}).message
    assert "nameless" in refusal(embedder, EMBEDDINGS, {"input": "a", "prompt_name": "nameless"}).message


def test_a_model_for_another_task_names_its_own_route(embedder, reranker):
    assert EMBEDDINGS in refusal(embedder, CHAT, {"messages": user("a")}).message
    assert EMBEDDINGS in refusal(embedder, COMPLETIONS, {"prompt": "a"}).message
    assert RERANK in refusal(reranker, EMBEDDINGS, {"input": "a"}).message


def test_rerank_has_the_order_and_scores_of_the_command_line(reranker, headrace, folders):
    documents = [*TEXTS, TEXTS[0]]
    done = headrace("rerank", folders[1], "-q", embedders.QUERY, *documents, "--normalize", "--json", "-t", 1)
    expected = json.loads(done.stdout)
    results = [
        {"index": item["index"], "relevance_score": item["score"], "document": {"text": documents[item["index"]]}}
        for item in expected["results"]
    ]
    body = {"model": "any", "query": embedders.QUERY, "documents": documents}
    reply = post(reranker, RERANK, body)
    assert (reply["results"], reply["usage"]["total_tokens"]) == (results, sum(expected["token_counts"]))
    objects = [{"text": text, "id": 1} for text in documents]
    assert post(reranker, RERANK, body | {"documents": objects, "top_n": 99})["results"] == results
    best = post(reranker, RERANK, body | {"top_n": 2, "return_documents": False})["results"]
    assert best == [{key: item[key] for key in ("index", "relevance_score")} for item in results[:2]]


def test_a_faulty_field_of_rerank_is_refused_by_name(reranker):
    for fields, name in [
        ({"query": None}, "query"),
        ({"documents": []}, "documents"),
        ({"documents": ["a"] * 2049}, "documents"),
        ({"documents": ["a", {"title": "b"}]}, "documents[1]"),
        ({"top_n": -1}, "top_n"),
        ({"max_tokens_per_doc": 5}, "max_tokens_per_doc"),
    ]:
        assert_refused_by_name(reranker, RERANK, {"query": "a", "documents": ["b"]} | fields, name)
