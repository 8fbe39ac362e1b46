#!/usr/bin/env bash
# The time to each planted test's first failure, under hunt and in a native loop. The argument is
# the most seconds for each loop.
set -euo pipefail
source "$(dirname "$0")/../trials/hunt/common.sh"
# The command's tests expect no ordinary build in the shared folder.
export CARGO_TARGET_DIR=$target/tmp/hunt-heavy
cp -rp sim/cli/tests/project/flakes "$work"
python3 .ci/trials/hunt/first_failure.py "$lastorders" "$work/flakes" "${1:-20}"
