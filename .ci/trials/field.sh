#!/usr/bin/env bash
# The lab on published crates and planted races. Arguments go to each `cargo test`, as in
# `field.sh downgrade -- --nocapture`.
set -euo pipefail
cd "$(dirname "$0")/../../sim/field"

# clippy lints the trials as it compiles them. `cargo clippy` would go through every dependency again.
RUSTC_WORKSPACE_WRAPPER=$(rustup which clippy-driver 2>/dev/null || command -v clippy-driver)
export RUSTC_WORKSPACE_WRAPPER

status=0
# .ci/heavy/field.sh adds the others, each of which builds the lab again.
for workspace in ${FIELD_WORKSPACES:-.}; do
    # No --locked: the locks also list the lab's own dependencies, and cargo adds to them without moving a release.
    (cd $workspace && cargo fmt --check && cargo test --no-fail-fast "$@") || status=1
done
rustfmt --edition 2024 --check kit/src/lib.rs || status=1
exit $status
