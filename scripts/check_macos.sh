#!/usr/bin/env bash
# Checks that the library, the command and the examples compile for macOS, with no warning. Zig's package has Clang and
# Apple's headers. No code is generated, which would take minutes.
#
#     check_macos.sh PYTHON
set -euo pipefail
zig=$("$1" -c 'import ziglang; print(ziglang.__path__[0])')

# This system's headers of the dependencies, without those of its C library.
headers=$(mktemp -d)
trap 'rm -r "$headers"' EXIT
for header in pcre2.h utf8proc.h histedit.h event2/event.h curl/curl.h; do
    path=$(cc -M -DPCRE2_CODE_UNIT_WIDTH=8 -include $header -x c /dev/null | grep -o "[^ ]*/$header" | tail -n 1)
    ln -s "${path%"$header"}${header%%/*}" "$headers"
done

sources() {
    find app examples src -name '*.c' -not -path 'src/backends/cuda/*' "$@" -print0
}

check() {
    xargs -0 -n 64 -P "${JOBS:-1}" "$zig/zig" clang "$@" -fsyntax-only -std=gnu11 -Iinclude -Isrc -Iapp -nostdinc \
        -isystem "$zig/lib/include" -isystem "$zig/lib/libc/include/any-darwin-any" -isystem "$headers" \
        -Werror -Wall -Wextra -Wshadow -Wno-missing-field-initializers
}

sources -not -name 'tier_avx*' | check -target arm64-apple-macos11 -march=armv8.6-a
# Only these can differ between the two processors.
sources -not -name tier_neon.c | xargs -0 grep -lZE '__APPLE__|__x86_64__|TIER_NAME' |
    check -target x86_64-apple-macos11 -march=icelake-server
