#!/usr/bin/env bash
# Runs a command with HEADRACE_LLAMA_CPP set, if micromamba can install conda-forge's llama.cpp.
# That build is a sound oracle, but too slow to be a baseline for speed.
set -euo pipefail

folder=$PWD/.venv-llama-cpp
if [[ -z ${HEADRACE_LLAMA_CPP:-} ]]; then
    if [[ ! -x $folder/bin/llama-quantize ]] && command -v micromamba >/dev/null; then
        echo "Installing conda-forge's llama.cpp into $folder" >&2
        micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge 'llama.cpp=9222=cpu*'
    fi
    if [[ -x $folder/bin/llama-quantize ]]; then
        export HEADRACE_LLAMA_CPP=$folder/bin
    else
        echo "Tests that need llama.cpp are skipped unless it is on the PATH: set HEADRACE_LLAMA_CPP, or install micromamba." >&2
    fi
fi
exec "$@"
