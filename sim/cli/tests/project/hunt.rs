//! `lastorders hunt` on `flakes/`. Each hunt has `--workspace`, so that all share one build of tokio.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::scratch::{CONFIG, Ran, Scratch, run};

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
#[ignore = "builds tokio"]
fn planted_tests_are_flaky_and_replay_and_their_twins_are_steady() {
    let project = Scratch::flakes();
    let before = project.files();
    let ran = hunt(&project, "--test planted --runs 2000 --alone").exits(1);
    let ran = ran.says("8 flaky, 8 steady").says("tests/planted.rs:");
    for test in tests(&ran) {
        if test["name"].as_str().unwrap().starts_with("repaired::") {
            assert_eq!(
                (&test["result"], &test["runs"]),
                (&"steady".into(), &2000.into())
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
    assert!(
        hang["findings"][0]["text"]
            .as_str()
            .unwrap()
            .contains("on a Notify")
    );
    ran.says("needs a stall of");
    assert_eq!(project.files(), before);
}

#[test]
#[ignore = "builds tokio"]
fn every_shape_of_sound_test_is_steady() {
    let line = "--lib --test sound --runs 100 --strict --alone";
    let ran = hunt(&Scratch::flakes(), line).exits(0);
    assert_eq!(ran.test("tests::unit")["package"], "shapes");
    ran.says("0 flaky, 20 steady;");
}

#[test]
#[ignore = "builds tokio"]
fn each_verdict_and_option_does_what_it_says() {
    let project = Scratch::flakes();
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = service.local_addr().unwrap().to_string();
    let mut all = project.command("hunt --workspace --test verdicts --runs 200 --seed 1 --json");
    all.args(["--features=extra", "--junit=junit.xml", "--github"]);
    let ran = run(all.env("SERVICE", &address)).exits(1);
    let ran = ran.says("0 flaky, 1 broken, 2 skipped, 3 steady; 1 ignored test");
    let reason = |name| ran.test(name)["reason"].as_str().unwrap().to_owned();
    assert_eq!(ran.test("always_fails")["result"], "broken");
    assert!(reason("real_device").contains("shapes/tests/verdicts.rs:"));
    assert!(reason("real_service").contains(&address));
    assert!(!ran.stderr.contains('\u{1b}') && ran.stderr.contains("::error title=always_fails"));
    let junit = project.read("junit.xml");
    assert!(junit.contains(r#"tests="6""#) && junit.contains("<error") && !junit.contains("<b>"));

    let only = |line: &str| {
        hunt(
            &project,
            &format!("--test verdicts -F extra --runs 200 {line}"),
        )
    };
    only("generous --strict").exits(0);
    only("--strict -- generous real_device").exits(1);
    only("real_device").exits(2).says("could judge none");
    only("no_such_test").exits(2).says("no test ran");
    let leaks = only("_helper --leaks").exits(1).says("1 flaky, 1 steady");
    let leak = leaks.test("leaves_a_helper");
    project
        .run(replay_line(&leak))
        .exits(1)
        .says("spawned at shapes/tests/verdicts.rs:");
    let slow = only("generous_timeout --profile ci").exits(1);
    assert!(slow.test("generous_timeout")["stall_ms"].as_u64() >= Some(1_000));

    let toss = only("-- --ignored").exits(1).test("coin_toss");
    project.run(replay_line(&toss)).exits(1).says("tails");
    let reordered = hunt(&project, "--test sound queue_order --runs 200 --any-order");
    let reordered = reordered.exits(1).test("queue_order");
    project.run(replay_line(&reordered)).exits(1);
}

#[test]
#[ignore = "builds tokio"]
fn the_oldest_tokio_is_the_projects_own_and_may_be_vendored() {
    let project = Scratch::flakes().built_apart();
    let manifest = project.read("Cargo.toml");
    let pinned = manifest.replace(r#"version = "1""#, r#"version = "~1.18""#);
    project.write("Cargo.toml", &pinned.replace("members", "exclude"));
    let vendored = run(project.program("cargo").arg("vendor")).exits(0);
    project.write(CONFIG, &vendored.stdout);
    let lock = project.read("Cargo.lock");
    let ran = hunt(
        &project,
        "--frozen --any-order --alone --runs 500 -- select lost_notify",
    );
    let ran = ran
        .exits(1)
        .says("2 flaky, 2 steady")
        .says("spawned at tests/planted.rs:");
    assert_eq!(ran.json()["notices"], json!([]));
    assert!(lock.contains("1.18.") && project.read("Cargo.lock") == lock);

    // The token outlives an edit, and then shows the repair.
    let test = ran.test("flaky::select_branch");
    let source = project.read("tests/planted.rs");
    project.write("tests/planted.rs", &source.replace("(false)", "(true)"));
    project.run(replay_line(&test)).exits(0);
}

#[test]
#[ignore = "builds tokio"]
fn a_broken_build_is_cargos_to_explain() {
    let project = Scratch::flakes();
    project.write("tests/planted.rs", "const N: u8 = \"text\";");
    let ran = hunt(&project, "--test planted").exits(101);
    ran.says("mismatched types --> tests/planted.rs:1");
}

#[test]
#[ignore = "builds the lab"]
fn a_project_that_has_the_lab_is_hunted_but_for_its_own_searches() {
    let project = Scratch::new();
    let tests = "#[lastorders::test] async fn scenario(_: lastorders::Sim) { panic!() }
        #[lastorders::test] async fn drop_in() {
            use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
            let count = AtomicU32::new(0);
            let add = || count.store(count.load(SeqCst) + 1, SeqCst);
            std::thread::scope(|scope| (scope.spawn(add), add()).1);
            assert_eq!(count.into_inner(), 2);
        }";
    project.write("tests/hunted.rs", tests);
    let ran = hunt(&project, "--test hunted --runs 500").exits(1);
    ran.says("1 flaky; 1 lab test left out");
    assert!(!project.path("proptest-regressions").exists());
}

#[test]
fn what_a_hunt_cannot_do_is_refused_before_any_build() {
    let project = Scratch::bare(".");
    project.run("hunt --doc").exits(2).says("doctests");
    project.run("hunt -- --list").exits(2).says("cannot list");
    let profile = project.run("hunt --profile release");
    profile.exits(2).says("calm, jitter, ci");
}
