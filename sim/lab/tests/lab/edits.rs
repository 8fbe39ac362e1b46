//! A saved case goes on catching its bug after the code around it has changed.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::{env, fs};

use lastorders::{Lab, Sim};
use tokio::task::coop::consume_budget;
use tokio::task::{spawn, spawn_blocking, yield_now};
use tokio::time::sleep;

use crate::processes::Workspace;
use crate::support::{assert_says, ms};

const CHILD: &str = "edits::child_that_is_edited";
const EDITS: [&str; 20] = [
    "spawn before",
    "two spawns before",
    "spawn between",
    "spawn after",
    "spawn removed",
    "client before",
    "client after",
    "pipe before",
    "moment before",
    "thread before",
    "closure before",
    "server renamed",
    "handler yields",
    "handler has a ready await",
    "handler sleeps",
    "handler spawns",
    "rival yields",
    "server yields",
    "server sleeps",
    "input drawn",
];

/// The handler must be held back until the rival has closed, and the stop must land before both.
#[test]
#[ignore = "run by the other tests here"]
fn child_that_is_edited() {
    let edit = env::var("EDIT").unwrap_or_default();
    let edit: &'static str = edit.leak();
    let is = move |name: &str| edit == name;
    let runs = if edit.is_empty() { 300 } else { 1 };
    Lab::new()
        .seed(1)
        .runs(runs)
        .check(move |sim: Sim| async move {
            is("client before").then(|| sim.client("client", async {}));
            is("pipe before").then(|| sim.pipe(8));
            is("input drawn").then(|| sim.draw(0..9));
            let own = sim.clone();
            sim.server(
                if is("server renamed") {
                    "app"
                } else {
                    "server"
                },
                |stop| async move {
                    println!("the scenario runs");
                    let mut tasks = Vec::from_iter((!is("spawn removed")).then(|| spawn(async {})));
                    let extra = |name: &str| is(name).then(|| spawn(async {}));
                    tasks.extend(
                        ["spawn before", "two spawns before", "two spawns before"]
                            .into_iter()
                            .filter_map(extra),
                    );
                    drop(is("moment before").then(|| own.moment("unused")));
                    is("thread before").then(|| std::thread::spawn(mpsc::channel::<()>).join());
                    tasks.extend(is("closure before").then(|| spawn_blocking(|| {})));
                    if is("server yields") {
                        yield_now().await;
                    }
                    sleep(ms(if is("server sleeps") { 15 } else { 10 })).await;
                    let (closed, is_stopping) = (Arc::new(AtomicBool::new(false)), stop.is_set());
                    let seen = closed.clone();
                    tasks.push(spawn(async move {
                        match edit {
                            "handler yields" => yield_now().await,
                            "handler has a ready await" => consume_budget().await,
                            "handler sleeps" => sleep(ms(1)).await,
                            "handler spawns" => spawn(async {}).await.unwrap(),
                            _ => {}
                        }
                        (is_stopping && seen.load(SeqCst) && !is("fix"))
                            .then(|| spawn(pending::<()>()));
                    }));
                    tasks.extend(extra("spawn between"));
                    if !is("rewrite") {
                        tasks.push(spawn(async move {
                            if is("rival yields") {
                                yield_now().await;
                            }
                            sleep(ms(5)).await;
                            closed.store(true, SeqCst);
                        }));
                    }
                    tasks.extend(extra("spawn after"));
                    for task in tasks {
                        task.await.unwrap();
                    }
                },
            );
            is("client after").then(|| sim.client("client", async {}));
        });
}

fn with_a_saved_case() -> (Workspace, std::path::PathBuf, String) {
    let workspace = Workspace::new();
    assert!(!workspace.run_test(CHILD, &[]).0);
    let file = workspace.path("proptest-regressions/member/lab.edits.child_that_is_edited.txt");
    let saved = fs::read_to_string(&file).unwrap();
    (workspace, file, saved)
}

#[test]
fn every_ordinary_edit_still_catches_the_bug() {
    let (workspace, file, saved) = with_a_saved_case();
    for edit in EDITS {
        fs::write(&file, &saved).unwrap();
        let (passed, text) = workspace.run_test(CHILD, &[("EDIT", edit)]);
        assert!(!passed && text.contains("saved case"), "{edit}: {text}");
        // Whatever is in the file now fits as it stands, and is the only case there.
        let again = workspace.run_test(CHILD, &[("EDIT", edit)]).1;
        assert!(
            again.contains("saved case") && !again.contains("found near"),
            "{edit}: {again}"
        );
        assert_eq!(
            fs::read_to_string(&file).unwrap().lines().count(),
            saved.lines().count()
        );
    }
}

#[test]
fn a_fix_is_silent_and_a_rewrite_has_lapsed() {
    let (workspace, ..) = with_a_saved_case();
    let strictly = |edit| workspace.run_test(CHILD, &[("EDIT", edit), ("LASTORDERS_STRICT", "1")]);
    let (passed, text) = strictly("fix");
    assert!(passed, "{text}");
    let (passed, text) = strictly("rewrite");
    assert!(
        !passed && text.contains("has lapsed") && text.contains("LASTORDERS_STRICT"),
        "{text}"
    );
    assert!(workspace.run_test(CHILD, &[("EDIT", "rewrite")]).0);
}

#[test]
fn a_case_saved_under_another_name_still_replays() {
    let (workspace, file, saved) = with_a_saved_case();
    let text = saved.lines().last().unwrap().split(' ').next().unwrap();
    let mut token: lastorders_format::token::Token = text.parse().unwrap();
    token.scenario += 1;
    fs::write(file, token.to_string()).unwrap();
    assert_says(
        workspace.run_test(CHILD, &[("EDIT", "none")]).1,
        "saved case",
    );
}

#[test]
fn a_pasted_token_makes_one_run() {
    let (workspace, _, saved) = with_a_saved_case();
    let token = saved.lines().last().unwrap().split(' ').next().unwrap();
    for pasted in [
        format!("`{token}`."),
        format!("“{token}”"),
        format!("> {}\n> {}", &token[..20], &token[20..]),
    ] {
        let (passed, text) = workspace.run_test(CHILD, &[("LASTORDERS_REPLAY", &pasted)]);
        assert!(
            !passed && text.matches("the scenario runs").count() == 1,
            "{text}"
        );
    }
}

#[test]
fn a_members_stale_lockfile_does_not_move_its_cases() {
    let workspace = Workspace::new();
    fs::write(workspace.path("Cargo.toml"), "[workspace]\n").unwrap();
    fs::write(
        workspace.path("Cargo.lock"),
        "[[package]]\nname = \"member\"\n",
    )
    .unwrap();
    fs::write(workspace.path("member/Cargo.lock"), "").unwrap();
    workspace.run_test(CHILD, &[]);
    assert!(workspace.path("proptest-regressions").exists());
}

#[test]
#[ignore = "run by the other tests here"]
fn child_that_draws() {
    use proptest::strategy::Strategy;
    let outcome = Lab::new().seed(1).runs(5).explore(|sim: Sim| async move {
        let drawn = sim.draw((1..50_u32).prop_flat_map(|most| (0..most * 100, 0..most)));
        assert!(drawn.0 < 20);
    });
    println!("\ndrew {:?}", outcome.findings()[0].token());
}

#[test]
fn proptests_variables_do_not_change_a_token() {
    let drawn = |variables: &[(&str, &str)]| {
        let text = Workspace::new()
            .run_test("edits::child_that_draws", variables)
            .1;
        text.lines()
            .find(|line| line.starts_with("drew"))
            .unwrap()
            .to_owned()
    };
    assert_eq!(drawn(&[]), drawn(&[("PROPTEST_CASES", "1")]));
}
