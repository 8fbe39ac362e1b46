#!/usr/bin/env bash
# The steps of docs/ci.md, on published suites that have flaky tests. The arguments are the runs for
# the baseline and for the gate, and the number of seeds.
set -euo pipefail
source "$(dirname "$0")/../trials/hunt/common.sh"
if ! command -v actionlint >/dev/null; then
    tools=$target/actionlint
    [ -x "$tools/bin/actionlint" ] ||
        micromamba create --quiet --yes --prefix "$tools" --override-channels --channel conda-forge actionlint
    PATH=$tools/bin:$PATH
fi
python3 .ci/trials/hunt/gate.py "$lastorders" "$work/gate" "${1:-2000}" "${2:-200}" "${3:-20}"
