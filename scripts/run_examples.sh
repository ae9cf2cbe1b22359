#!/usr/bin/env bash
# Runs the examples that `make` built, the one that writes text on a real model.
set -euo pipefail

build/example_operators
model=$(build/headrace pull HuggingFaceTB/SmolLM2-135M-Instruct)
build/example_generate "$model"
