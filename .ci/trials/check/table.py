"""Holds `lastorders check` to what is known of the official SDKs, and the example server to a clean pass.

Usage: python table.py CHECKER EXAMPLE_SERVER SCRIPTS [speed] [sdks] [example]
"""

import itertools
import json
import os
import re
import resource
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

CHECKER, EXAMPLE, SCRIPTS = sys.argv[1:4]
# Below the ephemeral range, so that no connection takes a port between two trials.
PORTS = itertools.count(30000 + os.getpid() % 20 * 100)


@dataclass
class Case:
    """One run. `expected` maps a check's id to a pattern for "VERDICT EVIDENCE"."""

    name: str
    options: str
    command: list[str]
    expected: dict[str, str]
    # More than one only for a race in the server, which a run may miss.
    tries: int = 1

    def holds(self) -> bool:
        return any(self.run(is_last=number == self.tries) for number in range(1, self.tries + 1))

    def run(self, is_last: bool) -> bool:
        only = [] if "*" in self.expected else ["--only", ",".join(self.expected)]
        words = [CHECKER, "check", "--json", *only, *self.options.split(), "--", *self.command]
        with tempfile.TemporaryDirectory() as folder:
            run = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=900)
        seen = {check["id"]: f"{check['verdict']} {check['evidence']}" for check in json.loads(run.stdout)["checks"]}
        wrong = [id for id, line in seen.items() if not re.match(self.expected.get(id) or self.expected["*"], line)]
        holds = not wrong and run.returncode == any(line.startswith("fail") for line in seen.values())
        failure = "FAIL" if is_last else "miss"
        lines = [f"{'ok  ' if holds else failure}  {self.name} {self.options}"]
        lines += [f"        {'WRONG ' * (id in wrong)}{id}: {line}" for id, line in seen.items() if only or id in wrong]
        print(*lines, *([] if holds else [run.stderr]), sep="\n", flush=True)
        return holds


def free_port() -> str:
    while True:
        port = next(PORTS)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
                return str(port)
            except OSError:
                continue


def over_http(name: str, options: str, command: list[str], expected: dict[str, str]) -> Case:
    port = free_port()
    return Case(name, f"{options} --url http://127.0.0.1:{port}/mcp", [*command, port], expected)


def typescript(major: int, shutdown: str) -> list[str]:
    return [os.environ["SDK_NODE"], f"{SCRIPTS}/server.mjs", str(major), shutdown]


HANGS = "warn .*still running.*confirmed"
EXITS = "pass .*exited with status 0"
NO_CLEANUP = "warn .*signal 15.*no cleanup"
CUT_OFF = "warn .*status 200 and no reply"
DELETED = "pass .*DELETE got status 200.*tools/list got 404.*DELETE got 404"


def typescript_cases(major: int) -> list[Case]:
    name, plain, tidy = f"TypeScript {major}", typescript(major, "none"), typescript(major, "tidy")
    cleans = "pass .*status 0.*cleanup ran"
    stops = dict.fromkeys(["eof-after-call", "sigterm", "sigint", "broken-pipe"], cleans)
    in_flight, broken_pipe = ("pass .*a result", "warn .*status 1") if major == 1 else ("warn .*no reply", EXITS)
    return [
        over_http(f"{name}, closes its listener", "", typescript(major, "listener"), {"stream-pins-exit": HANGS}),
        over_http(f"{name}, closes its transports", "--era legacy --call slow", typescript(major, "transports"), {"post-drains": CUT_OFF}),
        over_http(name, "--era legacy", plain, {"delete": DELETED, "delete-race": "pass"}),
        Case(name, "--call timer", plain, {"eof-after-call": HANGS}),
        Case(name, "--call spawn", plain, {"eof-after-call": HANGS}),
        Case(name, "--call slow", plain, {"eof-in-flight": in_flight, "sigint": "pass .*signal 2", "broken-pipe": broken_pipe}),
        Case(name, "--call quick --era legacy", plain, {"eof-burst": "pass .*32 runs"}),
        Case(name, "--cleanup-file cleaned", plain, {"sigterm": NO_CLEANUP}),
        Case(f"{name}, tidy", "--call timer --cleanup-file cleaned", tidy, stops),
        Case(f"{name}, tidy", "--call spawn", tidy, {"eof-after-call": EXITS, "orphans": "pass"}),
    ]


def python_cases() -> list[Case]:
    name, server = "Python 2", [os.environ["SDK_PYTHON"], f"{SCRIPTS}/server.py"]
    legacy = {"stream-pins-exit": "pass", "post-drains": CUT_OFF, "delete": DELETED}
    return [
        over_http(name, "--era modern --call slow", server, {"stream-pins-exit": HANGS, "post-drains": "pass .*a result"}),
        over_http(name, "--era legacy --call slow", server, legacy),
        Case(name, "--call timer", server, {"eof-after-call": EXITS}),
        Case(name, "--call spawn --era legacy", server, {"eof-after-call": EXITS, "orphans": "warn .*on EOF.*sleep 600"}),
        Case(name, "--call slow --era legacy", server, {"eof-in-flight": "pass .*error -32000", "sigint": HANGS, "broken-pipe": HANGS}),
        Case(name, "--call quick --era legacy", server, {"eof-burst": "warn .*reply was lost"}, tries=15),
        Case(name, "--cleanup-file cleaned --era legacy", server, {"sigterm": NO_CLEANUP}),
    ]


def all_hold(cases: list[Case], at_once: int) -> bool:
    with ThreadPoolExecutor(at_once) as pool:
        return all(list(pool.map(Case.holds, cases)))


def speed() -> bool:
    """A measurement: only the verdicts can fail it."""
    began, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    holds = Case("TypeScript 2, every check", "--call slow", typescript(2, "none"), {"*": "pass|warn|skip"}).holds()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"        took {time.monotonic() - began:.1f} s, and {cpu:.1f} s of processor time")
    return holds


def sdks() -> bool:
    npx = ["npx", "--offline", "--call", " ".join(typescript(1, "tidy"))]
    wrapped = Case("TypeScript 1, tidy, under npx", "--cleanup-file cleaned", npx, dict.fromkeys(["sigterm", "sigint"], "pass .*cleanup ran"))
    return all_hold([*python_cases(), *typescript_cases(1), *typescript_cases(2), wrapped], at_once=5)


def example() -> bool:
    server = [EXAMPLE, "--cleanup-file", "cleaned"]
    clean = {"*": "pass|skip applies to"}
    cases = []
    for run in range(1, 21):
        name, options = f"example server, run {run}", "--strict --cleanup-file cleaned --call slow"
        cases += [over_http(name, options, [*server, "--http"], clean), Case(name, options, server, clean)]
    for tool in ["timer", "spawn"]:
        name, options = "example server", f"--strict --cleanup-file cleaned --call {tool}"
        clean = {"*": "pass|skip (applies to|.*returns at once)"}
        cases += [over_http(name, options, [*server, "--http"], clean), Case(name, options, server, clean)]

    # Each spins only while this process lives.
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: pass"
    spinners = [subprocess.Popen([sys.executable, "-c", spin]) for _ in os.sched_getaffinity(0)]
    try:
        return all_hold(cases, at_once=11)
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


PARTS = {"speed": speed, "sdks": sdks, "example": example}
sys.exit(not all([PARTS[part]() for part in sys.argv[4:] or PARTS]))
