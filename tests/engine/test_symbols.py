"""What the shared library offers, and what it takes from the C library."""

import re
import subprocess

from support import BUILD, ROOT


def symbols(which):
    listing = subprocess.check_output(["nm", "--dynamic", which, BUILD / "libheadrace.so"], text=True)
    return {line.split()[-1].partition("@")[0] for line in listing.splitlines()}


def test_it_exports_what_the_headers_declare_and_no_more():
    headers = "".join(path.read_text() for path in (ROOT / "include").glob("*.h"))
    assert symbols("--defined-only") == set(re.findall(r"^HR_API [^(]*?(\w+)\(", headers, re.M))


def test_it_cannot_abort_exit_or_print():
    taken = symbols("--undefined-only")
    assert "malloc" in taken
    forbidden = r"abort|_?exit|__assert_fail|std(out|err)|(__)?v?printf(_chk)?|puts|putchar|perror"
    assert [name for name in taken if re.fullmatch(forbidden, name)] == []
