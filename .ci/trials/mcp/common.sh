# Sourced by the MCP trials: installs the SDKs, builds the examples and starts HTTP servers.
# shellcheck shell=bash
. .ci/sdks.sh

.ci/build
examples=${CARGO_TARGET_DIR:-$PWD/target}/debug/examples
scratch=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill -KILL "$server" 2>/dev/null; rm -rf "$scratch"' EXIT

# Runs a server that prints "listening on URL" to stderr. Sets $server and $url.
start_server() {
    : >"$scratch/server.log"
    "$@" </dev/null 2>>"$scratch/server.log" &
    server=$!
    for _ in $(seq 600); do
        url=$(sed -n 's/^listening on //p' "$scratch/server.log")
        [ -n "$url" ] && return
        kill -0 "$server" 2>/dev/null || break
        sleep 0.1
    done
    echo "the server did not start: $*" >&2
    cat "$scratch/server.log" >&2
    return 1
}

# Sends a signal to the server and gives its exit status.
stop_server() {
    local stopping=$server
    server=
    kill "-$1" "$stopping"
    wait "$stopping" 2>/dev/null
}
