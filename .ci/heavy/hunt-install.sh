#!/usr/bin/env bash
# `lastorders hunt` works when installed from the packages or from a git URL, with its sources gone,
# on a project that has no dependency.
set -euo pipefail
source "$(dirname "$0")/../trials/hunt/common.sh"
# The command's tests expect no ordinary build in the shared folder.
export CARGO_TARGET_DIR=$target/tmp/hunt-heavy
root=$PWD
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
needed=(lastorders lastorders-engine lastorders-os lastorders-macros lastorders-format lastorders-lifetime lastorders-mcp lastorders-sim-mcp lastorders-check lastorders-cli)

cargo package --quiet --locked --allow-dirty --no-verify "${needed[@]/#/--package=}"
mkdir "$work/packages"
for name in "${needed[@]}"; do
    tar -xzf "$CARGO_TARGET_DIR/package/$name-$version.crate" -C "$work/packages"
    echo "patch.crates-io.$name.path = '$work/packages/$name-$version'" >>"$work/packages/patch.toml"
done
git clone --quiet "$root" "$work/repository"
cargo new --quiet --lib --vcs none --edition 2024 "$work/installed"
cp sim/cli/tests/project/plain/kinds.rs "$work/installed/src/lib.rs"

cd "$work"
cargo install --quiet --debug --root from-packages --path "packages/lastorders-cli-$version" --config packages/patch.toml
cargo install --quiet --debug --locked --root from-git --git "file://$work/repository" lastorders-cli
rm -rf packages repository "$CARGO_TARGET_DIR/debug/preload"

cd installed
for tools in from-packages from-git; do
    status=0
    "../$tools/bin/lastorders" hunt --offline _update --runs 300 --seed 1 >../log || status=$?
    grep -F '1 flaky, 1 steady' ../log && [ $status = 1 ] || { cat ../log; exit 1; }
done
