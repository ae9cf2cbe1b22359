#!/usr/bin/env python3
"""Compare the public interface with its record, tests/interface/record.txt.

interface.py [--refresh] BUILD_FOLDER

The interface is a list of lines, each "NAME" or "NAME: FACT". A recorded line that is gone or changed is a break. A new
one is an addition, which --refresh records. Layouts are those of a 64-bit system.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from python_interface import NO_DEFAULT, python_lines

ROOT = Path(__file__).resolve().parents[1]
RECORD = Path("tests/interface/record.txt")
HEADING = "# What programs and scripts rely on. `make interface` adds to it; no line may be changed or removed.\n"
# Callers only ever hold a pointer to one of these, so they may gain fields without a `size`.
LIBRARYS_OWN = {"hr_piece", "hr_part"}

Facts = dict[str, str]


def statements(text: str) -> Iterator[str]:
    """Cuts C at each semicolon that is outside braces."""
    for found in re.finditer(r"(?:[^;{]|\{[^}]*\})+", text):
        if statement := " ".join(found[0].split()):
            yield statement


def unnamed(declaration: str) -> tuple[str, str]:
    """The name and the type of "const char *text", "char message[8]" or "bool (*done)(void *user)"."""
    if found := re.fullmatch(r"([^(]*?)\(\*(\w+)\)\((.*)\)", declaration):
        return found[2], f"{found[1]}(*)({parameter_types(found[3])})"
    if found := re.fullmatch(r"([^(]*?)(\w+)\((.*)\)", declaration):
        return found[2], f"{found[1]}({parameter_types(found[3])})"
    if found := re.fullmatch(r"([\w *]*[ *])(\w+)((?:\[\w+\])*)", declaration):
        return found[2], found[1].strip() + found[3]
    sys.exit(f"{Path(__file__).name} cannot read the declaration '{declaration}'")


def parameter_types(parameters: str) -> str:
    each = re.findall(r"(?:[^,(]|\([^)]*\))+", parameters)
    return parameters if parameters == "void" else ", ".join(unnamed(one.strip())[1] for one in each)


def fields(body: str) -> Iterator[tuple[str, str]]:
    for statement in statements(body):
        first, *others = [statement] if "(" in statement else statement.split(", ")
        yield unnamed(first)
        for other in others:
            yield unnamed(re.sub(r"\**\w+(\[\w+\])*$", other, first))


def probes(statement: str) -> Iterator[str]:
    """C that prints the lines of one declaration. The compiler confirms each type that was read from the text."""
    if found := re.fullmatch(r"typedef struct (\w+) \{(.*)\} \1", statement):
        struct = found[1]
        yield f'printf("struct {struct}: %zu bytes\\n", sizeof({struct}));'
        for name, kind in fields(found[2]):
            yield f"SAME((({struct} *)0)->{name}, {kind});"
            yield (
                f'printf("field {struct}.{name}: {kind}, %zu bytes at %zu\\n", '
                f"sizeof((({struct} *)0)->{name}), offsetof({struct}, {name}));"
            )
    elif found := re.fullmatch(r"typedef struct (\w+) \1", statement):
        yield f'puts("handle {found[1]}");'
    elif found := re.fullmatch(r"(?:typedef )?enum (\w*) ?\{(.*)\} ?\1", statement):
        for name in re.findall(r"(?:^|,) *(\w+)", found[2]):
            yield f'printf("value {name}: %lld{found[1] and " of " + found[1]}\\n", (long long){name});'
    elif found := re.fullmatch(r"(HR_API|typedef) (.*)", statement):
        name, kind = unnamed(found[2])
        yield f"SAME({name}, {kind});"
        yield f'puts("{"function" if found[1] == "HR_API" else "type"} {name}: {kind}");'
    else:
        sys.exit(f"{Path(__file__).name} cannot read the declaration '{statement}'")


def header_lines(folder: Path) -> list[str]:
    headers = sorted(folder.glob("*.h"))
    text = re.sub(r"/\*.*?\*/|#ifdef __cplusplus.*?#endif", "", "".join(map(Path.read_text, headers)), flags=re.S)
    lines = [f"header {header.name}" for header in headers]
    for name, body in re.findall(r"^#define (HR_\w+) ?(.*)", text, re.M):
        lines.append(f"macro {name}" if name in ("HR_API", "HR_VERSION") else f"macro {name}: {body.strip()}")
    program = [
        "#include <stdio.h>",
        *(f'#include "{header}"' for header in headers),
        '#define SAME(thing, ...) _Static_assert(__builtin_types_compatible_p(__typeof__(thing), __VA_ARGS__), "")',
        "int main(void) {",
        *(probe for statement in statements(re.sub(r"^#.*", "", text, flags=re.M)) for probe in probes(statement)),
        "}",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        compiler = [*shlex.split(os.environ.get("CC", "cc")), "-x", "c", "-", "-o", f"{scratch}/probe"]
        subprocess.run(compiler, input="\n".join(program), text=True, check=True)
        return lines + subprocess.check_output(f"{scratch}/probe", text=True).splitlines()


def as_facts(lines: list[str]) -> Facts:
    return {name: fact for name, _, fact in (line.partition(": ") for line in lines if line and line[0] != "#")}


def line_of(facts: Facts, name: str) -> str:
    return f"{name}: {facts[name]}" if facts[name] else name


def growth_faults(struct: str, recorded: Facts, present: Facts) -> Iterator[str]:
    """src/base/sized.h says why a struct may only gain fields past its old end, with no padding between."""
    old_size, size = (int(facts[f"struct {struct}"].split()[0]) for facts in (recorded, present))
    added = {name: fact for name, fact in present.items() if name.startswith(f"field {struct}.")}
    added = {name: fact for name, fact in added.items() if name not in recorded}
    if struct in LIBRARYS_OWN or (size == old_size and not added):
        return
    if present.get(f"field {struct}.size") != "size_t, 8 bytes at 0":
        yield f"struct {struct} cannot change, since it does not start with its size"
        return
    filled = 0
    for name, fact in added.items():
        width, _, _, offset = fact.split()[-4:]
        if int(offset) < old_size:
            yield f"{name} is at byte {offset}, which an older caller does not clear; add fields from byte {old_size}"
        else:
            filled += int(width)
    if size != old_size + filled:
        yield f"struct {struct} has {size} bytes, not {old_size} and {filled} of new fields; fill padding with a field"


def breaks(recorded: Facts, present: Facts) -> Iterator[str]:
    for name in recorded:
        if name not in present:
            yield f"{name} is gone"
        elif name.startswith("struct "):
            yield from growth_faults(name.split()[1], recorded, present)
        elif present[name] != recorded[name]:
            yield f"{name} was '{recorded[name]}', and is '{present[name]}'"
    for name, fact in present.items():
        if name not in recorded and fact.endswith(NO_DEFAULT) and name.partition("(")[0] in recorded:
            yield f"{name} is new, so it needs a default"


def main() -> str | int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--refresh", action="store_true", help="record the additions, unless there is a break")
    arguments = parser.parse_args()
    tables = subprocess.check_output([arguments.build / "app/write_manual", "interface"], text=True)
    present = as_facts([*header_lines(ROOT / "include"), *tables.splitlines(), *python_lines(ROOT / "python/headrace")])
    recorded = as_facts((ROOT / RECORD).read_text().splitlines())

    if found := list(breaks(recorded, present)):
        return "\n  ".join(["This breaks programs or scripts that work with the last release:", *found])
    added = [line_of(present, name) for name in present if recorded.get(name) != present[name]]
    if added and not arguments.refresh:
        advice = f"Nothing is broken, but these are not yet recorded. Run `make interface`, and commit {RECORD}:"
        return "\n  ".join([advice, *added])
    if added:
        (ROOT / RECORD).write_text(HEADING + "".join(f"{line_of(present, name)}\n" for name in sorted(present)))
        print("\n  ".join([f"Added to {RECORD}:", *added]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
