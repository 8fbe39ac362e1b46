"""Prints what a hunt costs, and fails if that is over its limits.

usage: scale.py LASTORDERS FOLDER

FOLDER holds the project `flakes`. Times are CPU time, which a busy machine changes least.
"""

import os
import resource
import subprocess
import sys
from pathlib import Path

MOST_BUILD_RATIO = 1.5
# A minute on two cores.
MOST_SECONDS = 120
MOST_TENFOLD_RATIO = 12
MOST_RUN_RATIO = 0.2
QUICK_TEST = """#[test]
fn quick_{number}() {{
    assert_eq!(std::thread::spawn(|| {number}).join().unwrap(), {number});
}}
"""


def cpu_seconds(command: list[str], project: Path, target: Path) -> float:
    def so_far() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = so_far()
    variables = {**os.environ, "CARGO_TARGET_DIR": str(target)}
    subprocess.run(command, cwd=project, env=variables, check=True, stdout=subprocess.DEVNULL)
    return so_far() - before


def quick_project(folder: Path, tests: int) -> Path:
    project = folder / f"quick-{tests}"
    (project / "src").mkdir(parents=True, exist_ok=True)
    (project / "Cargo.toml").write_text("package = { name = 'quick', edition = '2024' }\n[workspace]\n")
    (project / "src/lib.rs").write_text("".join(QUICK_TEST.format(number=n) for n in range(tests)))
    return project


def one_more_run(program: str, folder: Path) -> float:
    """Returns its cost in a hunt, as a share of what it costs to start the test natively."""
    project = quick_project(folder, 1)
    target = project / "target"
    hunt = [program, "hunt", "--quiet", "--lib", "--jobs=1"]
    cpu_seconds([*hunt, "--no-run"], project, target)
    few, many = (cpu_seconds([*hunt, f"--runs={runs}"], project, target) for runs in (1_000, 21_000))
    cpu_seconds(["cargo", "test", "--quiet", "--lib", "--no-run"], project, target)
    binary = next(file for file in target.glob("debug/deps/quick-*") if not file.suffix)
    hunted = (many - few) / 20_000
    native = sum(cpu_seconds([str(binary)], project, target) for _ in range(1_000)) / 1_000
    print(f"One more run: {hunted * 1000:.2f} ms, and {native * 1000:.2f} ms natively, or {hunted / native:.2f}x")
    return hunted / native


def first_pass(program: str, folder: Path, tests: int) -> float:
    project = quick_project(folder, tests)
    hunt = [program, "hunt", "--quiet", "--lib", "--runs=20", "--strict"]
    cpu_seconds([*hunt, "--no-run"], project, project / "target")
    seconds = cpu_seconds(hunt, project, project / "target")
    print(f"20 runs of {tests:,} tests, alone and together: {seconds:.1f} s", flush=True)
    return seconds


def main(program: str, folder: Path) -> None:
    run_ratio = one_more_run(program, folder)
    few, many = first_pass(program, folder, 200), first_pass(program, folder, 2000)
    flakes, build = folder / "flakes", ["--quiet", "--no-run"]
    subprocess.run(["cargo", "fetch", "--quiet"], cwd=flakes, check=True)
    own = cpu_seconds(["cargo", "test", *build], flakes, folder / "cold")
    hunted = cpu_seconds([program, "hunt", *build], flakes, folder / "cold")
    print(f"A cold build: {hunted:.1f} s, and {own:.1f} s for cargo test, or {hunted / own:.2f}x")
    is_slow = many > MOST_SECONDS or many > few * MOST_TENFOLD_RATIO or run_ratio > MOST_RUN_RATIO
    if is_slow or hunted > own * MOST_BUILD_RATIO:
        sys.exit("a hunt costs more than it may")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
