#!/usr/bin/env bash
# Runs the tests marked `gpu`, and fails if no card works. It installs nothing.
#
#     test_gpu.sh PYTHON [PYTEST_ARGUMENT...]
set -uo pipefail
cd "$(dirname "$0")/.." || exit

jobs=${JOBS:-$(nproc)} # nproc obeys OMP_NUM_THREADS
export HEADRACE_REQUIRE_GPU=1 OMP_NUM_THREADS=1
# Other files are not even collected, so the packages that only they import need not be there.
mapfile -t files < <(grep -rlE 'ON_GPU|mark\.gpu' tests --include='test_*.py' | sort)
pytest=("$1" -m pytest "${files[@]}" "${@:2}")

status=0
# Each process takes its turn on the card, so more than a few gain nothing.
"${pytest[@]}" -m "gpu and not alone" --numprocesses "$jobs" --maxprocesses 8 --dist worksteal || status=1
# pytest gives 5 when the caller's arguments leave no test.
"${pytest[@]}" -m "gpu and alone" || (($? == 5)) || status=1
exit $status
