# The flags of the build that shows the lab every atomic operation. Scripts source this.
# atomic-expand turns fetch_max into a loop that tsan can hook. It also turns some decrements into
# instructions that tsan cannot, so tsan goes both before it and after.
flags=(--cfg tokio_unstable "-Cpasses=tsan atomic-expand tsan" -Cforce-frame-pointers=yes
  -Cllvm-args=-tsan-instrument-func-entry-exit=0 -Cllvm-args=-tsan-instrument-memintrinsics=0)
# One of them has a space in it, which RUSTFLAGS cannot hold.
CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}")
export CARGO_ENCODED_RUSTFLAGS
