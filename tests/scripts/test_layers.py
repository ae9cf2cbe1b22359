"""The layering check passes what the design allows, and names what it does not."""

import subprocess
import sys

import pytest
from support import ROOT

HEADERS = ["include/headrace.h", "app/hub/hub.h"] + [
    f"src/{folder}/own.h" for folder in ("base", "formats", "text", "plan", "backends/cpu", "models", "engine")
]


def check(root, source, included):
    for name, text in [*((header, "") for header in HEADERS), (source, f"#include <stdio.h>\n#  include {included}\n")]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    done = subprocess.run([sys.executable, ROOT / "scripts/check_layers.py", root], capture_output=True, text=True)
    return done.returncode, done.stderr.strip()


@pytest.mark.parametrize(
    "source, included",
    [
        ("src/engine/a.c", '"backends/cpu/own.h"'),
        ("src/base/a.c", '"headrace.h"'),
        ("src/text/a.c", '"own.h"'),
        ("app/cli/a.c", '"base/own.h"'),
        ("app/cli/a.c", '"hub/hub.h"'),
    ],
)
def test_a_layer_uses_itself_and_those_below(tmp_path, source, included):
    assert check(tmp_path, source, included) == (0, "")


@pytest.mark.parametrize(
    "source, included, fault",
    [
        ("src/base/a.c", '"formats/own.h"', "src/base may not use src/formats"),
        ("src/text/a.h", '"../engine/own.h"', "src/text may not use src/engine"),
        ("src/plan/a.c", "<models/own.h>", "src/plan may not use src/models"),
        ("src/models/a.c", '"backends/cpu/own.h"', "src/models may not use src/backends"),
        ("src/backends/cpu/a.c", '"models/own.h"', "src/backends may not use src/models"),
        ("src/backends/cuda/a.cu", '"engine/own.h"', "src/backends may not use src/engine"),
        ("src/backends/cuda/a.cuh", '"models/own.h"', "src/backends may not use src/models"),
        ("src/engine/a.c", '"hub/hub.h"', "src/engine may not use app"),
        ("app/cli/a.c", '"engine/own.h"', "app may not use src/engine"),
        ("examples/a.c", '"base/own.h"', "examples may not use src/base"),
        ("include/a.h", '"base/own.h"', "include may not use src/base"),
    ],
)
def test_any_other_include_is_named(tmp_path, source, included, fault):
    assert check(tmp_path, source, included) == (1, f"{source}:2: {fault}")


def test_a_new_folder_needs_a_place(tmp_path):
    status, message = check(tmp_path, "src/extra/a.c", "<math.h>")
    assert status == 1 and "src/extra is not a layer" in message
