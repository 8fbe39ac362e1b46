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


def first_pass(program: str, folder: Path, tests: int) -> float:
    project = folder / f"quick-{tests}"
    (project / "src").mkdir(parents=True, exist_ok=True)
    (project / "Cargo.toml").write_text("package = { name = 'quick', edition = '2024' }\n[workspace]\n")
    (project / "src/lib.rs").write_text("".join(QUICK_TEST.format(number=n) for n in range(tests)))
    hunt = [program, "hunt", "--quiet", "--lib", "--runs=20", "--strict"]
    cpu_seconds([*hunt, "--no-run"], project, project / "target")
    seconds = cpu_seconds(hunt, project, project / "target")
    print(f"20 runs of {tests:,} tests, alone and together: {seconds:.1f} s", flush=True)
    return seconds


def main(program: str, folder: Path) -> None:
    few, many = first_pass(program, folder, 200), first_pass(program, folder, 2000)
    flakes, build = folder / "flakes", ["--quiet", "--no-run"]
    subprocess.run(["cargo", "fetch", "--quiet"], cwd=flakes, check=True)
    own = cpu_seconds(["cargo", "test", *build], flakes, folder / "cold")
    hunted = cpu_seconds([program, "hunt", *build], flakes, folder / "cold")
    print(f"A cold build: {hunted:.1f} s, and {own:.1f} s for cargo test, or {hunted / own:.2f}x")
    if hunted > own * MOST_BUILD_RATIO or many > MOST_SECONDS or many > few * MOST_TENFOLD_RATIO:
        sys.exit("a hunt costs more than it may")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
