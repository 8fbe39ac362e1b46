#!/usr/bin/env bash
# SQLite and redb through power failures, and servers that use a real PostgreSQL and a real Redis.
# Arguments go to `cargo test`.
set -euo pipefail
cd "$(dirname "$0")/../../sim/field/heavy/storage"

as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)
if ! command -v redis-server >/dev/null || ! compgen -G '/usr/lib/postgresql/*/bin/postgres' >/dev/null; then
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --yes --no-install-recommends postgresql redis-server >/dev/null
fi
programs=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)

scratch=$(mktemp -d)
servers=()
trap 'kill -INT "${servers[@]}"; wait; rm -rf "$scratch"' EXIT
free_port() {
    python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

# PostgreSQL refuses to run as root.
as_owner=()
if [ "$(id -u)" = 0 ]; then
    chown nobody "$scratch"
    as_owner=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
fi
postgres_port=$(free_port)
(cd "$scratch" && "${as_owner[@]}" "$programs/initdb" --no-sync --auth=trust --username=postgres data >/dev/null)
(cd "$scratch" && exec "${as_owner[@]}" "$programs/postgres" -D data -h 127.0.0.1 -p "$postgres_port" -k '' 2>postgres.log) &
servers+=($!)
redis_port=$(free_port)
redis-server --bind 127.0.0.1 --port "$redis_port" --dir "$scratch" --save '' >/dev/null &
servers+=($!)
timeout 60 bash -c "until '$programs/pg_isready' -q -h 127.0.0.1 -p $postgres_port && redis-cli -p $redis_port ping; do sleep 0.2; done" &>/dev/null

RUSTC_WORKSPACE_WRAPPER=$(rustup which clippy-driver 2>/dev/null || command -v clippy-driver)
export RUSTC_WORKSPACE_WRAPPER POSTGRES_ADDRESS=127.0.0.1:$postgres_port REDIS_ADDRESS=127.0.0.1:$redis_port
cargo fmt --check
cargo test --no-fail-fast "$@"
