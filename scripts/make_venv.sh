#!/usr/bin/env bash
# Makes a Python environment, if there is none, and installs what it lacks. With nothing lacking it needs no network.
#
#     make_venv.sh FOLDER REQUIREMENTS [REQUIREMENTS_TO_INSTALL_WITHOUT_THEIR_DEPENDENCIES]
#
# If the variable UV names that program, it installs in place of pip, which takes several times as long.
set -euo pipefail

[[ -x $1/bin/pip ]] || python3 -m venv "$1"

# Triton is a sixth of what PyTorch brings, and tests/conftest.py forbids its import.
with_uv() {
    local uv=("$UV" pip install --quiet --no-cache --python "$1/bin/python")
    "${uv[@]}" --excludes <(echo triton) --requirement "$2" || return
    [[ -z ${3:-} ]] || "${uv[@]}" --no-deps --requirement "$3"
}
if [[ -n ${UV:-} ]]; then
    with_uv "$@" && exit
    echo "uv reads none of pip's settings, so pip will try too" >&2
fi

pip=("$1/bin/python" -m pip install --disable-pip-version-check --quiet --no-compile)
if ! "${pip[@]}" --no-index --requirement "$2" 2>/dev/null; then
    echo "Installing $2 into $1" >&2
    "${pip[@]}" --requirement "$2"
fi
[[ -z ${3:-} ]] || "${pip[@]}" --no-deps --requirement "$3"
