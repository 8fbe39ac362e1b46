#!/usr/bin/env bash
# `lastorders check` on servers built with the official SDKs.
# Arguments choose other parts: speed, or example, which is the example server with every core busy.
set -euo pipefail
cd "$(dirname "$0")/../.."
. .ci/sdks.sh

.ci/build
built=$(realpath "${CARGO_TARGET_DIR:-target}/debug")

# ES modules find their imports only beside node_modules.
scripts=$SDK_NPM/check
mkdir -p "$scripts"
cp .ci/trials/check/server.{mjs,py} "$scripts"

"$SDK_PYTHON" .ci/trials/check/table.py "$built/lastorders" "$built/examples/server" "$scripts" "${@:-sdks}"
