#!/usr/bin/env bash
# Rewinding workers with other allocators, C libraries, large runs and a preloaded library.
# It takes a C compiler, make, OpenSSL's headers and 3 GB of memory, and prints a run's CPU time.
set -euo pipefail
cd "$(dirname "$0")/../../sim/os/trials"
built=${CARGO_TARGET_DIR:-target}/debug

cargo fmt --check -p lastorders-os-trials -p lastorders-os-preload-trial
cargo build --locked
for trial in scale own_allocator mimalloc jemalloc libraries; do
    "$built/$trial"
done

# Built apart, so that its feature does not reach the programs.
cargo build --locked -p lastorders-os-preload-trial
LD_PRELOAD=$(realpath "$built/liblastorders_os_preload_trial.so") "$built/plain_program"

cargo run --locked --features jemalloc-as-malloc --bin jemalloc
