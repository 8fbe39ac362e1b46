#!/usr/bin/env bash
# The tests that need every atomic operation instrumented, in a build of their own.
set -euo pipefail
cd "$(dirname "$0")/../.."

host=$(rustc --print host-tuple)
if [[ $host != x86_64-* ]]; then
  echo "skipped: the atomic hooks exist only on x86-64"
  exit 0
fi
flags=(--cfg tokio_unstable "-Cpasses=atomic-expand tsan" -Cforce-frame-pointers=yes
  -Cllvm-args=-tsan-instrument-func-entry-exit=0 -Cllvm-args=-tsan-instrument-memintrinsics=0)
# One of them has a space in it, which RUSTFLAGS cannot hold.
CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}")
export CARGO_ENCODED_RUSTFLAGS
cargo test --locked --target "$host" --target-dir target/parallel --package lastorders --test parallel -- --include-ignored "$@"
