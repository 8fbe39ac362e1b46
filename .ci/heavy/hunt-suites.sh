#!/usr/bin/env bash
# `lastorders hunt` on every published suite of docs/hunt.md. An argument such as --time=10m searches deeper.
set -euo pipefail
source "$(dirname "$0")/../trials/hunt/common.sh"
python3 .ci/trials/hunt/suites.py "$lastorders" "$work/suites" "${1:---runs=20}"
