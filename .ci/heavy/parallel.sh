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
# The two that are skipped run under `cargo test`, and brute force would take far longer here.
cargo test --locked --target "$host" --target-dir target/parallel --package lastorders --test parallel -- \
  --include-ignored --skip with_atomics_hooked_by_hand --skip reduction::at_awaits "$@"
