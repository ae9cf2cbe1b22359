#!/usr/bin/env python3
"""Check that each C or CUDA file includes only what its layer may use.

check_layers.py [ROOT]
"""

import os
import re
import sys
from pathlib import Path

# From the bottom up. Each may use those before it, and the public headers for their types.
LIBRARY = ["src/base", "src/formats", "src/text", "src/plan", "src/backends", "src/models", "src/engine"]
MAY_USE = {layer: {"include", *LIBRARY[:index]} for index, layer in enumerate(LIBRARY)} | {
    "include": set(),
    "app": {"include", "src/base"},
    "examples": {"include"},
}
MAY_USE["src/models"].remove("src/backends")  # the plan is their one seam

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(root: Path, path: Path) -> str:
    parts = Path(os.path.relpath(path, root)).parts
    return "/".join(parts[:2]) if parts[0] == "src" else parts[0]


def find_header(root: Path, source: Path, name: str) -> Path | None:
    """The project's file that `source` includes as `name`, or None for a system header."""
    folders = [source.parent, root / "include", root / "src", root / "app", root]
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def find_faults(root: Path) -> list[str]:
    faults = []
    files = (path for top in ("app", "examples", "include", "src") for path in (root / top).rglob("*"))
    for source in sorted(path for path in files if path.suffix in {".c", ".h", ".cu", ".cuh"}):
        name, layer = source.relative_to(root), layer_of(root, source)
        if layer not in MAY_USE:
            faults.append(f"{name}: {layer} is not a layer; give it a place in {Path(__file__).name}")
            continue
        for number, line in enumerate(source.read_text(encoding="utf-8").splitlines(), 1):
            found = INCLUDE.match(line)
            header = find_header(root, source, found[1]) if found else None
            if header and (used := layer_of(root, header)) not in {layer, *MAY_USE[layer]}:
                faults.append(f"{name}:{number}: {layer} may not use {used}")
    return faults


if __name__ == "__main__":
    sys.exit("\n".join(find_faults(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parents[1])) or 0)
