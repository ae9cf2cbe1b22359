"""A command that meets a failed allocation says so and exits with 1, or gives its usual result."""

import pytest
from support import BUILD, embedders
from support.faults import SMALL, Faults

REQUEST = b'{"messages": [{"role": "user", "content": "a"}]}'
THINKER = "{{ 'Think. ' if thinking }}{{ messages[-1].content }}"
GREEDY = ["-n", "2", "--temp", "0", "-t", "2", "--device", "cpu"]
COMMANDS = {
    "run": (["run", "MODEL", *GREEDY, "--json", "--schema", '{"type": "array"}', "--stop", "z"], b"a"),
    "chat": (["chat", "MODEL", *GREEDY, "--system", "So."], b"a\nb\n"),
    "template": (["template", "MODEL", "--request", "-", "--chat-template", "JINJA", "--think", "on"], REQUEST),
    "tokenize": (["tokenize", "MODEL"], "a mill".encode("utf-16")),
    "info": (["info", "MODEL"], b""),
    "embed": (["embed", "EMBEDDER", "-t", "1", "--device", "cpu"], b"a\nb\n"),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_allocation(name, headrace, tiny_gguf, tmp_path):
    (tmp_path / "t.jinja").write_text(THINKER)
    paths = {"MODEL": tiny_gguf("llama", "q8_0", **SMALL), "JINJA": tmp_path / "t.jinja"}
    if name == "embed":
        paths["EMBEDDER"] = embedders.write(tmp_path / "bert", "bert_mean", **SMALL)
    words, stdin = COMMANDS[name]
    words = [paths.get(word, word) for word in words]
    expected = headrace(*words, stdin=stdin).stdout
    faults = Faults(tmp_path, "memory")
    faults.assert_each_is_named_or_harmless([BUILD / "headrace", *words], expected, b"memory|threads", stdin)
