#!/usr/bin/env bash
# `lastorders hunt` on a few published suites. .ci/heavy/hunt-suites.sh has them all.
set -euo pipefail
source "$(dirname "$0")/hunt/common.sh"
python3 .ci/trials/hunt/suites.py "$lastorders" "$work/quick" --runs=20 mini-redis async-process
