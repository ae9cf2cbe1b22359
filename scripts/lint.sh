#!/usr/bin/env bash
# Runs every linter, the quick ones first, and fails if any did.
#
#     lint.sh BUILD_FOLDER VENV
set -uo pipefail
build=$1
python=$2/bin

c_files() {
    find app examples include src tests -name "$1" -print0
}

# LLVM's format and checks change between releases, so one release is named.
format() {
    c_files '*.[ch]' | xargs -0 "${CLANG_FORMAT:-clang-format-14}" --dry-run --Werror
}

tidy() {
    c_files '*.c' | xargs -0 -n 1 -P "${JOBS:-$(nproc)}" "${CLANG_TIDY:-clang-tidy-14}" -p "$build" --quiet \
        --extra-arg=-fno-caret-diagnostics # which also drops the count of warnings in system headers
}

failed=()
check() {
    echo "lint: $1"
    "${@:2}" || failed+=("$1")
}

check layers "$python/python" scripts/check_layers.py
check clang-format format
check "ruff format" "$python/ruff" format --check --quiet
check "ruff check" "$python/ruff" check --quiet
check shellcheck shellcheck .ci/run scripts/*.sh
check mypy "$python/mypy"
check clang-tidy tidy

if ((${#failed[@]})); then
    echo "lint: failed: ${failed[*]}" >&2
    exit 1
fi
