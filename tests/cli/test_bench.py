"""`headrace bench`: what it reports, never how fast."""

import re

import pytest


def test_read_share_counts_the_weights_once_for_each_step(result, tiny_model):
    streams = 3
    work = {"prefill": 20, "decode": 6, "depth": 70, "streams": streams, "repeats": 2}
    options = [f"--{name}={value}" for name, value in work.items()]
    report = result("bench", tiny_model("gemma3"), "--device", "cpu", *options)
    assert work.items() <= report.items()
    assert report["prefill_tps"] > 0 and report["device"] == "cpu"
    weights_a_second = report["decode_tps"] / streams * report["bytes_per_token"]
    assert report["read_share"] == pytest.approx(min(1, weights_a_second / report["read_bytes_per_second"]))


def test_a_part_can_be_left_out(headrace, result, model):
    report = result("bench", model, "-p", 8, "-n", 0)
    assert report["prefill_tps"] > 0
    assert report["decode_tps"] is report["read_share"] is None
    table = headrace("bench", model, "-p", 8, "-n", 0).stdout.decode()
    assert re.findall(r"^\w+", table, re.M) == ["device", "work", "prefill"]


def test_work_may_fill_the_context_but_not_pass_it(headrace, model):
    call = ("bench", model, "-c", 64, "-n", 0, "--depth", 40, "-p")
    assert b"prefill" in headrace(*call, 23).stdout
    assert b"needs 65 tokens, and the context holds 64" in headrace(*call, 25, status=1).stderr
