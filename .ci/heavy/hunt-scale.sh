#!/usr/bin/env bash
# What a hunt costs: its cold build beside cargo's own, and its first pass over many quick tests.
set -euo pipefail
source "$(dirname "$0")/../trials/hunt/common.sh"
cp -rp sim/cli/tests/project/flakes "$work"
python3 .ci/trials/hunt/scale.py "$lastorders" "$work"
