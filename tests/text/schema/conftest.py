"""The schema compiler, through probe.c."""

import json
import subprocess

import pytest
from support import BUILD, tiny_tokenizers


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    """Runs one job, and gives its result."""
    folder = tmp_path_factory.mktemp("tokenizer")
    tiny_tokenizers.write(folder, tiny_tokenizers.byte_level)
    command = [BUILD / "tests" / "schema_probe", folder / "tokenizer.json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def run(schema, **job):
            process.stdin.write(json.dumps({"schema": schema, **job}).encode() + b"\n")
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        yield run
    assert process.returncode == 0


@pytest.fixture
def holds(probe):
    """Checks that a schema takes each of the texts `good`, and none of `bad`."""

    def check(schema, good, bad=(), **options):
        texts = [*good, *bad]
        result = probe(schema, texts=texts, **options)
        assert "error" not in result, result["error"]
        assert [text for text, taken in zip(texts, result["accepted"], strict=True) if taken] == list(good)

    return check
