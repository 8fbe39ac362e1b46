//! `lastorders hunt` on projects that have no dependency at all, and so build at once.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::scratch::{CONFIG, Ran, Scratch, run, wait_until};

const COMPANY: &str = include_str!("plain/company.rs");

fn project(source: &str) -> Scratch {
    let project = Scratch::bare(".");
    project.write("src/lib.rs", source);
    project
}

fn kinds() -> Scratch {
    project(include_str!("plain/kinds.rs"))
}

fn hunt(project: &Scratch, line: &str) -> Ran {
    project.run(&format!("hunt --seed 1 --json {line}"))
}

fn tests(ran: &Ran) -> Vec<Value> {
    ran.json()["tests"].as_array().unwrap().clone()
}

#[track_caller]
fn assert_verdicts_are_as_named(ran: &Ran, count: usize) {
    assert_eq!(tests(ran).len(), count, "{}", ran.stderr);
    for test in tests(ran) {
        let (name, result) = (
            test["name"].as_str().unwrap(),
            test["result"].as_str().unwrap(),
        );
        assert!(
            name.contains(&format!("{result}_")),
            "{name} is {result}:\n{}",
            ran.stderr
        );
    }
}

#[track_caller]
fn assert_replays(project: &Scratch, test: &Value) {
    let token = test["token"].as_str().unwrap();
    let replayed = project.run(&format!("replay --json {token}")).exits(1);
    let again = &replayed.json()["searches"][0]["findings"][0];
    assert_eq!(again["site"], test["findings"][0]["site"]);
    assert_eq!(again["token"], token);
}

fn script(project: &Scratch, name: &str, body: &str) {
    project.write(name, &format!("#!/bin/sh\n{body}\n"));
    fs::set_permissions(project.path(name), fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn every_kind_of_plain_test_gets_its_verdict_and_the_summary_accounts_for_all() {
    let project = kinds();
    let ran = hunt(&project, "--runs 300 --github").exits(1);
    assert_verdicts_are_as_named(&ran, 9);
    let ran =
        ran.says("2 flaky, 2 broken, 1 skipped, 4 steady; 1 ignored test, 1 doctest left out");
    let reason = &ran.test("tests::skipped_without_its_database")["reason"];
    assert!(reason.as_str().unwrap().contains("127.0.0.1:5432"));
    assert_replays(&project, &ran.test("tests::flaky_lost_update"));

    assert!(ran.stderr.contains("set-output name=a::b"));
    for line in ran.stderr.lines() {
        let is_ours = line.starts_with("::error ") || line.starts_with("::warning ");
        assert!(
            is_ours || !line.trim_start().starts_with("::") && !line.contains("##["),
            "{line}"
        );
    }

    hunt(&project, "broken_").exits(1).says("0 flaky, 2 broken");
    let empty = hunt(&project, "steady_empty --time 30s --strict").exits(0);
    assert!(empty.test("tests::steady_empty")["runs"].as_u64() < Some(20));
}

#[test]
fn tests_that_collide_are_named_with_what_they_share() {
    let project = project(COMPANY);
    let ran = hunt(&project, "--runs 60 --jobs 2").exits(1);
    assert_verdicts_are_as_named(&ran, 13);
    let line = COMPANY
        .lines()
        .position(|line| line.contains("the shared line"));
    let site = format!("at src/lib.rs:{}", line.unwrap() + 1);
    let rate = format!("the static bare::RATE: flaky_static_a {site}, and flaky_static_b {site}");
    for (name, with, shared) in [
        ("flaky_static_a", "flaky_static_b", &*rate),
        ("flaky_port_b", "flaky_port_a", "port 28417"),
        (
            "flaky_reads_a_variable",
            "steady_sets_a_variable",
            "the variable SHOP_MODE",
        ),
        ("then_flaky_unseen_read", "steady_unseen_write", ""),
    ] {
        let test = ran.test(name);
        assert_eq!(test["with"], json!([with]));
        assert!(
            test["shared"].to_string().contains(shared),
            "{}",
            test["shared"]
        );
        assert_replays(&project, &test);
    }

    hunt(&project, "--runs 20 --alone")
        .exits(0)
        .says("13 steady");
    project.write(CONFIG, "env.RUST_TEST_THREADS = '1'");
    let in_order = hunt(&project, "--runs 20")
        .exits(1)
        .says("1 flaky, 12 steady");
    assert_eq!(
        in_order.test("then_flaky_unseen_read")["with"],
        json!(["steady_unseen_write"])
    );

    let token = ran.test("flaky_static_a")["token"]
        .as_str()
        .unwrap()
        .to_owned();
    project.write("src/lib.rs", &COMPANY.replace("flaky_static_b", "renamed"));
    project
        .run(&format!("replay {token}"))
        .exits(2)
        .says("failed beside is gone");
}

#[test]
fn a_rare_failure_of_a_tests_own_is_not_blamed_on_its_company() {
    let mut source = String::from(
        "use std::hash::{BuildHasher, RandomState};
        use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
        static CALLS: AtomicU32 = AtomicU32::new(0);
        pub fn toss() -> u64 { CALLS.fetch_add(1, SeqCst); RandomState::new().hash_one(0) % 200 }",
    );
    source
        .extend((0..12).map(|n| format!("#[test] fn rare_{n}() {{ assert_ne!(toss(), {n}) }}\n")));
    let ran = hunt(&project(&source), "--runs 20").exits(1);
    for test in tests(&ran) {
        assert!(test["with"][0].is_null(), "{}", ran.stderr);
    }
}

#[test]
fn much_work_is_not_taken_for_a_spin_and_a_spin_still_is() {
    let project = project(include_str!("plain/busy.rs"));
    assert_verdicts_are_as_named(&hunt(&project, "--runs 2 --alone steady_").exits(0), 2);
    assert_verdicts_are_as_named(&hunt(&project, "--runs 60 flaky_").exits(1), 1);
}

#[test]
fn the_examples_are_built_for_a_test_that_runs_one() {
    let project = project(
        r#"#[test]
        fn steady_finds_the_example() {
            let own = std::env::current_exe().unwrap();
            assert!(own.ancestors().nth(2).unwrap().join("examples/greet").exists());
        }"#,
    );
    project.write("examples/greet.rs", "fn main() {}");
    assert_verdicts_are_as_named(&hunt(&project, "--runs 5").exits(0), 1);
}

#[test]
fn a_harness_of_its_own_is_judged_as_far_as_it_lists_its_tests() {
    let project = project("");
    let targets =
        "[[test]]\nname = 'lists'\nharness = false\n[[test]]\nname = 'mute'\nharness = false";
    project.write("Cargo.toml", &(project.read("Cargo.toml") + targets));
    project.write("tests/lists.rs", include_str!("plain/harness.rs"));
    project.write("tests/mute.rs", "fn main() {}");
    let ran = hunt(&project, "--runs 200").exits(1);
    assert_verdicts_are_as_named(&ran.says("mute has a harness of its own"), 2);
}

#[test]
fn the_projects_runner_wrapper_and_variables_are_its_own() {
    let project = project(
        "#[test] fn own() {
            assert_eq!(env!(\"WRAPPED\"), \"yes\");
            assert_eq!(std::env::var(\"RAN\").unwrap(), \"yes\");
            std::hint::black_box([0_u8; 10 << 20]);
        }",
    );
    script(&project, "runner", "RAN=yes \"$@\"");
    script(&project, "wrapper", "WRAPPED=yes exec \"$@\"");
    let config = "target.'cfg(unix)'.runner = './runner'\nbuild.rustc-wrapper = './wrapper'\n\
        env.RUST_MIN_STACK = '40000000'";
    project.write(CONFIG, config);
    hunt(&project, "--strict").exits(0).says("1 steady");

    script(&project, "runner", "unset LD_PRELOAD; RAN=yes \"$@\"");
    hunt(&project, "--strict")
        .exits(2)
        .says("its runner must pass LD_PRELOAD on");
}

#[test]
fn a_run_that_never_ends_is_not_waited_for_and_does_not_outlive_the_command() {
    let project = kinds();
    let mut command = project.command("hunt --json --time 1s -- --ignored");
    let ran = run(command.env("LASTORDERS_WATCHDOG", "1h")).exits(2);
    assert_eq!(ran.test("tests::endless")["result"], "skipped");
    ran.says("the time ran out");

    let mut command = project.command("hunt --runs 1 -- --ignored");
    command
        .env("LASTORDERS_WATCHDOG", "1h")
        .stderr(Stdio::null());
    let mut hunt = command.spawn().unwrap();
    let folder = fs::canonicalize(project.path(".")).unwrap();
    let command_lines = || {
        let processes = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|each| each.path());
        let own =
            processes.filter(|each| fs::read_link(each.join("cwd")).is_ok_and(|own| own == folder));
        Vec::from_iter(own.flat_map(|each| fs::read_to_string(each.join("cmdline"))))
    };
    // The searching process, and the worker that makes its run.
    wait_until(|| {
        command_lines()
            .iter()
            .filter(|line| line.contains("tests::endless"))
            .count()
            > 1
    });
    hunt.kill().unwrap();
    hunt.wait().unwrap();
    wait_until(|| command_lines().is_empty());
}
