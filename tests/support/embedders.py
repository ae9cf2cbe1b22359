"""Small embedders and rerankers with random weights, as sentence-transformers saves them, and calls that run them."""

import json
from ctypes import CFUNCTYPE, c_bool, c_char_p, c_size_t, c_void_p
from dataclasses import dataclass, field

import numpy as np

from support import ROOT, library, tiny_models, tiny_tokenizers
from support.library import Sized, call, fields
from support.tiny_models import Variant, Weights

RECORDED = ROOT / "tests/models/recorded/embedders.npz"
TOLERANCE = 1e-4
WORDS = tiny_tokenizers.WORDS.split()


def words(count, seed):
    return " ".join(WORDS[int(bits) % len(WORDS)] for bits in tiny_models.random_bits(seed, count))


QUERY = "Which river, Ünder the mill?"
LONG_QUERY = words(200, "query")
TEXTS = ["a", "Hello, World.", "naïve 水車 wheel", words(12, "short"), words(45, "two pages"), words(300, "too long")]


Progress = CFUNCTYPE(c_bool, c_void_p, c_size_t)


class EmbedOptions(Sized):
    _fields_ = [
        *fields(c_char_p, "prompt_name prefix"),
        ("token_counts", c_void_p),
        *fields(c_bool, "truncate normalize parse_special"),
        ("progress", Progress),
        ("user", c_void_p),
    ]


def encoded(options):
    return {name: value.encode() if isinstance(value, str) else value for name, value in options.items()}


class Embedder(library.Model):
    """By default it does what the files declare."""

    def __init__(self, path, device="cpu", precision="exact", threads=1, **options):
        task = {} if "pooling" in options or "task" in options else {"task": library.describe(path)["task"]}
        super().__init__(path, device, precision, threads, **encoded(task | options))

    def run(self, texts, query=QUERY, **options):
        """A row for each text: its vector, or its score for the query. It sets `token_counts`."""
        data = [text.encode() if isinstance(text, str) else text for text in texts]
        lists = (c_char_p * len(data))(*data), (c_size_t * len(data))(*map(len, data)), len(data)
        results = np.empty((len(data), self.info.result_size), np.float32)
        self.token_counts = np.zeros(len(data), np.uint64)
        given = EmbedOptions(token_counts=self.token_counts.ctypes.data, **encoded(options))
        if self.info.task == b"rerank":
            call("hr_rerank", self.handle, query.encode(), len(query.encode()), *lists, given, results)
        else:
            call("hr_embed", self.handle, *lists, given, results)
        return results

    def run_tokens(self, texts, **options):
        arrays = [np.array(text, np.int32) for text in texts]
        lists = (c_void_p * len(texts))(*(a.ctypes.data for a in arrays)), (c_size_t * len(texts))(*map(len, texts))
        results = np.empty((len(texts), self.info.result_size), np.float32)
        call("hr_embed_tokens", self.handle, *lists, len(texts), EmbedOptions(**encoded(options)), results)
        return results


def bert_weights(config, prefix="", old_names=False):
    hidden, ffn = config["hidden_size"], config["intermediate_size"]
    weights = Weights()
    tables = {"word": config["vocab_size"], "position": config["max_position_embeddings"], "token_type": 2}
    for name, rows in tables.items():
        weights.add(f"{prefix}embeddings.{name}_embeddings.weight", (rows, hidden), 0.1)
    weights.norm(f"{prefix}embeddings.LayerNorm", hidden, bias=True)
    for i in range(config["num_hidden_layers"]):
        layer = f"{prefix}encoder.layer.{i}"
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            weights.linear(f"{layer}.attention.{name}", hidden, hidden, bias=True)
        weights.linear(f"{layer}.intermediate.dense", ffn, hidden, bias=True)
        weights.linear(f"{layer}.output.dense", hidden, ffn, bias=True)
        for name in ("attention.output", "output"):
            weights.norm(f"{layer}.{name}.LayerNorm", hidden, bias=True)
    weights.linear(f"{prefix}pooler.dense", hidden, hidden, bias=True)
    weights[f"{prefix}embeddings.position_ids"] = np.arange(tables["position"], dtype=np.int32)[None]
    if old_names:
        return {k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v for k, v in weights.items()}
    return weights


def with_linear(weights, name, config, rows=1, bias=False):
    added = Weights()
    added.linear(name, rows, config["hidden_size"], bias)
    return weights | added


def pretrained_bert_weights(config):
    """As Google's checkpoints are: with a prefix, gamma and beta, and the heads of pre-training."""
    return with_linear(bert_weights(config, "bert.", old_names=True), "cls.seq_relationship", config, 2, bias=True)


def bert_reranker_weights(config):
    return with_linear(bert_weights(config, "bert."), "classifier", config, bias=True)


def headless_weights(config, prefix=""):
    return tiny_models.decoder_weights(config | {"tie_word_embeddings": True}, prefix, tiny_models.LLAMA_NORMS)


def decoder_reranker_weights(config):
    return with_linear(headless_weights(config, "model."), "score", config)


def with_end():
    """As Qwen's embedders have it: a token follows each text."""
    tokenizer, specials, roles = tiny_tokenizers.byte_level()
    end = {"SpecialToken": {"id": specials[0], "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    template = {"type": "TemplateProcessing", "single": [first, end], "pair": [first, second, end]}
    template["special_tokens"] = {specials[0]: {"id": specials[0], "ids": [0], "tokens": specials[:1]}}
    return tokenizer | {"post_processor": template}, specials, roles | {"pad_token": specials[0]}


def padded():
    tokenizer, specials, roles = tiny_tokenizers.sentencepiece()
    return tokenizer, specials, roles | {"pad_token": "<unk>", "truncation_side": "left"}


@dataclass(frozen=True)
class Spec:
    variant: Variant
    modules: tuple = ()  # after the transformer: each a class and its settings
    files: dict = field(default_factory=dict)
    prompt_name: str | None = None  # for a second call


BERT = {
    "model_type": "bert",
    "architectures": ["BertModel"],
    "vocab_size": tiny_models.VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 160,
    "layer_norm_eps": 1e-3,
}
ONE_LABEL = {"id2label": {"0": "LABEL_0"}}
DECODER = tiny_models.LLAMA | {"max_position_embeddings": 160}
NORMALIZE = ("Normalize", None)
PROMPTS = {"prompts": {"query": "Which one: ", "document": "Said: "}}
IDENTITY = "torch.nn.modules.linear.Identity"


def pooling(**settings):
    return "Pooling", {"word_embedding_dimension": 64, **settings}


SPECS = {
    "bert_mean": Spec(
        Variant(BERT, bert_weights, tiny_tokenizers.wordpiece),
        (pooling(pooling_mode_cls_token=False, pooling_mode_mean_tokens=True, include_prompt=False), NORMALIZE),
        {"sentence_bert_config.json": {"max_seq_length": 100}, "config_sentence_transformers.json": PROMPTS},
        "query",
    ),
    "bert_cls_dense": Spec(
        Variant(BERT | {"hidden_act": "gelu_new"}, bert_weights, tiny_tokenizers.wordpiece, "F16", fits_gguf=False),
        (
            pooling(pooling_mode="cls"),
            ("Dense", {"in_features": 64, "out_features": 70}),
            ("Dense", {"in_features": 70, "out_features": 24, "bias": False, "activation_function": IDENTITY}),
        ),
    ),
    "bert_pretrained": Spec(
        Variant(BERT | {"architectures": ["BertForMaskedLM"]}, pretrained_bert_weights, tiny_tokenizers.wordpiece)
    ),
    "bert_reranker": Spec(
        Variant(
            BERT | ONE_LABEL | {"architectures": ["BertForSequenceClassification"]},
            bert_reranker_weights,
            tiny_tokenizers.wordpiece,
        )
    ),
    "llama_last": Spec(
        Variant(DECODER | {"architectures": ["LlamaModel"]}, headless_weights, with_end, "BF16"),
        (pooling(pooling_mode_lasttoken=True), NORMALIZE),
        {"config_sentence_transformers.json": PROMPTS | {"default_prompt_name": "document"}},
        "query",
    ),
    "gemma_mean": Spec(
        Variant(tiny_models.GEMMA | {"tie_word_embeddings": False}, tiny_models.gemma_weights, padded),
        (pooling(pooling_mode="mean"),),
        {"sentence_bert_config.json": {"max_seq_length": 150, "do_lower_case": True}},
    ),
    "llama_reranker": Spec(
        Variant(
            DECODER
            | ONE_LABEL
            | {"architectures": ["LlamaForSequenceClassification"], "pad_token_id": 0}
            | {"sentence_transformers": {"activation_fn": IDENTITY}},
            decoder_reranker_weights,
            with_end,
        )
    ),
}
IN_GGUF = [name for name, spec in SPECS.items() if spec.variant.fits_gguf]


def write(folder, name, **settings):
    spec = SPECS[name]
    config = spec.variant.config | settings
    files = {"config.json": config, **spec.files}
    modules = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]
    folder.mkdir(parents=True, exist_ok=True)
    for i, (kind, own) in enumerate(spec.modules, 1):
        path = f"{i}_{kind}"
        modules.append({"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"})
        (folder / path).mkdir(exist_ok=True)
        files |= {"modules.json": modules} | ({f"{path}/config.json": own} if own else {})
        if kind == "Dense":
            weights = Weights()
            weights.linear("linear", own["out_features"], own["in_features"], own.get("bias", True))
            tiny_models.write_safetensors(folder / path / "model.safetensors", weights, "F32")
    for path, content in files.items():
        (folder / path).write_text(json.dumps(content, indent=2))
    tiny_models.write_safetensors(folder / "model.safetensors", spec.variant.weights(config), spec.variant.dtype)
    tiny_tokenizers.write(folder, spec.variant.tokenizer, chat_template=None)
    return folder


def our_results(model, name):
    """For TEXTS; and then again with a prompt, or with a query that is too long."""
    first = model.run(TEXTS, truncate=True)
    return np.concatenate([first, model.run(TEXTS, LONG_QUERY, truncate=True, prompt_name=SPECS[name].prompt_name)])


def oracle_results(folder, name):
    """The same from sentence-transformers."""
    import torch
    from sentence_transformers import CrossEncoder, SentenceTransformer

    options = {"device": "cpu", "model_kwargs": {"dtype": torch.float32}}
    if "reranker" in name:
        pairs = [(query, text) for query in (QUERY, LONG_QUERY) for text in TEXTS]
        return CrossEncoder(str(folder), **options).predict(pairs)[:, None]
    model = SentenceTransformer(str(folder), **options)
    return np.concatenate([model.encode(TEXTS), model.encode(TEXTS, prompt_name=SPECS[name].prompt_name)])


def error(found, expected):
    """Of the worst text, beside the results' usual size."""
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected, axis=1).max() / np.linalg.norm(expected, axis=1).mean()
