"""Hunts published test suites, and fails on a false alarm, a missed flake or too many skips.

usage: suites.py LASTORDERS FOLDER BUDGET [SUITE]...

BUDGET is options of hunt in one word, such as --runs=20 or "--runs=20 --time=5m".

The suites become one workspace in FOLDER, so that their dependencies are built once. tokio has its
own, since the others must have it as a dependency and not as code of their project. Their sources
are not edited. Their manifests lose only the examples that no test runs, and the dependencies of
those and of benchmarks.
"""

import json
import os
import re
import subprocess
import sys
import tarfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]
RESULTS = ["steady", "flaky", "broken", "skipped"]


@dataclass
class Suite:
    version: str
    tests: int
    features: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    runs_examples: bool = False


SUITES = {
    "mini-redis": Suite("0.4.1", 11),
    "tokio-util": Suite("0.7.20", 150, ["full"]),
    "tokio-stream": Suite("0.1.19", 100, ["full"]),
    "tokio-graceful-shutdown": Suite(
        "0.20.0", 45, unused=["console-subscriber", "hyper", "hyper-util", "http-body-util"]
    ),
    "hyper-util": Suite("0.1.22", 70, ["full"]),
    "tokio-io-timeout": Suite("1.2.1", 5),
    "stream-cancel": Suite("0.8.2", 4),
    "tokio-rayon": Suite("2.1.0", 10),
    "deadpool": Suite("0.13.1", 25, ["rt_tokio_1"], ["criterion", "config", "async-std", "smol-macros"]),
    "bb8": Suite("0.9.1", 26),
    "tower": Suite("0.5.3", 55, ["full"]),
    "actix-server": Suite("2.10.1", 21),
    "crossbeam-channel": Suite("0.5.17", 391, unused=["signal-hook"]),
    "rayon-core": Suite("1.13.0", 110),
    "flume": Suite("0.12.0", 236, unused=["criterion"]),
    "async-channel": Suite("2.5.0", 41),
    "quinn": Suite("0.11.12", 19, unused=["bencher", "clap", "directories-next"]),
    "async-io": Suite("2.7.0", 24, unused=["criterion", "inotify", "timerfd"]),
    "watchexec-supervisor": Suite("6.0.0", 35),
    "process-wrap": Suite("11.1.0", 122, ["std", "tokio1"]),
    "async-process": Suite("2.6.0", 23),
    "shared_child": Suite("1.1.2", 13),
    "parking_lot": Suite("0.13.0", 80),
    "tempfile": Suite("3.27.0", 55),
    "once_cell": Suite("1.21.4", 70, runs_examples=True),
    "crossbeam-utils": Suite("0.8.23", 50),
    "crossbeam-deque": Suite("0.8.8", 35),
    "walkdir": Suite("3.1.1", 100),
    "thread_local": Suite("1.1.10", 8),
    "event-listener": Suite("5.4.2", 11, unused=["criterion"]),
    "polling": Suite("3.12.0", 15),
    "tokio": Suite("1.55.1", 1300, ["full", "test-util"]),
}
NOT_ON_LOOPBACK = [
    # These look up a public name, or use an interface other than loopback.
    "locally_resolved",
    "connect::http::tests",
    "networking_initialized",
    "io_driver_fd_count",
    "io_driver_ready_count",
    # quinn's bind to every interface.
    "tests::echo_v",
    "tests::echo_dualstack",
    "tests::stress_receive_window",
    "tests::stress_stream_receive_window",
    "tests::stress_both_windows",
    # process-wrap's have rustup download a toolchain.
    "multiproc_linux",
]
# Other packages of their workspaces depend on these, and there can be only one of each.
PATCHED = ["rayon-core", "tokio"]
# mini-redis relies on current_thread's order in these.
NEED_ANY_ORDER = ["key_value_timeout", "pub_sub"]


def explained() -> set[str]:
    lines = Path(__file__).with_name("flaky.txt").read_text().splitlines()
    return {line for line in lines if line and not line.startswith(("#", " "))}


def unpack(name: str, folder: Path) -> str:
    suite = SUITES[name]
    release = f"{name}-{suite.version}"
    if not (folder / release).exists():
        subprocess.run(["cargo", "info", "--quiet", f"{name}@{suite.version}"], check=True, stdout=subprocess.DEVNULL, cwd="/")
        home = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
        with tarfile.open(next(home.glob(f"registry/cache/*/{release}.crate"))) as archive:
            archive.extractall(folder, filter="data")
        manifest = folder / release / "Cargo.toml"
        tables = re.split(r"(?m)^(?=\[)", manifest.read_text())
        unused = tuple(f"[dev-dependencies.{each}]" for each in suite.unused)
        if not suite.runs_examples:
            unused += ("[[example]]",)
        manifest.write_text("".join(table for table in tables if not table.startswith(unused)))
    return release


def lastorders(program: str, folder: Path, arguments: list[str]) -> Json:
    ran = subprocess.run([program, arguments[0], "--json", *arguments[1:]], cwd=folder, stdout=subprocess.PIPE)
    if ran.returncode not in (0, 1):
        sys.exit(f"lastorders {arguments[0]} ended with status {ran.returncode}")
    result: Json = json.loads(ran.stdout)
    return result


def faults_of(tests: list[Json], names: list[str]) -> list[str]:
    """Prints the counts."""
    faults = []
    print(f"| Suite | Tests | {' | '.join(RESULTS)} |\n|---|---|---|---|---|---|")
    for name in [*names, "all"]:
        counts = Counter(test["result"] for test in tests if name in (test["package"], "all"))
        title = f"{name} {SUITES[name].version}" if name in SUITES else name
        print(f"| {title} | {counts.total()} | {' | '.join(str(counts[result]) for result in RESULTS)} |")
        if name in SUITES and counts.total() < SUITES[name].tests:
            faults.append(f"{name}: only {counts.total()} tests ran")
        if counts["skipped"] > counts.total() / 10:
            faults.append(f"{name}: over a tenth of the tests were skipped")
    for test in tests:
        title = f"{test['package']} {test['binary']} {test['name']}"
        if test["result"] in ("broken", "flaky") and title not in explained():
            faults.append(f"{title} is {test['result']}, and flaky.txt does not say why")
    return faults


def faults_in_any_order(program: str, folder: Path, build: list[str]) -> list[str]:
    binaries = ["--test=server"]
    hunt = lastorders(program, folder, ["hunt", "--any-order", "--alone", "--seed=1", "--runs=300", *build, *binaries])
    tests = {test["name"]: test for test in hunt["tests"] if test["package"] == "mini-redis"}
    faults = []
    for name in NEED_ANY_ORDER:
        if tests[name]["result"] != "flaky":
            faults.append(f"--any-order missed {name}")
            continue
        replay = lastorders(program, folder, ["replay", tests[name]["token"], *build, *binaries])
        sites = [finding["site"] for search in replay["searches"] for finding in search["findings"]]
        if sites != [tests[name]["findings"][0]["site"]]:
            faults.append(f"{name} did not replay")
    return faults


def workspace(folder: Path, names: list[str]) -> list[str]:
    """Returns cargo's arguments for it."""
    folder.mkdir(parents=True, exist_ok=True)
    members = [unpack(name, folder) for name in names]
    manifest = f'[workspace]\nresolver = "2"\nmembers = {json.dumps(members)}\n[patch.crates-io]\n'
    manifest += "".join(f'{name}.path = "{unpack(name, folder)}"\n' for name in PATCHED if name in names)
    (folder / "Cargo.toml").write_text(manifest)
    return ["--workspace", *(f"--features={name}/{feature}" for name in names for feature in SUITES[name].features)]


def main(program: str, folder: Path, budget: str, names: list[str]) -> None:
    skips = [f"--skip={name}" for name in NOT_ON_LOOPBACK]
    tests, faults = [], []
    for place, members in (("others", [name for name in names if name != "tokio"]), ("tokio", ["tokio"])):
        if not set(members) & set(names):
            continue
        build = workspace(folder / place, members)
        hunt = lastorders(program, folder / place, ["hunt", "--seed=1", *budget.split(), *build, "--", *skips])
        (folder / place / "hunt.json").write_text(json.dumps(hunt))
        tests += hunt["tests"]
        if "mini-redis" in members:
            faults += faults_in_any_order(program, folder / place, build)
    faults += faults_of(tests, names)
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3], sys.argv[4:] or list(SUITES))
