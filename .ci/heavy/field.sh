#!/usr/bin/env bash
# The field trials that are slow to build: pairs of releases, whole programs, widely used crates, and races with no await in them.
# Arguments go to each `cargo test`, and LASTORDERS_RUNS shortens the searches.
set -euo pipefail
cd "$(dirname "$0")/../../sim/field/heavy"

RUSTC_WORKSPACE_WRAPPER=$(rustup which clippy-driver 2>/dev/null || command -v clippy-driver)
export RUSTC_WORKSPACE_WRAPPER

status=0
FIELD_WORKSPACES="before after" ../../../.ci/trials/field.sh "$@" || status=1
try() {
    (cd "$1" && cargo fmt --check && cargo test --no-fail-fast "${@:2}") || status=1
}
try programs "$@"
try ecosystem "$@"
try tonic-before "$@"

# Naming the target keeps the pass off build scripts and macros, which have no hooks to call.
export CARGO_BUILD_TARGET=x86_64-unknown-linux-gnu
source ../../../.ci/instrumented.sh
try no-await-before "$@"
try no-await-after "$@"
exit $status
