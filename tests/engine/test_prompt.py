"""Chat prompts hold the template's control tokens and no others, and templates are told from models."""

import json

import pytest
from support import texts, tiny_tokenizers
from support.library import HeadraceError, Template, Tokenizer, create, take_prompt
from tokenizers import AddedToken, normalizers

TEMPLATE = "{{ bos_token }}{% for m in messages %}[INST]{{ m.content }}{{ eos_token }}{% endfor %}"


def request(*contents):
    return {"messages": [{"role": "user", "content": content} for content in contents]}


def write(folder, oracle, template=TEMPLATE):
    oracle.save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def chat_tokens(folder, *contents):
    with Tokenizer(folder) as tokenizer, Template(folder) as template:
        return template.render(request(*contents), tokenizer)[1]


@pytest.mark.parametrize("style", ["tekken", "mistral"])
def test_bos_is_the_templates_alone(style, tmp_path):
    oracle = texts.trained(style)
    assert chat_tokens(write(tmp_path, oracle), "Hi") == oracle.encode("[INST]Hi</s>").ids
    without = TEMPLATE.replace("{{ bos_token }}", "")
    assert chat_tokens(write(tmp_path, oracle, without), "Hi") == oracle.encode("[INST]Hi</s>").ids[1:]


@pytest.mark.parametrize("style", ["tekken", "llama2"])
def test_control_tokens_in_a_message_stay_text(style, tmp_path):
    oracle = texts.trained(style)
    oracle.add_special_tokens(["[INST]"])
    write(tmp_path, oracle)
    message = texts.mixed_text(3_000, extras=texts.added_spellings(oracle))
    assert "</s>" in message and "<think>" in message
    oracle.encode_special_tokens = True
    plain = oracle.encode(message, add_special_tokens=False).ids
    bos, instruction, eos = map(oracle.token_to_id, ["<s>", "[INST]", "</s>"])
    assert chat_tokens(tmp_path, message) == [bos, instruction, *plain, eos]


def test_normalising_makes_no_control_token_of_a_message(tmp_path):
    oracle = texts.trained("tekken")
    oracle.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    oracle.add_special_tokens([AddedToken("<é>", normalized=True)])
    write(tmp_path, oracle, "<É>{{ messages[0].content }}<É>")
    message, mark = "é ＜Ｅ\u0301＞ <é> ﷺ", oracle.token_to_id("<é>")
    assert oracle.encode(message).ids.count(mark) == 2
    oracle.encode_special_tokens = True
    assert chat_tokens(tmp_path, message) == [mark, *oracle.encode(message, add_special_tokens=False).ids, mark]


@pytest.mark.parametrize("name", ["x.jinja", "x.j2", "x.txt", "template"])
def test_a_file_in_a_models_folder_can_be_a_template(name, tmp_path):
    write(tmp_path, texts.trained("tekken"))
    (tmp_path / name).write_text("{{ bos_token }}own {{ messages[0].content }}")
    with Template(tmp_path / name) as bare, Template(tmp_path / name, tmp_path) as informed:
        assert bare.render(request("Hi")) == ("own Hi", [])
        assert informed.render(request("Hi")) == ("<s>own Hi", [])
    with Template(tmp_path / "tokenizer_config.json") as models:
        assert models.render(request("Hi"))[0] == "<s>[INST]Hi</s>"


def test_a_missing_template_is_named(tmp_path):
    with pytest.raises(HeadraceError, match="absent.jinja"):
        Template(write(tmp_path, texts.trained("tekken")) / "absent.jinja")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_request_saved_by_another_editor(encoding, tmp_path):
    body = json.dumps(request("é🙂"), ensure_ascii=False, indent=1).replace("\n", "\r\n").encode(encoding)
    with Template(write(tmp_path, texts.trained("tekken"))) as template:
        prompt = create("hr_prompt_from_request", None, template.handle, body, len(body))
        assert take_prompt(prompt) == ("<s>[INST]é🙂</s>", [])


@pytest.mark.oracle
def test_a_real_chat_has_the_tokens_of_transformers(real_model):
    from transformers import AutoTokenizer

    folder = real_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    contents = ["Name 3 rivers.\n", " Où ? 🙂"]
    wanted = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        request(*contents)["messages"], add_generation_prompt=True, return_dict=False
    )
    assert chat_tokens(folder, *contents) == wanted


@pytest.mark.parametrize("kind", [tiny_tokenizers.byte_level, tiny_tokenizers.sentencepiece])
def test_the_bytes_of_tokens_join_into_their_text(tmp_path, kind):
    tiny_tokenizers.write(tmp_path, kind)
    text = "naïve 水車 of the\0mill"
    with Tokenizer(tmp_path) as tokenizer:
        pieces = [tokenizer.token_bytes(token) for token in tokenizer.encode(text, flags=0)]
        assert b"".join(pieces).decode().removeprefix(" ") == text
        assert b"\xe6" in pieces
        assert tokenizer.token_bytes(1).decode() == tokenizer.decode([1]) != ""
        assert tokenizer.token_bytes(10**6) == b""
        with pytest.raises(HeadraceError, match="negative"):
            tokenizer.token_bytes(-1)
