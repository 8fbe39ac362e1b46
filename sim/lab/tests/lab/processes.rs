//! Variables, tokens and saved files, tried on this test binary in a child process.

use std::future::pending;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use lastorders::{Lab, Sim};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::seeds::observations;
use crate::support::{assert_says, lab, ms};

/// `EDIT` stands for a change to the code.
#[test]
#[ignore = "run by the other tests here"]
fn child_with_a_race() {
    if env::var_os("LOG").is_some() {
        tracing_subscriber::fmt()
            .with_ansi(false)
            .with_test_writer()
            .init();
    }
    Lab::new().runs(100).check(|sim: Sim| async move {
        let edit = env::var("EDIT").unwrap_or_default();
        sim.server("server", |stop| async move {
            if edit == "rewrite" {
                return;
            }
            sleep(ms(10)).await;
            let was_running = !stop.is_set();
            tracing::info!(id = 7, "accepted");
            sleep(ms(50)).await;
            if was_running && stop.is_set() && edit != "fix" {
                tokio::spawn(pending::<()>());
            }
        });
    });
}

#[lastorders::test(runs = 100)]
#[ignore = "run by the other tests here"]
async fn child_that_is_clean(_: Sim) {}

#[test]
#[ignore = "run by the other tests here"]
fn child_that_lists_its_runs() {
    for run in observations(lab().runs(30)) {
        println!("\nrun {run}");
    }
}

#[test]
#[ignore = "run by the other tests here"]
fn child_with_an_unfinished_line() {
    // Only the first search makes the self-test's runs.
    for _ in 0..2 {
        print!("half a line");
        lab().runs(3).explore(|_: Sim| async {}).runs();
    }
}

/// A workspace with one package, for the child to save its cases in.
pub(crate) struct Workspace(TempDir);

impl Workspace {
    pub(crate) fn new() -> Self {
        let root = TempDir::new().unwrap();
        fs::create_dir(root.path().join("member")).unwrap();
        fs::write(root.path().join("Cargo.lock"), "").unwrap();
        Self(root)
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn saved_file(&self, under: &str) -> PathBuf {
        let file = "proptest-regressions/member/lab.processes.child_with_a_race.txt";
        self.0.path().join(under).join(file)
    }

    /// Whether the tests that match `filter` passed, and all that they printed.
    fn run(&self, filter: &str, variables: &[(&str, &str)]) -> (bool, String) {
        self.run_test(&format!("processes::{filter}"), variables)
    }

    pub(crate) fn run_test(&self, filter: &str, variables: &[(&str, &str)]) -> (bool, String) {
        let output = Command::new(env::current_exe().unwrap())
            .args([filter, "--ignored", "--nocapture"])
            .env_clear()
            .env("CARGO_MANIFEST_DIR", self.0.path().join("member"))
            .env("CARGO_PKG_NAME", "member")
            .envs(variables.iter().copied())
            .output()
            .unwrap();
        let text = [output.stdout, output.stderr].concat();
        (output.status.success(), String::from_utf8(text).unwrap())
    }

    #[track_caller]
    fn expect(&self, passes: bool, variables: &[(&str, &str)], part: &str) -> String {
        let (passed, text) = self.run("child_with_a_race", variables);
        assert_eq!(passed, passes, "{text}");
        assert_says(&text, part);
        text
    }

    fn find_token(&self) -> String {
        let report = self.expect(false, &[("LASTORDERS_SEED", "3")], "(LASTORDERS_SEED=3)");
        let (_, line) = report.split_once("LASTORDERS_REPLAY=").unwrap();
        let (token, command) = line.lines().next().unwrap().split_once(' ').unwrap();
        assert_eq!(command, "cargo test processes::child_with_a_race");
        token.to_owned()
    }
}

fn runs(variables: &[(&str, &str)]) -> Vec<String> {
    let (passed, text) = Workspace::new().run("child_that_lists_its_runs", variables);
    assert!(passed, "{text}");
    text.lines()
        .filter_map(|line| Some(line.strip_prefix("run ")?.to_owned()))
        .collect()
}

#[test]
fn one_seed_gives_the_same_runs_in_another_process() {
    let here = observations(lab().runs(30));
    assert_eq!(runs(&[("LASTORDERS_JOBS", "1")]), here);
    assert_eq!(runs(&[("LASTORDERS_JOBS", "3")]), here);
    assert_ne!(runs(&[("LASTORDERS_SEED", "2")]), here);
    assert_eq!(runs(&[("LASTORDERS_RUNS", "7")]).len(), 7);
}

#[test]
fn a_line_begun_before_a_search_is_printed_once() {
    let (passed, text) = Workspace::new().run("child_with_an_unfinished_line", &[]);
    assert!(passed && text.matches("half a line").count() == 2, "{text}");
}

#[test]
fn shards_divide_the_runs() {
    let mut shards = ["1/3", "2/3", "3/3"]
        .map(|shard| runs(&[("LASTORDERS_SHARD", shard)]))
        .concat();
    shards.sort();
    assert_eq!(shards, observations(lab().runs(30)));
}

#[test]
fn a_token_replays_in_another_process_and_other_tests_skip_it() {
    let token = Workspace::new().find_token();
    assert!(token.len() <= 40, "{token}");
    let (workspace, replay) = (Workspace::new(), [("LASTORDERS_REPLAY", &*token)]);
    let report = workspace.expect(false, &replay, "1 finding in 1 run");
    assert_says(&report, &token);
    assert_says(&report, "INFO accepted id=7");
    assert!(!workspace.saved_file("").exists());
    let (passed, text) = workspace.run("child_that_is_clean", &replay);
    assert!(passed);
    assert_says(text, "skipped, as LASTORDERS_REPLAY names another scenario");
}

#[test]
fn a_replay_says_whether_it_still_fits() {
    let workspace = Workspace::new();
    let token = workspace.find_token();
    let after = |edit| [("LASTORDERS_REPLAY", &*token), ("EDIT", edit)];
    workspace.expect(true, &after("fix"), "It passes");
    workspace.expect(false, &after("rewrite"), "no longer fits the code");
    workspace.expect(true, &[("EDIT", "rewrite")], "you can delete it");
}

#[test]
fn a_failure_is_saved_once_and_then_runs_first() {
    let workspace = Workspace::new();
    let token = workspace.find_token();
    let file = workspace.saved_file("");
    let untidy = format!(
        "\u{FEFF}\r\n  {}",
        fs::read_to_string(&file)
            .unwrap()
            .replace('\n', " \r\n\r\n")
    );
    fs::write(&file, &untidy).unwrap();
    assert_says(
        workspace.expect(false, &[("LASTORDERS_RUNS", "1")], "saved case"),
        &token,
    );
    assert_eq!(fs::read_to_string(&file).unwrap(), untidy);
    let relative = file
        .strip_prefix(workspace.0.path())
        .unwrap()
        .to_str()
        .unwrap();
    workspace.expect(false, &[("LASTORDERS_REPLAY", relative)], "replayed");
    workspace.expect(true, &[("EDIT", "fix")], "no findings in 100 runs");
    fs::write(&file, "# fine\nv1.oops\n").unwrap();
    workspace.expect(
        false,
        &[],
        "child_with_a_race.txt:2: `v1.oops` is not a saved case",
    );
}

#[test]
fn ci_saves_under_target_and_explore_saves_nothing() {
    let workspace = Workspace::new();
    assert!(workspace.run("child_that_lists_its_runs", &[]).0);
    assert_eq!(fs::read_dir(workspace.0.path()).unwrap().count(), 2);
    workspace.expect(false, &[("CI", "true")], "saved to target/");
    assert!(workspace.saved_file("target").exists() && !workspace.saved_file("").exists());
}

#[test]
fn a_bad_variable_is_named() {
    for (name, value) in [
        ("LASTORDERS_RUNS", "lots"),
        ("LASTORDERS_SEED", "-1"),
        ("LASTORDERS_JOBS", "0"),
        ("LASTORDERS_TIME", "soon"),
        ("LASTORDERS_SHARD", "9/8"),
        ("LASTORDERS_REPLAY", "v1.abc"),
        ("LASTORDERS_REPLAY", "missing.txt"),
    ] {
        Workspace::new().expect(false, &[(name, value)], &format!("{name}={value}: "));
    }
}

#[test]
#[ignore = "run by the other tests here"]
fn child_that_replaces_the_panic_hook() {
    for _ in 0..2 {
        let outcome = lab()
            .runs(1)
            .explore(|_| async { assert_eq!(1, 2, "still heard") });
        assert_says(outcome, "still heard");
        std::panic::set_hook(Box::new(|_| {}));
    }
}

#[test]
fn a_replaced_panic_hook_is_put_back() {
    let (passed, text) = Workspace::new().run("child_that_replaces", &[]);
    assert!(passed && text.contains("1 passed"), "{text}");
}

#[test]
fn a_global_subscriber_hears_the_runs() {
    Workspace::new().expect(true, &[("LOG", "1"), ("EDIT", "fix")], "accepted id=7");
}

#[test]
fn a_report_folder_gets_the_outcome_and_can_stop_the_search() {
    let (workspace, folder) = (Workspace::new(), TempDir::new().unwrap());
    fs::write(folder.path().join("stop"), "").unwrap();
    let variables = [
        ("LASTORDERS_REPORT", folder.path().to_str().unwrap()),
        ("LASTORDERS_RUNS", "1_000_000_000"),
    ];
    assert_says(
        workspace.run("child_that_is_clean", &variables).1,
        "it was interrupted",
    );
    let mut files = fs::read_dir(folder.path())
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let report = fs::read_to_string(files.find(|file| !file.ends_with("stop")).unwrap()).unwrap();
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!(
        (&report["state"], &report["complete"]),
        (&"done".into(), &false.into())
    );
}

#[test]
fn a_hunt_leaves_a_scenario_and_its_saved_cases_alone() {
    let workspace = Workspace::new();
    workspace.expect(true, &[("LASTORDERS_HUNT", "1")], "skipped");
    assert!(!workspace.saved_file("").exists());
}

#[lastorders::test(runs = 10)]
#[ignore = "run by the other tests here"]
async fn child_that_panics_beside_a_task() {
    tokio::spawn(pending::<()>());
    panic!("the test's own");
}

#[test]
fn a_tests_panic_is_not_blamed_on_a_task_that_it_drops() {
    let (passed, text) = Workspace::new().run("child_that_panics_beside_a_task", &[]);
    assert!(!passed && !text.contains("task 1 PANICS"), "{text}");
    assert_says(&text, "  at       sim/lab/tests/lab/processes.rs:");
}
