# Source this to install the official MCP SDKs, pinned, under target/sdks/. Later calls install nothing.
#
#   SDK_NODE           Node 22 or later, also put first on PATH
#   SDK_NPM            the folder that holds node_modules; ES modules must be copied into it to resolve their imports
#   SDK_CONFORMANCE    the conformance suite's command
#   SDK_PYTHON         a Python with the dual-era `mcp` 2
#   SDK_PYTHON_LEGACY  a Python with the legacy-only `mcp` 1
#
# LASTORDERS_SDKS names another folder to install into.
# shellcheck shell=bash

sdks_root=${LASTORDERS_SDKS:-$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/target/sdks}

# Runs `installer folder pins...` unless the folder already holds exactly those pins.
sdks_once() {
    local installer=$1 folder=$sdks_root/$2
    shift 2
    [ "$(cat "$folder/.pins" 2>/dev/null)" = "$*" ] && return
    echo "installing $* in $folder" >&2
    rm -rf "$folder" && mkdir -p "$sdks_root" && "$installer" "$folder" "$@" >&2 && echo "$*" >"$folder/.pins"
}

sdks_conda() { micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}"; }

sdks_npm() {
    mkdir "$1" && echo '{"private":true,"type":"module"}' >"$1/package.json" &&
        npm install --prefix "$1" --save-exact --no-audit --no-fund --ignore-scripts --loglevel error "${@:2}"
}

sdks_pip() { python3 -m venv "$1" && "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"; }

sdks_node() {
    [ "$(node -p 'parseInt(process.versions.node)' 2>/dev/null || echo 0)" -ge 22 ] && return
    if [ ! -f "$sdks_root/node/.pins" ] && ! command -v micromamba >/dev/null; then
        echo "the MCP SDK trials need Node 22 or later on PATH, or micromamba to install it; found neither" >&2
        return 1
    fi
    sdks_once sdks_conda node nodejs=22 && export PATH="$sdks_root/node/bin:$PATH"
}

sdks_node &&
    sdks_once sdks_npm npm \
        @modelcontextprotocol/sdk@1.32.3 @modelcontextprotocol/server@2.6.0 @modelcontextprotocol/client@2.6.0 \
        @modelcontextprotocol/node@2.1.2 @modelcontextprotocol/conformance@0.2.0-alpha.12 zod@4.6.7 &&
    sdks_once sdks_pip python mcp==2.4.1 &&
    sdks_once sdks_pip python-legacy mcp==1.30.0 || return 1

SDK_NODE=$(command -v node)
export SDK_NODE
export SDK_NPM=$sdks_root/npm
export SDK_CONFORMANCE=$SDK_NPM/node_modules/.bin/conformance
export SDK_PYTHON=$sdks_root/python/bin/python
export SDK_PYTHON_LEGACY=$sdks_root/python-legacy/bin/python
