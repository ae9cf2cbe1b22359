#!/usr/bin/env bash
# What `make run` shows: a small real model's text and speed or, with no network, the operators.
set -euo pipefail
headrace=$1

show() {
    printf '\n$ %s' "$headrace"
    for word in "$@"; do
        if [[ $word == *' '* ]]; then printf ' "%s"' "$word"; else printf ' %s' "$word"; fi
    done
    printf '\n'
    "$headrace" "$@"
}

# A model that is cached needs no network, so the hub is asked only for one that is not.
fetch() {
    [[ $("$headrace" list --json) == *"\"$1\""* ]] || show pull "$1"
}

if model=HuggingFaceTB/SmolLM2-135M-Instruct && fetch $model; then
    show run $model -p "Explain in one paragraph what a river is." -n 160
    next="chat $model"
elif model=openai-community/gpt2 && fetch $model; then
    show run $model --raw -p "A water mill works by" -n 96
    next="run $model -p 'Once upon a time' -n 100" # it has no chat template
else
    echo
    echo "No model could be downloaded: there is no network, or it does not reach the hub."
    echo "Checking and timing the operators, which need no model."
    show check
    show bench --ops
    exit
fi
show bench $model
printf '\nNext, try: %s %s\n' "$headrace" "$next"
