"""The models that other tests script say their scripts, in the real engine."""

import json

import pytest
from support import scripted_models
from support.scripted_models import Loop, call

CALL = call("weather", city="Tromsø")
SCRIPTS = {
    "plain": "Grüße, 水車 🌊🌊🌊. " * 20 + "a" * 200,
    "plainer": "ok",
    "twin": "ok",
    "digit": "4",
    "nothing": "",
    "think": "<think>\nIt is a greeting.\n</think>\n\nHello there.",
    "drone": Loop("and on ", start="On "),
    **{f"call {i}": f"{CALL}\n{CALL} {i}" for i in range(12)},
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted_models.write(tmp_path_factory.mktemp("scripted"), SCRIPTS)


@pytest.fixture
def say(headrace, model):
    return lambda *args: headrace("run", model, "-p", *args, "--threads", 1).stdout.decode().removesuffix("\n")


@pytest.mark.parametrize("keyword", ["plain", "plainer", "twin", "digit", "nothing", "call 1", "call 11"])
def test_the_longest_keyword_chooses_the_reply(say, keyword):
    assert say(f"Say {keyword}, please", "--temperature", 1.5) == SCRIPTS[keyword]


def test_other_messages_get_the_default(say):
    assert say("Hi") == scripted_models.DEFAULT_REPLY


def test_thinking_can_be_turned_off(say):
    assert say("think", "--think", "off") == "Hello there."


def test_a_loop_goes_on(say):
    said = say("drone", "--max-tokens", 200)
    assert len(said) >= 400
    assert ("On " + "and on " * 200).startswith(said)


def test_off_its_script_it_closes_json_as_soon_as_it_may(say, tmp_path):
    schema = {"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "array"}}, "required": ["a", "b"]}
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    said = say("Hi", "--schema", tmp_path / "schema.json", "--temperature", 0, "--max-tokens", 100)
    assert set(json.loads(said)) == {"a", "b"}
