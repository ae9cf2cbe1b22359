#!/usr/bin/env bash
# Runs the examples that `make` built, those that need a model on a real one.
set -euo pipefail

build/example_operators
model=$(build/headrace pull HuggingFaceTB/SmolLM2-135M-Instruct)
build/example_generate "$model"
embedder=$(build/headrace pull sentence-transformers/all-MiniLM-L6-v2)
build/example_embed "$embedder" 'What turns a mill?' 'The river drives the wheel.' 'Bread needs flour.'
