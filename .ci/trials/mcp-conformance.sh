#!/usr/bin/env bash
# The official conformance suite against the example server. Arguments replace the list of SCENARIO[@REVISION].
set -euo pipefail
cd "$(dirname "$0")/../.."
. .ci/trials/mcp/common.sh

legacy=2025-11-25
modern=2026-07-28
if [ $# -eq 0 ]; then
    set -- server-initialize server-session-lifecycle server-stateless ping \
        {tools-list,tools-call-simple-text,tools-call-error,tools-call-with-progress}@{$legacy,$modern} \
        {server-sse-multiple-streams,dns-rebinding-protection}@{$legacy,$modern} \
        http-header-validation input-required-result-multi-round \
        tasks-{lifecycle,capability-negotiation,wire-fields,request-state-removal,request-headers,required-task-error}
fi

start_server "$examples/server" --http 127.0.0.1:0
failed=0
for trial in "$@"; do
    revision=()
    [[ $trial == *@* ]] && revision=(--spec-version "${trial#*@}")
    # The suite also exits 0 for a scenario that it skipped or only warned of, so its tally is read as well.
    if (cd "$scratch" && timeout 120 "$SDK_CONFORMANCE" server --url "$url" --scenario "${trial%@*}" "${revision[@]}") >"$scratch/out" 2>&1 &&
        tally=$(grep -E '^Passed: [1-9][0-9]*/[0-9]+, 0 failed, 0 warnings' "$scratch/out"); then
        echo "ok    $trial ($tally)"
    else
        echo "FAIL  $trial"
        cat "$scratch/out"
        failed=1
    fi
done
stop_server TERM
exit $failed
