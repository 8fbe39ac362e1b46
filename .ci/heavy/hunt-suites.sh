#!/usr/bin/env bash
# `lastorders hunt` on every published suite of docs/hunt.md. The first argument is the budget, such as
# --time=1h, and any others choose suites.
set -euo pipefail
# The engine as `cargo install` builds it.
export CARGO_PROFILE_PRELOAD_OPT_LEVEL=3
source "$(dirname "$0")/../trials/hunt/common.sh"
python3 .ci/trials/hunt/suites.py "$lastorders" "$work/suites" "${1:---runs=20 --time=18m}" "${@:2}"
