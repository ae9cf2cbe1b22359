#!/usr/bin/env bash
# Runs pytest against a build with ASan and UBSan.
#
#     with_sanitizers.sh BUILD_FOLDER PYTEST_COMMAND...
set -euo pipefail

export HEADRACE_BUILD=$1
# Python can load a sanitised library only if ASan's runtime came first, and C++ modules need theirs beside it.
# It frees little at exit, so it is not checked for leaks. tests/conftest.py undoes both for what the tests start.
preload="$("${CC:-cc}" -print-file-name=libasan.so) libstdc++.so.6"
# The default status, 1, would pass for the failure that many tests expect of the command.
export ASAN_OPTIONS=exitcode=99:allocator_may_return_null=1:detect_leaks=0
export UBSAN_OPTIONS=exitcode=99:print_stacktrace=1
# A report ends the process, so it must not go into a capture file that nobody would then print.
LD_PRELOAD=$preload exec "${@:2}" --capture=sys
