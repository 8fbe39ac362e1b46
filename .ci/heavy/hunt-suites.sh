#!/usr/bin/env bash
# `lastorders hunt` on every published suite of docs/hunt.md. The argument is the time to search for.
set -euo pipefail
source "$(dirname "$0")/../trials/hunt/common.sh"
python3 .ci/trials/hunt/suites.py "$lastorders" "$work/suites" "--time=${1:-4m}"
