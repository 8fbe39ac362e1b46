"""Prints the runs and the time to each planted test's first failure, under hunt and natively.

usage: first_failure.py LASTORDERS PROJECT SECONDS

Builds are not timed. A hunt's time is the whole command's, with cargo's checks and the shrinking.
"""

import json
import statistics
import subprocess
import sys
import time

SEEDS = range(1, 6)
# A native run that takes this many seconds has hung. Its wait is not counted.
HANG = 5
TARGET = ["--workspace", "--test=planted"]


def native_binary(project: str) -> str:
    command = ["cargo", "test", "--quiet", "--no-run", "--message-format=json", *TARGET]
    lines = subprocess.check_output(command, cwd=project).splitlines()
    return str(next(path for line in lines if (path := json.loads(line).get("executable"))))


def natively(binary: str, test: str, limit: float) -> str:
    began, runs = time.monotonic(), 0
    while (spent := time.monotonic() - began) < limit:
        runs += 1
        try:
            subprocess.run([binary, "--exact", test], capture_output=True, timeout=HANG, check=True)
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired):
            return f"run {runs:,}, {spent:.1f} s"
    return f"none in {runs:,} runs, {limit:.0f} s"


def hunted(program: str, project: str, test: str, seed: int) -> tuple[int, float]:
    command = [program, "hunt", "--json", f"--seed={seed}", *TARGET, "--", "--exact", test]
    began = time.monotonic()
    ran = subprocess.run(command, cwd=project, capture_output=True)
    if ran.returncode != 1:
        sys.exit(f"seed {seed} did not find {test}:\n{ran.stderr.decode()}")
    findings = json.loads(ran.stdout)["tests"][0]["findings"]
    return min(finding["first_run"] for finding in findings), time.monotonic() - began


def main(program: str, project: str, limit: float) -> None:
    binary = native_binary(project)
    subprocess.run([program, "hunt", "--no-run", *TARGET], cwd=project, check=True)
    listed = subprocess.check_output([binary, "--list", "--format=terse", "flaky::"], text=True)
    print("| Planted test | `hunt`, median | Native loop |\n|---|---|---|")
    for test in (line.removesuffix(": test") for line in listed.splitlines()):
        runs, seconds = zip(*(hunted(program, project, test, seed) for seed in SEEDS))
        hunt = f"run {statistics.median(runs):,}, {statistics.median(seconds):.1f} s"
        print(f"| `{test.removeprefix('flaky::')}` | {hunt} | {natively(binary, test, limit)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]))
