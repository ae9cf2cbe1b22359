"""`headrace run --schema`."""

import json

import pytest
from support import schemas, scripted_models

SCHEMA = {
    "type": "object",
    "properties": {"größe": {"type": "integer", "minimum": 10, "maximum": 99}, "unit": {"enum": ["m", "µm"]}},
    "required": ["größe", "unit"],
    "additionalProperties": False,
}
TEXT = json.dumps(SCHEMA, ensure_ascii=False, indent=1)


@pytest.mark.parametrize("options", [(), ("--raw",), ("--temp", 2, "--top-k", 3)])
def test_the_reply_meets_the_schema(headrace, result, model, options):
    call = ("run", model, "-p", "Hello", "-j", TEXT, "--seed", 1, *options)
    done = headrace(*call)
    assert schemas.faults(SCHEMA, done.stdout) == []
    assert b"cut short" not in done.stderr
    record = result(*call)
    assert (record["text"] + "\n", record["finish_reason"]) == (done.stdout.decode(), "stop")


def test_the_schema_binds_the_answer_and_not_the_thinking(result, tmp_path):
    folder = scripted_models.write(tmp_path, {"": "<think>\nNo {JSON} here.\n</think>\n\nNor here."})
    record = result("run", folder, "-p", "Hello", "--schema", TEXT, "-n", 400)
    assert record["reasoning"].strip() == "No {JSON} here."
    assert schemas.faults(SCHEMA, record["text"]) == []


def test_a_schema_is_the_same_however_it_was_saved(headrace, base_model, tmp_path):
    call = ("run", base_model, "-p", "Hello", "--temp", 0, "--schema")
    expected = headrace(*call, "-", stdin=TEXT.encode()).stdout
    assert schemas.faults(SCHEMA, expected) == []
    holder = {"name": "size", "strict": True, "schema": SCHEMA}
    for saved in [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        json.dumps(holder).encode(),
        json.dumps({"type": "json_schema", "json_schema": holder}).encode(),
    ]:
        (tmp_path / "a schema.json").write_bytes(saved)
        assert headrace(*call, tmp_path / "a schema.json").stdout == expected


@pytest.mark.parametrize(("options", "cause"), [(("-n", 2), b"raise it with -n"), (("--stop", "unit"), b"--stop")])
def test_a_reply_that_is_cut_short_says_so(headrace, model, options, cause):
    done = headrace("run", model, "-p", "Hello", "--schema", TEXT, *options)
    assert b"cut short" in done.stderr
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (("-p", "a", "--schema", '{"items": {"uniqueItems": true}}'), 1, "--schema: #/items/uniqueItems: uniqueItems"),
        (("-p", "a", "--schema", '{"enum": []}'), 1, "--schema: no value satisfies"),
        (("-p", "a", "--schema", "{type: object}"), 1, "--schema"),
        (("-p", "a", "--schema", "missing.json"), 1, "missing.json"),
        (("-p", "a", "--schema", "-"), 1, "standard input is no JSON Schema"),
        (("--schema", "-"), 2, "both the schema and the prompt"),
        (("-p", "a", "--schema", "{}", "--ignore-eos"), 2, "cannot go with --ignore-eos"),
    ],
)
def test_a_schema_that_cannot_be_used_is_named(headrace, model, options, status, message):
    done = headrace("run", model, *options, status=status, stdin=b"[1]")
    assert message in done.stderr.decode()
    assert done.stdout == b""
