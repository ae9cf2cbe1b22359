#!/usr/bin/env bash
# Makes a Python environment, if there is none, and installs what it lacks. With nothing lacking it needs no network.
#
#     make_venv.sh FOLDER REQUIREMENTS [REQUIREMENTS_TO_INSTALL_WITHOUT_THEIR_DEPENDENCIES]
set -euo pipefail

[[ -x $1/bin/pip ]] || python3 -m venv "$1"
pip=("$1/bin/python" -m pip install --disable-pip-version-check --quiet --no-compile)
if ! "${pip[@]}" --no-index --requirement "$2" 2>/dev/null; then
    echo "Installing $2 into $1" >&2
    "${pip[@]}" --requirement "$2"
fi
[[ -z ${3:-} ]] || "${pip[@]}" --no-deps --requirement "$3"
