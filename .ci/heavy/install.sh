#!/usr/bin/env bash
# A stranger's first hour: the README's test in a crate outside the checkout, built from the
# packages and from a git URL, with the command installed both ways.
set -euo pipefail
root=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset CI RUSTFLAGS CARGO_ENCODED_RUSTFLAGS
export CARGO_PROFILE_DEV_DEBUG=line-tables-only
published=(lastorders lastorders-engine lastorders-os lastorders-format lastorders-macros lastorders-lifetime lastorders-mcp lastorders-sim-mcp lastorders-check lastorders-cli)

fail() {
    echo "install trial: $*" >&2
    exit 1
}

# `fails_saying TEXT COMMAND...` leaves the command's output in $log.
log=$scratch/log
fails_saying() {
    if "${@:2}" >"$log" 2>&1; then
        cat "$log"
        fail "this should have failed: ${*:2}"
    fi
    grep -qF -- "$1" "$log" || { cat "$log"; fail "expected \"$1\" from: ${*:2}"; }
    echo "ok ($SECONDS s): $1"
}

# The README's first code block in a language.
readme_block() {
    awk -v fence="\`\`\`$1" '$0 == fence && !seen++ { on = 1; next } /^```/ { on = 0 } on' "$root/README.md"
}

pulls_none_of() {
    local tree
    tree=$(cargo tree --locked --package "$1" --edges normal --prefix none)
    if grep -E "^($2) " <<<"$tree"; then fail "$1 must not depend on these"; fi
}
pulls_none_of lastorders 'lastorders-(mcp|sim-mcp|lifetime)|rmcp|hyper|hyper-util|tokio-util'
pulls_none_of lastorders-cli 'lastorders|lastorders-os'
pulls_none_of lastorders-lifetime 'lastorders|turmoil.*|proptest|loom'
pulls_none_of lastorders-mcp 'lastorders|turmoil.*|proptest|loom'

# Cargo's own check of each package is skipped, since what follows builds every one of them.
cargo package --quiet --locked --allow-dirty --no-verify "${published[@]/#/--package=}"
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
packages=$scratch/from-packages
mkdir -p "$packages/.cargo"
echo '[patch.crates-io]' >"$packages/.cargo/config.toml"
for name in "${published[@]}"; do
    tar -xzf "target/package/$name-$version.crate" -C "$packages"
    echo "$name = { path = \"$packages/$name-$version\" }" >>"$packages/.cargo/config.toml"
done
git clone --quiet "$root" "$scratch/repository"

# One build folder for all, so that each dependency is compiled as seldom as can be.
export CARGO_TARGET_DIR=$root/target/stranger

# `new_crate FOLDER DEPENDENCY` makes the README's crate, and enters it.
new_crate() {
    cargo new --quiet --lib --vcs none "$1/stranger"
    cd "$1/stranger"
    readme_block toml | sed "s|^lastorders = .*|lastorders = $2|" >>Cargo.toml
    mkdir tests
    readme_block rust >tests/shutdown.rs
}

add_the_flag() {
    mkdir .cargo
    grep -A1 '^ *\[build\]' "$log" >.cargo/config.toml
}

leak='leak: a task outlives "server"'
test=(cargo test --quiet --test shutdown)

echo "From the packages"
new_crate "$packages" "\"$version\""
cargo install --quiet --debug --root "$packages/tools" --path "$packages/lastorders-cli-$version" \
    --config "$packages/.cargo/config.toml"
fails_saying 'rustflags = ["--cfg", "tokio_unstable"]' "${test[@]}"
add_the_flag
fails_saying 'RUSTFLAGS is set now' env RUSTFLAGS= "${test[@]}"
fails_saying "$leak" "$packages/tools/bin/lastorders" test --test shutdown
printf '%s = "%s"\n' lastorders-sim-mcp "$version" lastorders-lifetime "$version" >>Cargo.toml
cargo check --quiet --tests

echo "From a git URL"
mkdir "$scratch/from-git"
new_crate "$scratch/from-git" "{ git = \"file://$scratch/repository\" }"
cp -r "$packages/stranger/.cargo" .
(cd .. && cargo install --quiet --debug --locked --root tools --git "file://$scratch/repository" lastorders-cli)
fails_saying "$leak" env PATH="$scratch/from-git/tools/bin:$PATH" cargo lastorders test --test shutdown

echo "The README's report is the real one"
rm -r proptest-regressions
fails_saying "$leak" env LASTORDERS_SEED=1 "${test[@]}"
# The counts on the first line, which the token has too, move whenever the search is tuned.
diff <(readme_block text | sed '1d;$d') <(sed -n '/^leak:/,/replay:/p' "$log" | sed '1d;$d')
token=$(grep -om1 'LASTORDERS_REPLAY=[^ ]*' "$log")

echo "A debug build's token replays in a release build"
fails_saying "$leak" env "$token" "${test[@]}" --release
if grep 'no longer fits' "$log"; then fail "the release build took another course"; fi

echo "A tracing filter is noticed"
cargo add --quiet --dev tracing --no-default-features --features max_level_info
fails_saying 'the self-test failed' "${test[@]}"
