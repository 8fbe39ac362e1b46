"""Hunts published test suites, and fails on a false alarm, a missed flake or too many skips.

usage: suites.py LASTORDERS FOLDER BUDGET [SUITE]...

BUDGET is options of hunt in one word, such as --runs=20 or "--runs=20 --time=5m".

The suites become one workspace in FOLDER, so that their dependencies are built once. Their sources
are not edited. Their manifests lose only the dependencies of examples and benchmarks.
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
}
NOT_ON_LOOPBACK = [
    # These look up a public name, or use an interface other than loopback.
    "locally_resolved",
    "connect::http::tests",
    "networking_initialized",
    # quinn's bind to every interface.
    "tests::echo_v",
    "tests::echo_dualstack",
    "tests::stress_receive_window",
    "tests::stress_stream_receive_window",
    "tests::stress_both_windows",
    # process-wrap's have rustup download a toolchain.
    "multiproc_linux",
]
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


def main(program: str, folder: Path, budget: str, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    members = [unpack(name, folder) for name in names]
    manifest = f'[workspace]\nresolver = "2"\nmembers = {json.dumps(members)}\n'
    if "rayon-core" in names:
        # A workspace may have only one, and tokio-rayon depends on it too.
        manifest += f'[patch.crates-io]\nrayon-core.path = "{unpack("rayon-core", folder)}"\n'
    (folder / "Cargo.toml").write_text(manifest)
    features = [f"--features={name}/{feature}" for name in names for feature in SUITES[name].features]
    build = ["--workspace", *features]
    skips = [f"--skip={name}" for name in NOT_ON_LOOPBACK]
    hunt = lastorders(program, folder, ["hunt", "--seed=1", *budget.split(), *build, "--", *skips])
    (folder / "hunt.json").write_text(json.dumps(hunt))
    faults = faults_of(hunt["tests"], names)
    if "mini-redis" in names:
        faults += faults_in_any_order(program, folder, build)
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3], sys.argv[4:] or list(SUITES))
