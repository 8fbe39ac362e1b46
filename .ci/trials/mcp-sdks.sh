#!/usr/bin/env bash
# The official SDKs' clients call the example server, and the example client calls their servers: both eras, both transports.
set -euo pipefail
cd "$(dirname "$0")/../.."
. .ci/trials/mcp/common.sh

# ES modules find their imports only beside node_modules.
scripts=$SDK_NPM/interop
mkdir -p "$scripts"
cp .ci/trials/mcp/*.{mjs,py} "$scripts"
failed=0

trial() {
    if "${@:2}" >"$scratch/out" 2>&1; then
        echo "ok    $1"
    else
        echo "FAIL  $1"
        cat "$scratch/out"
        failed=1
    fi
}

start_server "$examples/server" --http 127.0.0.1:0
for target in "$examples/server" "$url"; do
    over=$([ "$target" = "$url" ] && echo http || echo stdio)
    trial "TypeScript 1 client, legacy, $over" timeout 90 node "$scripts/client.mjs" 1 legacy "$target"
    for era in legacy modern; do
        trial "TypeScript 2 client, $era, $over" timeout 90 node "$scripts/client.mjs" 2 $era "$target"
        trial "Python 2 client, $era, $over" timeout 90 "$SDK_PYTHON" "$scripts/client.py" $era "$target"
    done
done
trial "the example server exits 0 on SIGTERM" stop_server TERM

# Our client must settle on era $1, get a reply, and have a dropped call cancelled in their handler.
our_client() {
    local said
    said=$(timeout 90 "$examples/client" --call 'greet={"name":"Ada"}' --drop hold --call await_cancellation "${@:2}") || return
    echo "$said"
    [[ $said == "era: $1 "*"Hello, Ada!"*"hold was cancelled"* ]]
}

# $2 is the era that the probe must find. A dual-era server is then tried as legacy too.
their_server() {
    local name=$1 found=$2
    shift 2
    start_server "$@" http
    trial "$name server, probed as $found, stdio" our_client "$found" -- "$@" stdio
    trial "$name server, probed as $found, http" our_client "$found" --url "$url"
    if [ "$found" = modern ]; then
        trial "$name server, legacy, stdio" our_client legacy --era legacy -- "$@" stdio
        trial "$name server, legacy, http" our_client legacy --era legacy --url "$url"
    fi
    stop_server KILL || true
}

their_server "TypeScript 1" legacy node "$scripts/server.mjs" 1
their_server "TypeScript 2" modern node "$scripts/server.mjs" 2
their_server "Python 1" legacy "$SDK_PYTHON_LEGACY" "$scripts/server.py"
their_server "Python 2" modern "$SDK_PYTHON" "$scripts/server.py"
exit $failed
