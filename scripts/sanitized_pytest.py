#!/usr/bin/env python3
"""Run pytest against a build with ASan and UBSan.

    sanitized_pytest.py BUILD_FOLDER [PYTEST_ARGUMENTS]

Python can load a sanitised library only if ASan's runtime came first, so this starts again with it preloaded.
"""

import os
import subprocess
import sys

import pytest

# The default status, 1, would pass for the failure that many tests expect of the command.
OPTIONS = "exitcode=99:allocator_may_return_null=1"


def runtime(name: str) -> str:
    return subprocess.check_output([os.environ.get("CC", "cc"), f"-print-file-name={name}"], text=True).strip()


def main() -> int:
    if "libasan" not in os.environ.get("LD_PRELOAD", ""):
        # Python frees little at exit, so it is not checked for leaks. C++ modules need their runtime beside ASan's.
        environment = {
            "LD_PRELOAD": f"{runtime('libasan.so')} libstdc++.so.6",
            "ASAN_OPTIONS": f"{OPTIONS}:detect_leaks=0",
            "UBSAN_OPTIONS": "exitcode=99:print_stacktrace=1",
            "HEADRACE_BUILD": sys.argv[1],
        }
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | environment)
    # The programs that the tests start bring their own runtime, and are checked for leaks.
    del os.environ["LD_PRELOAD"]
    os.environ["ASAN_OPTIONS"] = OPTIONS
    # A report ends the process, so it must not go into a capture file that nobody would then print.
    return pytest.main(["--capture=sys", *sys.argv[2:]])


if __name__ == "__main__":
    sys.exit(main())
