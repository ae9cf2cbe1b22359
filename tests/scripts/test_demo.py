"""What `make run` does when the hub has less than it wants. CI runs the real thing for when it has all."""

import subprocess

import pytest
from support import ROOT

CHAT, BASE = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
STAND_IN = """#!/bin/sh
case $1 in
list) echo '{"models": [{"name": "%s"}]}' ;;
pull) test "$2" = '%s' ;;
*) echo "ran $1 $2" ;;
esac
"""


@pytest.mark.parametrize(
    ("cached", "on_the_hub", "wanted"),
    [
        ("", CHAT, [f"run {CHAT}", f"bench {CHAT}"]),
        (CHAT, "", [f"run {CHAT}", f"bench {CHAT}"]),
        ("", BASE, [f"run {BASE}", f"bench {BASE}"]),
        ("", "", ["check", "bench --ops"]),
    ],
)
def test_it_runs_the_best_that_it_can_get(tmp_path, cached, on_the_hub, wanted):
    command = tmp_path / "headrace"
    command.write_text(STAND_IN % (cached, on_the_hub))
    command.chmod(0o755)
    shown = subprocess.check_output([ROOT / "scripts/demo.sh", command], text=True)
    assert [line[4:].strip() for line in shown.splitlines() if line.startswith("ran ")] == wanted
    assert ("there is no network" in shown) == ("check" in wanted)
    assert (f"chat {CHAT}" in shown, f"chat {BASE}" in shown) == (f"run {CHAT}" in wanted, False)
