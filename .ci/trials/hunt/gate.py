"""Follows docs/ci.md on published suites: the gate must stay green, and turn red on a planted race.

usage: gate.py LASTORDERS FOLDER BASELINE_RUNS GATE_RUNS SEEDS
"""

import re
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from suites import Json, lastorders, unpack

MANUAL = Path(__file__).parents[3] / "docs/ci.md"


@dataclass
class Trial:
    arguments: list[str]
    # The race: in this file, an atomic update becomes a load and a store.
    file: str
    sound: str
    racy: str
    # Added before the baseline is written, where only a stress test would come to the race.
    tests: str = ""


# The tests that are left out take seconds for each run.
TRIALS = {
    "deadpool": Trial(
        ["--features=rt_tokio_1", "--", "--skip=test_cancellations"],
        "src/managed/pool.rs",
        "let _ = self.inner.users.fetch_add(1, Ordering::Relaxed);",
        "self.inner.users.store(self.inner.users.load(Ordering::Relaxed) + 1, Ordering::Relaxed);",
    ),
    # Its flaky tests are all in this binary.
    "flume": Trial(
        ["--test=basic", "--", *(f"--skip={name}" for name in ["hydra", "robin", "iter_threaded", "send_bounded"])],
        "src/lib.rs",
        "if self.shared.sender_count.fetch_sub(1, Ordering::Relaxed) == 1 {",
        "let count = self.shared.sender_count.load(Ordering::Relaxed);"
        "self.shared.sender_count.store(count - 1, Ordering::Relaxed); if count == 1 {",
        """
        #[test]
        fn ends_with_its_senders() {
            let (first, receiver) = unbounded::<()>();
            let second = first.clone();
            std::thread::spawn(move || drop(second));
            drop(first);
            assert!(receiver.recv().is_err());
        }""",
    ),
}


def blocks(language: str) -> list[str]:
    found = re.findall(rf"```{language}\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    return [textwrap.dedent(block) for block in found]


def append(file: Path, text: str) -> None:
    file.write_text(f"{file.read_text()}\n{text}")


def commit(project: Path, message: str) -> None:
    for words in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message", message]):
        identity = ["-c", "user.name=trial", "-c", "user.email=trial@example.invalid"]
        subprocess.run(["git", *identity, *words], cwd=project, check=True)


def flaky(hunt: Json, is_known: bool) -> list[Json]:
    return [test for test in hunt["tests"] if test["result"] == "flaky" and test["known"] == is_known]


def faults_of(program: str, project: Path, trial: Trial, baseline_runs: int, runs: int, seeds: int) -> list[str]:
    def hunt(*options: str) -> Json:
        return lastorders(program, project, ["hunt", "--quiet", *options, *trial.arguments])

    # An archive's files are dated long ago, so cargo would keep the race that an earlier trial planted.
    (project / trial.file).touch()
    append(project / "Cargo.toml", next(block for block in blocks("toml") if "metadata.lastorders" in block))
    if trial.tests:
        append(project / "tests/basic.rs", trial.tests)
    first = hunt("--workspace", "--update-baseline", "--seed=0", f"--runs={baseline_runs}")
    known = [f"{test['name']} ({test['stall_ms']} ms)" for test in flaky(first, True)]
    if first["exit_status"] != 0 or not known:
        return [f"{project.name}: the first hunt accepted {known}, and ended with {first['exit_status']}"]
    commit(project, "Adopt the gate")

    gates = [hunt("--workspace", f"--seed={seed}", f"--runs={runs}") for seed in range(1, seeds + 1)]
    red = {gate["seed"]: [test["name"] for test in flaky(gate, False)] for gate in gates if gate["exit_status"] != 0}
    faults = [f"{project.name}: seed {seed} is red, with {names}" for seed, names in red.items()]

    source = (project / trial.file).read_text()
    assert source.count(trial.sound) == 1
    (project / trial.file).write_text(source.replace(trial.sound, trial.racy))
    commit(project, "Plant a race")
    planted = hunt("--changed=HEAD^1", "--seed=1", f"--runs={runs}")
    races = [test["name"] for test in flaky(planted, False) if not test["stall_ms"]]
    if planted["exit_status"] != 1 or not races:
        faults.append(f"{project.name}: the planted race passes the gate")
    print(f"| {project.name} | {len(first['tests'])} | {', '.join(known)} | {seeds - len(red)} of {seeds} | {', '.join(races)} |")
    return faults


def main(program: str, folder: Path, baseline_runs: int, runs: int, seeds: int) -> None:
    for workflow in (block for block in blocks("yaml") if "jobs:" in block):
        subprocess.run(["actionlint", "-"], input=workflow, text=True, check=True)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    print("| Suite | Tests | Known | Green | Red, with a race planted |\n|---|---|---|---|---|")
    faults = []
    for name, trial in TRIALS.items():
        faults += faults_of(program, folder / unpack(name, folder), trial, baseline_runs, runs, seeds)
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:]))
