#!/usr/bin/env bash
# `lastorders check` on the example server with every core busy, and the time that one whole check takes.
set -euo pipefail
"$(dirname "$0")/../trials/check.sh" speed example
