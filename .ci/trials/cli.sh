#!/usr/bin/env bash
# `lastorders test` and `lastorders replay` on a scratch project, and then its pages in Chromium.
set -euo pipefail
cd "$(dirname "$0")/../.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")

install() {
  local as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends "$@" >/dev/null
}
command -v gdb >/dev/null || install gdb
command -v chromium >/dev/null || install chromium fonts-dejavu-core

cargo test --locked --quiet --test project -- --ignored

browser=$target/browser
if [ ! -d "$browser/node_modules/playwright-core" ]; then
    npm install --prefix "$browser" --no-audit --no-fund --ignore-scripts --loglevel error playwright-core@1.64.1
fi

# ES modules find their imports only beside node_modules.
cp .ci/trials/cli/pages.mjs "$browser"
node "$browser/pages.mjs" "$(command -v chromium)" "$target/tmp/scratch/pages"
