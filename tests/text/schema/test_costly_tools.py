"""A schema that passes a limit of the grammar fails a strict tool, and leaves any other tool free."""

import pytest
from support.library import HeadraceError
from support.replies import MARKERS, Actor, cut, template, tool


def text(pattern, other):
    return {"type": "string", "pattern": pattern, "not": {"pattern": other}}


# That the second pattern holds all of the first shows only after 2^40 states: while building, or after a y.
COSTLY_TO_BUILD = text("^[ab]*a[ab]{40}$", "^[abc]*a[abc]{40}$")
COSTLY_TO_MATCH = text("^(x|xxy[ab]*a[ab]{40})$", "^xxy[abc]*a[abc]{40}$")
CALL = '<tool_call>\n{"name": "f", "arguments": {"s": "xxyz", "n": 7}}\n</tool_call>'


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    script = cut(CALL, MARKERS["hermes"])
    with Actor(tmp_path_factory.mktemp("actor"), template("hermes"), MARKERS["hermes"], "added", [script]) as made:
        yield made


def test_patterns_that_cannot_be_built_are_dropped_and_the_rest_holds(model):
    tools = [tool("f", {"s": COSTLY_TO_BUILD, "n": {"enum": [1]}})]
    assert model.say(0, {"tools": tools}).calls == [("f", {"s": "xxyz", "n": 1})]


def test_a_call_that_costs_too_much_goes_on_free_unless_it_is_strict(model):
    properties = {"s": COSTLY_TO_MATCH, "n": {"type": "integer"}}
    assert model.recite(0, {"tools": [tool("f", properties)]}).calls == [("f", {"s": "xxyz", "n": 7})]
    with pytest.raises(HeadraceError, match="steps for one token"):
        model.say(0, {"tools": [tool("f", properties, strict=True)]})
