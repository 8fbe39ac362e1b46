#!/usr/bin/env bash
# The example server, with default limits and 1 GB of address space, against peers that make it hold all they can.
set -euo pipefail
cd "$(dirname "$0")/../.."

.ci/build
timeout 600 python3 .ci/trials/mcp/memory.py "${CARGO_TARGET_DIR:-target}/debug/examples/server"
