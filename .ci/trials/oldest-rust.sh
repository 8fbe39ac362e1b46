#!/usr/bin/env bash
# The published crates compile with the oldest Rust that their manifests promise.
set -euo pipefail
version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
toolchain=$PWD/target/rust-$version

if [ ! -x "$toolchain/bin/cargo" ] && command -v micromamba >/dev/null; then
    # Only these two: their usual dependencies are a whole C toolchain, and the system has one.
    micromamba create --quiet --yes --prefix "$toolchain" --override-channels --channel conda-forge --no-deps \
        "rust=$version" "rust-std-$(rustc --print host-tuple)=$version"
fi
if [ -x "$toolchain/bin/cargo" ]; then
    export PATH=$toolchain/bin:$PATH
else
    rustup toolchain install --profile minimal "$version"
    export RUSTUP_TOOLCHAIN=$version
fi

rustc --version | grep -F "rustc $version"
cargo check --quiet --locked --target-dir target/oldest-rust --features lastorders-mcp/http \
    --package lastorders --package lastorders-cli --package lastorders-lifetime --package lastorders-mcp --package lastorders-sim-mcp
