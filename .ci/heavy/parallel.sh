#!/usr/bin/env bash
# The tests that need every atomic operation instrumented, in a build of their own.
set -euo pipefail
cd "$(dirname "$0")/../.."

host=$(rustc --print host-tuple)
if [[ $host != x86_64-* ]]; then
  echo "skipped: the atomic hooks exist only on x86-64"
  exit 0
fi
source .ci/instrumented.sh
cargo test --locked --target "$host" --target-dir target/parallel --package lastorders --test parallel -- --include-ignored "$@"
