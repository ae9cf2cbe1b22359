"""Embedders and rerankers agree with sentence-transformers, and with themselves in any batch."""

import json

import gguf
import numpy as np
import pytest
import tokenizers
from support import embedders, gguf_files, tiny_models
from support.embedders import IN_GGUF, QUERY, SPECS, TEXTS, TOLERANCE, Embedder, error, our_results
from support.faithful import assert_same_bits
from support.gpu import ON_GPU
from support.library import HeadraceError, Model, Tokenizer, call, describe, quantize

DEVICES = ["cpu", ON_GPU]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: embedders.write(tmp_path_factory.mktemp(name), name) for name in SPECS}


@pytest.fixture(scope="module")
def recorded():
    return np.load(embedders.RECORDED)


@pytest.mark.parametrize("device", [*DEVICES, "reference"])
@pytest.mark.parametrize("name", SPECS)
def test_a_folder_agrees_with_sentence_transformers(name, device, folders, recorded):
    with Embedder(folders[name], device) as model:
        assert error(our_results(model, name), recorded[name]) < TOLERANCE
        assert model.info.kv_bytes == 0


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", IN_GGUF)
def test_its_gguf_does_too(name, device, folders, recorded, tmp_path):
    path = quantize(folders[name], tmp_path / "model.gguf", "f32")
    assert describe(path)["pooling"] == describe(folders[name])["pooling"]
    with Embedder(path, device) as model:
        assert error(our_results(model, name), recorded[name]) < TOLERANCE


@pytest.mark.parametrize(("device", "bound"), [("cpu", 2e-3), pytest.param(*ON_GPU.values, 5e-2, marks=ON_GPU.marks)])
@pytest.mark.parametrize("name", SPECS)
def test_fast_stays_close(name, device, bound, folders, recorded):
    """A GPU rounds to bf16, which has 8 bits, and a CPU to about 12."""
    with Embedder(folders[name], device, "fast") as model:
        assert error(our_results(model, name), recorded[name]) < bound


def assert_repeatable(path, device, precision, **options):
    texts = [*TEXTS, *(embedders.words(1 + i % 7, str(i)) for i in range(70))]
    with Embedder(path, device, precision, **options) as model:
        together = model.run(texts, truncate=True)
        assert_same_bits(model.run(texts[::-1], truncate=True)[::-1], together)
    with Embedder(path, device, precision, threads=3, batch=23, **options) as model:
        assert_same_bits(model.run(texts, truncate=True), together)
        for i, text in enumerate(TEXTS):
            assert_same_bits(model.run([text], truncate=True)[0], together[i])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["fast", "exact"])
@pytest.mark.parametrize("name", ["bert_mean", "bert_reranker", "llama_last", "gemma_mean"])
def test_a_result_has_the_same_bits_in_any_batch(name, precision, device, folders):
    assert_repeatable(folders[name], device, precision)


@pytest.mark.parametrize("device", DEVICES)
def test_so_has_that_of_a_quantised_model(device, tmp_path):
    folder = embedders.write(tmp_path, "bert_reranker", hidden_size=256, intermediate_size=288)
    path = quantize(folder, tmp_path / "model.gguf", "q4_k_m")
    types = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}
    assert types["token_types.weight"] == types["cls.output.weight"] == "F32" and types["blk.0.attn_q.weight"] == "Q4_K"
    assert_repeatable(path, device, "fast")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["gpt2", "gemma3", "qwen35"])
def test_any_decoder_embeds_with_a_pooling_that_is_asked_for(name, device, tiny_model):
    """The head of these is their embedding, so the last row gives their logits."""
    folder = tiny_model(name, tie_word_embeddings=True)
    weights = tiny_models.VARIANTS[name].weights(json.loads((folder / "config.json").read_text()))
    table = next(values for key, values in weights.items() if key.endswith(("wte.weight", "embed_tokens.weight")))
    tokens = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXTS[4]).ids
    with Model(folder, device) as model:
        logits = model.logits(tokens)
    for pooling, wanted in {"last": logits[-1:], "cls": logits[:1], "mean": logits.mean(0)[None]}.items():
        with Embedder(folder, device, pooling=pooling) as model:
            assert error(model.run(TEXTS[4:5]) @ table.T, wanted) < 1e-2  # the files round the table to bf16
    assert_repeatable(folder, device, "fast", pooling="mean", context=100)


def test_a_long_text_is_named_unless_it_may_be_cut(folders):
    tokenizer = tokenizers.Tokenizer.from_file(str(folders["bert_mean"] / "tokenizer.json"))
    counts = [len(tokenizer.encode(text).ids) for text in TEXTS]
    with Embedder(folders["bert_mean"]) as model:
        with pytest.raises(HeadraceError) as caught:
            model.run(TEXTS)
        assert caught.value.status == "limit"
        assert f'text 6 of 6 ("{TEXTS[5][:40]}"...): it has {counts[5]} tokens, but the limit is 100' in str(
            caught.value
        )
        model.run(TEXTS, truncate=True)
        assert list(model.token_counts) == [*counts[:5], 100]
        model.run(["a " * 98])
        with pytest.raises(HeadraceError, match="101 tokens"):
            model.run(["a " * 99])
    with Embedder(folders["bert_mean"], context=160, batch=1) as model:
        model.run(["a " * 158])
    with Embedder(folders["bert_reranker"]) as model:
        model.run(TEXTS[:1])
        assert model.token_counts[0] == len(tokenizer.encode(QUERY, TEXTS[0]).ids)
        with pytest.raises(HeadraceError, match="tokens with the query, but the limit is 160"):
            model.run(TEXTS)
    with Embedder(folders["bert_reranker"], context=3) as model, pytest.raises(HeadraceError, match="larger context"):
        model.run(TEXTS, truncate=True)


def test_a_control_token_in_a_text_stays_text(folders):
    with Embedder(folders["bert_mean"]) as model:
        assert_same_bits(model.run(["a [SEP] b"]), model.run(["a [ sep ] b"]))
        model.run(["a [SEP] b"], parse_special=True)
        assert model.token_counts[0] == 5


def test_prompts_and_normalising(folders):
    with Embedder(folders["llama_last"]) as model:
        assert_same_bits(model.run(["b"], prompt_name="query"), model.run(["Which one: b"], prefix=""))
        assert_same_bits(model.run(["b"]), model.run(["b"], prefix="Said: "))
        with pytest.raises(HeadraceError, match='no prompt named "passage"; it has query, document'):
            model.run(["b"], prompt_name="passage")
    with Embedder(folders["gemma_mean"]) as model:
        plain = model.run(["b"])
        np.testing.assert_allclose(model.run(["b"], normalize=True), plain / np.linalg.norm(plain), rtol=1e-5)
    with Embedder(folders["llama_reranker"]) as model:
        np.testing.assert_allclose(model.run(["b"], normalize=True), 1 / (1 + np.exp(-model.run(["b"]))), rtol=1e-5)


def test_odd_texts(folders, tiny_model):
    with Embedder(folders["bert_mean"]) as model:
        assert model.run([]).shape == (0, 64)
        assert_same_bits(model.run(["", "a\0b"]), model.run([" ", "ab"]))
        with pytest.raises(HeadraceError, match=r'text 2 of 2 \("ab"...\): it is not UTF-8 at byte 2'):
            model.run(["a", b"ab\xff"])
    with Embedder(tiny_model(), pooling="last") as model, pytest.raises(HeadraceError, match="text 1 of 1.*no tokens"):
        model.run([""])


def test_a_model_does_only_what_it_can(folders, tiny_model, tmp_path):
    headless = quantize(folders["llama_last"], tmp_path / "model.gguf", "f16")
    for path, task, words in [
        (folders["bert_mean"], "generate", "it is an embedder"),
        (folders["llama_last"], "generate", "it is an embedder"),
        (headless, "generate", "it is an embedder"),
        (folders["bert_mean"], "rerank", "no classifier"),
        (folders["bert_reranker"], "embed", "it is a reranker"),
        (folders["llama_reranker"], "generate", "it is a reranker"),
        (tiny_model(), "embed", "declares no pooling"),
        (tiny_model(), "classify", "give generate, embed or rerank"),
    ]:
        with pytest.raises(HeadraceError, match=words):
            Embedder(path, task=task)
    with Model(folders["bert_mean"]) as model, pytest.raises(HeadraceError, match="opened to embed, not to generate"):
        model.sequence()
    with Model(tiny_model()) as model, pytest.raises(HeadraceError, match="opened to generate, not to embed"):
        call("hr_embed", model.handle, None, None, 0, None, None)


def test_an_embedder_with_a_head_still_generates(folders, tmp_path):
    tokens = tiny_models.random_tokens(5)
    with Model(folders["gemma_mean"]) as model:
        logits = model.logits(tokens)
    with Model(quantize(folders["gemma_mean"], tmp_path / "model.gguf", "f32")) as model:
        assert error(model.logits(tokens), logits) < TOLERANCE


@pytest.mark.parametrize("fault", ["weightedmean", "dense", "broken"])
def test_a_pooling_that_we_lack_keeps_no_generator_from_being_described_or_converted(fault, tmp_path):
    folder = embedders.write(tmp_path / "model", "gemma_mean")
    if fault == "dense":
        (folder / "2_Dense").mkdir()
        hidden = describe(folder)["shape"]["hidden"]
        (folder / "2_Dense/config.json").write_text(
            json.dumps({"in_features": hidden, "out_features": 1, "bias": False})
        )
        tiny_models.write_safetensors(
            folder / "2_Dense/model.safetensors", {"linear.weight": np.ones((1, hidden), np.float32)}, "F32"
        )
        (folder / "modules.json").write_text(json.dumps(modules("Pooling") + modules("Dense", path="2_Dense")[1:]))
    else:
        (folder / "1_Pooling/config.json").write_text('{"pooling_mode": "weightedmean"}' if fault != "broken" else "{")
        with pytest.raises(HeadraceError, match="1_Pooling/config.json"):
            Embedder(folder, task="embed")
    assert describe(folder)["task"] == ("embed" if fault == "dense" else "generate")
    path = quantize(folder, tmp_path / "model.gguf", "f32")
    with pytest.raises(HeadraceError, match="declares no pooling"):
        Embedder(path, task="embed")


@pytest.mark.parametrize("options", [{}, {"quantize": "q8_0"}])
def test_a_chosen_pooling_stands_in_for_one_that_we_lack_or_for_none(options, folders, tmp_path):
    for name, pooling in [("bert_mean", "mean"), ("llama_last", "last")]:
        folder = embedders.write(tmp_path / name, name)
        if name == "bert_mean":
            (folder / "1_Pooling/config.json").write_text('{"pooling_mode": "max"}')
        else:
            (folder / "modules.json").unlink()
        with Embedder(folder, pooling=pooling, **options) as model, Embedder(folders[name], **options) as declared:
            assert_same_bits(model.run(TEXTS[:3], normalize=True), declared.run(TEXTS[:3]))


def test_an_end_token_that_only_the_config_asks_for_is_added(tmp_path):
    folder = embedders.write(tmp_path, "gemma_mean")
    (folder / "sentence_bert_config.json").unlink()
    with Embedder(folder) as model:
        wanted = model.run(["a<|im_end|>"], parse_special=True)
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"add_eos_token": True}))
    for path in (folder, quantize(folder, tmp_path / "model.gguf", "f32")):
        with Embedder(path) as model:
            assert error(model.run(["a"]), wanted) < TOLERANCE


def modules(*kinds, path="1_Pooling"):
    return [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind in ("Transformer", *kinds)]


@pytest.mark.parametrize(
    ("name", "file", "change", "words"),
    [
        ("bert_mean", "1_Pooling/config.json", {"pooling_mode": "weightedmean"}, "the pooling weightedmean"),
        ("bert_mean", "1_Pooling/config.json", {"pooling_mode_cls_token": True}, "several poolings"),
        ("bert_mean", "1_Pooling/config.json", {"include_prompt": "no"}, "include_prompt in 1_Pooling/config.json"),
        ("bert_mean", "1_Pooling/config.json", None, "1_Pooling/config.json is missing"),
        ("bert_mean", "modules.json", modules("Pooling", "LayerNorm"), "sentence_transformers.models.LayerNorm"),
        ("bert_mean", "modules.json", modules("Pooling", "Normalize", "Dense"), "models.Dense"),
        ("bert_mean", "modules.json", modules("Pooling", path="../1_Pooling"), "no folder beside it"),
        ("bert_mean", "modules.json", [7], "the module"),
        ("bert_mean", "sentence_bert_config.json", {"max_seq_length": -1}, "max_seq_length"),
        ("bert_mean", "sentence_bert_config.json", {"modality_config": {"message": {}}}, "chat template"),
        ("bert_mean", "config_sentence_transformers.json", {"default_prompt_name": "x"}, 'default prompt "x"'),
        ("bert_mean", "config_sentence_transformers.json", {"prompts": {"x": 1}}, "x in config_sentence_tr"),
        ("bert_mean", "config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("bert_mean", "config.json", {"is_decoder": True}, "is_decoder"),
        ("bert_mean", "config.json", {"type_vocab_size": 16}, "type_vocab_size"),
        ("bert_cls_dense", "2_Dense/config.json", {"activation_function": "torch.nn.ReLU"}, "torch.nn.ReLU"),
        ("bert_cls_dense", "2_Dense/config.json", {"out_features": 65536}, "2_Dense has no tensor linear.weight"),
        ("bert_cls_dense", "2_Dense/config.json", {"in_features": 32}, "64 in_features"),
        ("bert_cls_dense", "2_Dense/model.safetensors", None, "2_Dense"),
        ("bert_reranker", "config.json", {"id2label": {"0": "a", "1": "b", "2": "c"}}, "3 labels"),
    ],
)
def test_what_would_run_wrongly_is_named(name, file, change, words, tmp_path):
    path = embedders.write(tmp_path, name) / file
    if change is None:
        path.unlink()
    else:
        path.write_text(json.dumps(json.loads(path.read_text()) | change if isinstance(change, dict) else change))
    with pytest.raises(HeadraceError) as caught:
        Embedder(tmp_path)
    assert words in str(caught.value)


def test_gguf_cannot_hold_a_dense_module(tmp_path):
    with pytest.raises(HeadraceError, match="Dense module"):
        quantize(embedders.write(tmp_path, "bert_cls_dense", hidden_act="gelu"), tmp_path / "model.gguf", "f32")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["fast", "exact"])
def test_nan_is_an_error(precision, device, tmp_path):
    folder = embedders.write(tmp_path, "bert_reranker")
    weights = embedders.bert_reranker_weights(SPECS["bert_reranker"].variant.config)
    weights["bert.encoder.layer.0.intermediate.dense.weight"][3, 5] = np.nan
    tiny_models.write_safetensors(folder / "model.safetensors", weights, "F32")
    with Embedder(folder, device, precision) as model:
        with pytest.raises(HeadraceError, match="NaN or infinity for text 1"):
            model.run(["a", "b"])
        assert model.info.kv_bytes == 0


def test_a_reranker_in_qwens_form_gives_the_chance_of_yes(tiny_gguf, tmp_path):
    """llama.cpp's converter keeps two rows of the head as a classifier, and adds the prompt as a template."""
    source = tiny_gguf("llama_biased")
    form = "<|im_start|>Query: {query}\nDocument: {document}<|im_end|>\nAnswer:"
    values = {"llama.pooling_type": 4, "llama.classifier.output_labels": ["yes", "no"]}
    head = gguf_files.values(gguf_files.tensors(source)["output.weight"])
    path = tmp_path / "model.gguf"
    gguf_files.rewrite(
        source, path, values | {"tokenizer.chat_template.rerank": form}, {"cls.output.weight": head[[7, 9]]}
    )
    with Tokenizer(source) as tokenizer, Model(source) as model:
        tokens = tokenizer.encode(form.format(query=QUERY, document="the mill"))
        yes, no = model.logits(tokens, 1)[0, [7, 9]]
    with Embedder(path, context=len(tokens)) as model:
        scores = model.run(["the mill", "the mill of the river"], truncate=True)
        np.testing.assert_allclose(scores, np.full((2, 1), 1 / (1 + np.exp(no - yes))), rtol=1e-4)
    with Embedder(path) as model:
        model.run(["the mill<|im_end|>"])
        assert model.token_counts[0] > len(tokens) + 1


def test_a_bert_reranker_without_its_pooler_is_refused(folders, tmp_path):
    source = quantize(folders["bert_reranker"], tmp_path / "whole.gguf", "f32")
    gguf_files.rewrite(source, tmp_path / "cut.gguf", tensors={"cls.weight": None, "cls.bias": None})
    with pytest.raises(HeadraceError, match="cls.weight is missing.*headrace quantize"):
        Embedder(tmp_path / "cut.gguf")


@pytest.mark.parametrize("device", DEVICES)
def test_rows_of_several_chunks_or_of_an_odd_length_stay_close(device, tmp_path):
    folder = embedders.write(tmp_path, "bert_mean", hidden_size=288, intermediate_size=50)
    with Embedder(folder, device) as exact, Embedder(folder, device, "fast") as fast:
        assert error(fast.run(TEXTS[:4]), exact.run(TEXTS[:4])) < (1e-3 if device == "cpu" else 2e-2)


def test_tokens_are_embedded_as_their_text_is(folders):
    with Embedder(folders["bert_mean"]) as model, Tokenizer(folders["bert_mean"]) as tokenizer:
        assert_same_bits(model.run_tokens([tokenizer.encode(text) for text in TEXTS[:5]]), model.run(TEXTS[:5]))
        long = tokenizer.encode(TEXTS[5])
        assert_same_bits(model.run_tokens([long], truncate=True), model.run_tokens([long[: model.info.context]]))
        for texts, options, message in [
            ([[5], long], {}, f"text 2 of 2: it has {len(long)} tokens, but the limit is"),
            ([[5, -1]], {}, "token -1"),
            ([[10**6]], {}, "token 1000000"),
            ([[]], {}, "no tokens"),
            ([[5]], {"prefix": "query: "}, "no prompt or prefix"),
        ]:
            with pytest.raises(HeadraceError, match=message):
                model.run_tokens(texts, **options)


def test_progress_is_reported_before_each_step_and_can_cancel(folders):
    done = []
    with Embedder(folders["bert_mean"], batch=1) as model:
        texts = [TEXTS[5]] * 3
        wanted = model.run(texts, truncate=True)
        with pytest.raises(HeadraceError, match="after 2 of 3 texts") as raised:
            model.run(texts, truncate=True, progress=embedders.Progress(lambda _, n: done.append(n) or n < 2))
        assert (raised.value.status, done, model.info.kv_bytes) == ("cancelled", [0, 1, 2], 0)
        assert_same_bits(model.run(texts, truncate=True, progress=embedders.Progress(lambda *_: True)), wanted)
