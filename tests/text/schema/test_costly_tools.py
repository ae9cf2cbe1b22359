"""A schema that passes a limit of the grammar fails a strict tool, and leaves any other tool free."""

import pytest
from support.library import HeadraceError
from support.replies import MARKERS, Actor, cut, template, tool

# Each exclusion nests the grammar one deeper.
DEEP_PATTERN = {"type": "string", "pattern": "^" + "".join(f"(?!{i})" for i in range(1100))}
DEEP_LOGIC = {"type": "string", "allOf": [{"not": {"const": str(i)}} for i in range(1100)]}
# That the second pattern holds all of the first after a y shows only after 2^40 states.
COSTLY_TO_MATCH = {"type": "string", "pattern": "^(x|xxy[ab]*a[ab]{40})$", "not": {"pattern": "^xxy[abc]*a[abc]{40}$"}}
CALL = '<tool_call>\n{"name": "f", "arguments": {"s": "xxyz", "n": 7}}\n</tool_call>'


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    script = cut(CALL, MARKERS["hermes"])
    with Actor(tmp_path_factory.mktemp("actor"), template("hermes"), MARKERS["hermes"], "added", [script]) as made:
        yield made


@pytest.mark.parametrize(("schema", "n"), [(DEEP_PATTERN, 1), (DEEP_LOGIC, 7)])
def test_a_tool_that_cannot_be_built_loses_its_patterns_and_then_its_schema(model, schema, n):
    properties = {"s": schema, "n": {"enum": [1]}}
    assert model.say(0, {"tools": [tool("f", properties)]}).calls == [("f", {"s": "xxyz", "n": n})]
    with pytest.raises(HeadraceError, match="nests more than"):
        model.form({"tools": [tool("f", properties, strict=True)]})


def test_a_call_that_costs_too_much_goes_on_free_unless_it_is_strict(model):
    properties = {"s": COSTLY_TO_MATCH, "n": {"type": "integer"}}
    assert model.recite(0, {"tools": [tool("f", properties)]}).calls == [("f", {"s": "xxyz", "n": 7})]
    with pytest.raises(HeadraceError, match="steps for one token"):
        model.say(0, {"tools": [tool("f", properties, strict=True)]})
