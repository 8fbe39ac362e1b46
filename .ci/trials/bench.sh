#!/usr/bin/env bash
# Checks only that the benchmarks still compile. Timings on a shared runner would mean nothing.
set -euo pipefail
cd "$(dirname "$0")/../../sim/bench"

cargo fmt --check
# One pass covers all four programs: only madsim and its tokio read its flag.
RUSTFLAGS="--cfg tokio_unstable --cfg madsim" cargo clippy --all-features -- -D warnings
