//! `lastorders hunt` on `flakes/`. Each hunt has `--workspace`, so that all share one build of tokio.

use std::net::TcpListener;

use serde_json::Value;

use crate::scratch::{Ran, Scratch, run};

fn hunt(project: &Scratch, line: &str) -> Ran {
    project.run(&format!("hunt --workspace --seed 1 --json {line}"))
}

fn tests(ran: &Ran) -> Vec<Value> {
    ran.json()["tests"].as_array().unwrap().clone()
}

/// The arguments of the replay line that a flaky test's report gives.
fn replay_line(test: &Value) -> &str {
    let line = test["findings"][0]["replay"].as_str().unwrap();
    line.strip_prefix("lastorders ").unwrap()
}

#[test]
#[ignore = "builds the lab"]
fn planted_tests_are_flaky_and_replay_and_their_twins_are_steady() {
    let project = Scratch::flakes();
    let before = project.files();
    let ran = hunt(&project, "--test planted --runs 500").exits(1);
    let ran = ran.says("8 flaky, 8 steady").says("tests/planted.rs:");
    for test in tests(&ran) {
        if test["name"].as_str().unwrap().starts_with("repaired::") {
            assert_eq!(
                (&test["result"], &test["runs"]),
                (&"steady".into(), &500.into())
            );
            continue;
        }
        let replayed = project.run(&format!("{} --json", replay_line(&test)));
        let again = &replayed.exits(1).json()["searches"][0]["findings"][0];
        assert_eq!(again["site"], test["findings"][0]["site"]);
    }
    assert!(ran.test("flaky::probe_timer")["stall_ms"].is_u64());
    assert!(ran.test("flaky::hash_order")["stall_ms"].is_null());
    let hang = ran.test("flaky::lost_notify_waiters");
    assert_eq!(hang["findings"][0]["kind"], "hang");
    ran.says("needs a stall of");
    assert_eq!(project.files(), before);
}

#[test]
#[ignore = "builds the lab"]
fn a_late_finding_counts_the_runs_of_the_first_pass_too() {
    let ran = hunt(&Scratch::flakes(), "--test planted flaky:: --time 10m").exits(1);
    let is_late = |test: &Value| test["runs"].as_u64() > Some(20);
    let late = tests(&ran).into_iter().find(is_late).unwrap();
    let finding = &late["findings"][0];
    let heading = format!(
        "run {}; {} of",
        finding["first_run"], finding["failing_runs"]
    );
    assert!(finding["first_run"].as_u64() > Some(20));
    ran.says(&heading).says("8 flaky");
}

#[test]
#[ignore = "builds the lab"]
fn every_shape_of_sound_test_is_steady() {
    let line = "--lib --test sound --test own_harness --runs 100 --strict";
    let ran = hunt(&Scratch::flakes(), line).exits(0);
    assert_eq!(ran.test("tests::unit")["package"], "shapes");
    ran.says("0 flaky, 14 steady; 1 other test");
}

#[test]
#[ignore = "builds the lab"]
fn each_verdict_and_option_does_what_it_says() {
    let project = Scratch::flakes();
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = service.local_addr().unwrap().to_string();
    let mut all = project.command("hunt --workspace --test verdicts --runs 200 --seed 1 --json");
    all.args(["--features=extra", "--junit=junit.xml", "--github"]);
    let ran = run(all.env("SERVICE", &address)).exits(0);
    let ran = ran.says("0 flaky, 1 broken, 2 skipped, 2 steady; 1 ignored test");
    let reason = |name| ran.test(name)["reason"].as_str().unwrap().to_owned();
    assert_eq!(ran.test("always_fails")["result"], "broken");
    assert!(reason("child_process").contains("shapes/tests/verdicts.rs:"));
    assert!(reason("real_service").contains(&address));
    assert!(!ran.stderr.contains('\u{1b}') && ran.stderr.contains("::warning title=always_fails"));
    let junit = project.read("junit.xml");
    assert!(junit.contains(r#"tests="5""#) && junit.contains("<error") && !junit.contains("<b>"));

    let only = |line: &str| {
        hunt(
            &project,
            &format!("--test verdicts -F extra --runs 200 {line}"),
        )
    };
    only("always_fails --strict").exits(1);
    only("child_process").exits(2).says("could judge none");
    only("no_such_test").exits(2).says("no #[tokio::test] ran");
    only("leaves_a_helper --leaks").exits(1).says("leak:");
    let slow = only("generous_timeout --profile ci").exits(1);
    assert!(slow.test("generous_timeout")["stall_ms"].as_u64() >= Some(1_000));

    let toss = only("-- --ignored").exits(1).test("coin_toss");
    project.run(replay_line(&toss)).exits(1).says("tails");
    let reordered = hunt(&project, "--test sound queue_order --runs 200 --any-order");
    reordered.exits(1).says("1 flaky");
}

#[test]
#[ignore = "builds the lab"]
fn an_older_tokio_is_replaced_for_the_hunt_alone() {
    let project = Scratch::flakes();
    let manifest = project.read("Cargo.toml");
    let pinned = manifest.replace(r#"version = "1""#, r#"version = "~1.38""#);
    project.write("Cargo.toml", &pinned);
    run(project.program("cargo").arg("generate-lockfile")).exits(0);
    let before = project.files();
    let ran = hunt(&project, "--locked --test planted flaky::select --runs 50");
    let ran = ran.exits(1).says("in place of 1.38.");
    assert_eq!(project.files(), before);

    // The token outlives an edit, and then shows the repair.
    let test = ran.test("flaky::select_branch");
    let source = project.read("tests/planted.rs");
    project.write("tests/planted.rs", &source.replace("(false)", "(true)"));
    project.run(replay_line(&test)).exits(0);
}

#[test]
#[ignore = "builds the lab"]
fn a_broken_build_is_cargos_to_explain() {
    let project = Scratch::flakes();
    project.write("tests/planted.rs", "const N: u8 = \"text\";");
    let ran = hunt(&project, "--test planted").exits(101);
    ran.says("mismatched types --> tests/planted.rs:1");
}

#[test]
fn what_a_hunt_cannot_do_is_refused_before_any_build() {
    let project = Scratch::bare(".");
    project.run("hunt --doc").exits(2).says("doctests");
    project.run("hunt -- --list").exits(2).says("cannot list");
    let profile = project.run("hunt --profile release");
    profile.exits(2).says("calm, jitter, ci");
}
