#!/usr/bin/env bash
# `lastorders test` and `lastorders replay` on a scratch project, and then its pages in Chromium.
set -euo pipefail
cd "$(dirname "$0")/../.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")

cargo test --locked --quiet --package lastorders-cli --test project -- --ignored

if ! command -v chromium >/dev/null; then
    as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --yes --no-install-recommends chromium fonts-dejavu-core >/dev/null
fi
browser=$target/browser
if [ ! -d "$browser/node_modules/playwright-core" ]; then
    npm install --prefix "$browser" --no-audit --no-fund --ignore-scripts --loglevel error playwright-core@1.64.1
fi

# ES modules find their imports only beside node_modules.
cp .ci/trials/cli/pages.mjs "$browser"
node "$browser/pages.mjs" "$(command -v chromium)" "$target/tmp/scratch/pages"
