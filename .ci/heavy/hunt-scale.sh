#!/usr/bin/env bash
# What a hunt costs: one run, its first pass over many quick tests, and its cold build beside cargo's own.
set -euo pipefail
# The engine as `cargo install` builds it.
export CARGO_PROFILE_PRELOAD_OPT_LEVEL=3
source "$(dirname "$0")/../trials/hunt/common.sh"
cp -rp sim/cli/tests/project/flakes "$work"
python3 .ci/trials/hunt/scale.py "$lastorders" "$work"
