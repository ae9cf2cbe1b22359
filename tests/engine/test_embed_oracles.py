"""Live comparisons of embedders and rerankers with sentence-transformers and llama.cpp, on real models too."""

import numpy as np
import pytest
from support import embedders, tiny_models
from support.embedders import QUERY, SPECS, TEXTS, TOLERANCE, Embedder, error
from support.library import quantize
from support.llama_cpp import ask_llama_server

pytestmark = pytest.mark.oracle

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PASSAGES = [
    "A headrace is the channel that brings water to a mill's wheel.",
    "The tailrace carries the water away again.",
    "Overshot wheels are turned by the weight of the water, undershot ones by its speed.",
    "Windmills were common where the land was too flat for water power.",
    "Flour keeps for about a year in a dry place.",
    "Das Wasser treibt das Mühlrad an. 水車は川の水で回る。",
    "def area(r):\n\treturn 3.14159 * r ** 2  # TODO 🙂",
    "",
    embedders.words(600, "past every limit"),
]


def least_cosine(ours, theirs):
    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    return ((ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)).min()


def test_the_recorded_results_are_those_of_sentence_transformers(tmp_path):
    recorded = np.load(embedders.RECORDED)
    for name in SPECS:
        assert error(embedders.oracle_results(embedders.write(tmp_path / name, name), name), recorded[name]) < 1e-5


def test_the_real_embedder(real_model, tmp_path):
    from sentence_transformers import SentenceTransformer

    folder = real_model(MINILM)
    wanted = SentenceTransformer(str(folder), device="cpu").encode(PASSAGES)
    for path, precision in [
        (folder, "exact"),
        (folder, "fast"),
        (quantize(folder, tmp_path / "m.gguf", "f16"), "fast"),
    ]:
        with Embedder(path, precision=precision) as model:
            found = model.run(PASSAGES, truncate=True)
        print(path.name, precision, error(found, wanted), least_cosine(found, wanted))
        assert model.token_counts[-1] == 256
        assert least_cosine(found, wanted) >= 0.9999
        assert precision == "fast" or error(found, wanted) < TOLERANCE
        assert np.array_equal(np.argsort(found @ found[0]), np.argsort(wanted @ wanted[0]))


def test_the_real_reranker(real_model, tmp_path):
    from sentence_transformers import CrossEncoder

    folder = real_model("cross-encoder/ms-marco-MiniLM-L6-v2")
    query = "What brings water to a mill wheel?"
    wanted = CrossEncoder(str(folder), device="cpu").predict([(query, text) for text in PASSAGES])
    for path, precision in [
        (folder, "exact"),
        (folder, "fast"),
        (quantize(folder, tmp_path / "m.gguf", "f16"), "fast"),
    ]:
        with Embedder(path, precision=precision) as model:
            found = model.run(PASSAGES, query, truncate=True)[:, 0]
        print(path.name, precision, np.abs(found - wanted).max(), wanted)
        assert model.token_counts[-1] == 512
        assert np.abs(found - wanted).max() < (1e-4 if precision == "exact" else 1e-2)  # of logits from -12 to 10
        assert np.array_equal(np.argsort(found), np.argsort(wanted))


@pytest.fixture
def ask_llama_cpp(llama_cpp):
    """With no flash attention, which would round to f16."""
    program = llama_cpp("llama-server")
    return lambda path, route, body, task: ask_llama_server(program, path, route, body, task, "-fa", "off", "-np", "1")


@pytest.mark.parametrize("name", ["bert_mean", "bert_pretrained", "llama_last", "real"])
def test_llama_cpp_embeds_alike_from_our_gguf(name, ask_llama_cpp, real_model, tmp_path):
    """It takes GELU from a table of f16 values, and in its tanh form."""
    folder = real_model(MINILM) if name == "real" else embedders.write(tmp_path, name)
    path = quantize(folder, tmp_path / "model.gguf", "f32")
    texts = PASSAGES[:5] if name == "real" else TEXTS[:5]
    reply = ask_llama_cpp(path, "/v1/embeddings", {"input": texts}, "--embeddings")
    with Embedder(path) as model:
        cosine = least_cosine(model.run(texts, prefix=""), np.array([row["embedding"] for row in reply["data"]]))
    print(name, cosine)
    assert cosine > 0.99999


def test_llama_cpp_reranks_alike_from_our_gguf(ask_llama_cpp, tmp_path):
    """It gives every token the first type, so here the two types are the same."""
    folder = embedders.write(tmp_path, "bert_reranker")
    weights = embedders.bert_reranker_weights(SPECS["bert_reranker"].variant.config)
    types = weights["bert.embeddings.token_type_embeddings.weight"]
    types[1] = types[0]
    tiny_models.write_safetensors(folder / "model.safetensors", weights, "F32")
    path = quantize(folder, tmp_path / "model.gguf", "f32")
    reply = ask_llama_cpp(path, "/v1/rerank", {"query": QUERY, "documents": TEXTS[:5]}, "--reranking")
    logits = np.array([[row["relevance_score"]] for row in sorted(reply["results"], key=lambda row: row["index"])])
    with Embedder(path) as model:
        assert error(model.run(TEXTS[:5]), 1 / (1 + np.exp(-logits))) < 1e-3
