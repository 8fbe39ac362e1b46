#!/usr/bin/env bash
# The self-test and the planted races, against the newest tokio that the registry has.
set -euo pipefail
cd "$(dirname "$0")/../.."

# A package of its own has no lockfile, so everything in it is resolved afresh.
package=target/newest-tokio
mkdir -p "$package"
rm -f "$package/Cargo.lock"
cat > "$package/Cargo.toml" <<TOML
[package]
name = "newest-tokio"
edition = "2024"

[workspace]

[dependencies]
lastorders = { path = "../../sim/lab" }
tokio = { version = "1", features = ["macros", "rt", "sync", "time"] }

[[test]]
name = "planted"
path = "../../.ci/trials/newest-tokio/planted.rs"

[profile.dev]
debug = "line-tables-only"
TOML
cd "$package"
cargo tree --depth 0 --package tokio
cargo test
