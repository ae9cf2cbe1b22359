"""`bench --ops` reports every operator, with figures that agree with each other. No speed is asserted."""

import json

import pytest


@pytest.mark.oracle  # it needs none, but takes too long and too much memory for the quick tests
def test_every_operator_is_timed_beside_a_read_and_unfused(headrace):
    report = json.loads(headrace("bench", "--ops", "--json").stdout)
    lines = report["operators"]
    assert {line["name"].split()[0] for line in lines} == {"matmul", "head", "unembed", "linear", "softmax", "norm"}
    for line in lines:
        assert line["seconds"] > 0
        assert line["gain"] == pytest.approx(line["unfused_seconds"] / line["seconds"])
        assert line["read_share"] == pytest.approx(line["bytes_per_second"] / report["read_bytes_per_second"])
    head = next(line for line in lines if line["name"].startswith("head"))
    assert head["bytes_per_second"] * head["seconds"] == pytest.approx(2 * head["rows"] * head["columns"], rel=0.01)
    many = max((line for line in lines if "rows" in line), key=lambda line: line["tokens"])
    products = many["tokens"] * many["rows"] * many["columns"]
    assert many["flops_per_second"] * many["seconds"] == pytest.approx(2 * products)
