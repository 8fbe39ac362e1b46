# Builds the command as $lastorders, and names a folder for outside projects as $work.
cd "$(dirname "${BASH_SOURCE[0]}")/../../.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
.ci/build
lastorders=$target/debug/lastorders
# Outside the checkout, whose config and workspace are not a stranger's.
work=${HUNT_FOLDER:-$(mktemp -d)}
[ -n "${HUNT_FOLDER:-}" ] || trap 'rm -rf "$work"' EXIT
unset RUSTFLAGS CARGO_ENCODED_RUSTFLAGS GITHUB_ACTIONS
export CARGO_TARGET_DIR=$target/tmp/scratch CARGO_INCREMENTAL=0 PYTHONDONTWRITEBYTECODE=1
