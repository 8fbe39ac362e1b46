//! Planted bugs, from a hunt's report through a bad repair to a good one.
//!
//! Each file of `planted/` has a test called `flaky`. A line that the report must begin by naming
//! ends in `// cause`. A repair is a comment: `//fixed+ CODE` adds a line, and `//fixed= CODE`
//! replaces the last line of code. `//narrowed` is the same for a sleep that only hides the bug.

use std::fs::{self, File};
use std::path::Path;

use serde_json::Value;

use crate::scratch::{Ran, Scratch, run};

/// Each file, and whether its bug needs a pause.
const BUGS: [(&str, bool); 10] = [
    ("check_then_act", false),
    ("connect_early", false),
    ("half_written_file", false),
    ("hash_order", false),
    ("lost_update", false),
    ("lost_wake", false),
    ("select", false),
    ("shared_static", false),
    ("sleep_for_a_wait", true),
    ("unwaited_child", false),
];

fn source(bug: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/project/planted");
    fs::read_to_string(folder.join(format!("{bug}.rs"))).unwrap()
}

/// The lines of a bug's file with `repair` made, and no other.
fn edited(bug: &str, repair: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for line in source(bug).lines() {
        let comment = line.trim_start().strip_prefix("//");
        let edit = comment.and_then(|comment| comment.strip_prefix(repair)?.split_at_checked(1));
        match edit {
            Some(("=", code)) => *lines.last_mut().unwrap() = code.to_owned(),
            Some(("+", code)) => lines.push(code.to_owned()),
            _ if comment.is_some() => {}
            _ => lines.push(line.to_owned()),
        }
    }
    lines
}

fn plant(project: &Scratch, repair: &str) {
    let modules = BUGS.map(|(bug, _)| format!("mod {bug};\n"));
    project.write("tests/bugs/main.rs", &modules.concat());
    for (bug, _) in BUGS {
        project.write(
            &format!("tests/bugs/{bug}.rs"),
            &edited(bug, repair).join("\n"),
        );
    }
}

#[track_caller]
fn assert_begins_with_its_lines(bug: &str, finding: &Value) {
    let report = finding["text"].as_str().unwrap();
    let opening = Vec::from_iter(report.lines().take(3)).join(" ") + " ";
    let lines = edited(bug, "as found").into_iter().zip(1..);
    let marked = Vec::from_iter(lines.filter(|(line, _)| line.ends_with("// cause")));
    assert!(!marked.is_empty(), "{bug} has no line marked");
    for (_, number) in marked {
        let site = format!("tests/bugs/{bug}.rs:{number}");
        let mut words = opening.split([' ', ',']);
        assert!(
            words.any(|word| word == site),
            "{site} is not named in:\n{report}"
        );
    }
}

/// Verifies every token at once. Returns what is said of each bug.
fn verify(project: &Scratch, options: &str, status: i32) -> [String; BUGS.len()] {
    let line = format!("verify tokens.txt --workspace --test bugs --seed 1 --json {options}");
    let ran = project.run(line.trim_end()).exits(status);
    BUGS.map(|(bug, _)| {
        ran.search(&format!("{bug}::flaky"))["verified"][0]
            .as_str()
            .unwrap()
            .into()
    })
}

fn hunt(project: &Scratch, runs: u32) -> Ran {
    project.run(&format!(
        "hunt --workspace --test bugs --seed 1 --jobs 2 --runs {runs} --json"
    ))
}

#[test]
#[ignore = "builds tokio"]
fn each_report_begins_with_the_lines_to_change_and_only_a_real_repair_verifies() {
    let project = Scratch::flakes();
    plant(&project, "as found");
    let ran = hunt(&project, 1_000).exits(1);
    let mut tokens = String::new();
    for (bug, needs_a_pause) in BUGS {
        let test = ran.test(&format!("{bug}::flaky"));
        assert_eq!(test["result"], "flaky", "{bug}");
        assert_begins_with_its_lines(bug, &test["findings"][0]);
        assert_eq!(test["stall_ms"].is_u64(), needs_a_pause, "{bug}");
        tokens += &format!("{}\n", test["token"].as_str().unwrap());
    }
    project.write("tokens.txt", &tokens);

    for repair in ["as found", "narrowed"] {
        plant(&project, repair);
        for (verdict, (bug, _)) in verify(&project, "", 1).iter().zip(BUGS) {
            assert!(
                verdict.starts_with("not fixed. It failed "),
                "{bug}, {repair}: {verdict}"
            );
        }
    }
    plant(&project, "fixed");
    for (verdict, (bug, _)) in verify(&project, "--runs 100 --keep", 0).iter().zip(BUGS) {
        assert!(verdict.starts_with("fixed. It failed "), "{bug}: {verdict}");
    }
    // One run of its own could not meet them all, so these are the kept cases.
    plant(&project, "as found");
    let ran = hunt(&project, 1).exits(1);
    for (bug, _) in BUGS {
        let notes = ran.test(&format!("{bug}::flaky"))["notes"].to_string();
        assert!(notes.contains("still fails"), "{bug}: {notes}");
    }
}

#[test]
#[ignore = "builds tokio"]
fn a_test_that_polls_for_ever_is_given_up_on_early_unless_it_waits_for_a_timer() {
    let project = Scratch::flakes();
    let tests = "use std::time::Duration;
        async fn beside_a_ticker(late: impl Future<Output = ()>) {
            tokio::spawn(async { loop { tokio::time::sleep(Duration::from_millis(10)).await } });
            let began = std::time::Instant::now();
            tokio::time::sleep(Duration::from_millis(1)).await;
            if began.elapsed() > Duration::from_millis(10) { late.await }
        }
        #[tokio::test] async fn hangs() { beside_a_ticker(std::future::pending()).await }
        #[tokio::test] async fn backs_off() {
            beside_a_ticker(async { tokio::time::sleep(Duration::from_secs(22)).await }).await
        }";
    project.write("tests/ticking.rs", tests);
    let line = "hunt --workspace --test ticking --alone --seed 1 --runs 20 --json";
    let ran = project.run(line).exits(1).says("1 flaky, 1 steady");
    let finding = &ran.test("hangs")["findings"][0];
    assert!(
        finding["kind"] == "hang" && finding["ended_ms"].as_u64() < Some(60_000),
        "{finding}"
    );
}

/// Runs gdb on the token's run, and gives it `commands` once it has stopped.
#[track_caller]
pub(crate) fn debug(project: &Scratch, token: &str, commands: &str) -> Ran {
    project.write("commands", commands);
    let mut command = project.command(&format!("replay {token} --debugger gdb"));
    // A session may wait at its breakpoint for longer than this.
    command.env("LASTORDERS_WATCHDOG", "2s");
    run(command.stdin(File::open(project.path("commands")).unwrap())).exits(1)
}

#[test]
#[ignore = "needs gdb"]
fn a_debugger_stops_a_hunted_test_before_its_choice_and_then_at_the_users_breakpoint() {
    let project = Scratch::bare(".");
    project.write("src/lib.rs", &edited("lost_update", "as found").join("\n"));
    let found = project
        .run("hunt --seed 1 --runs 500 --json")
        .exits(1)
        .test("flaky");
    let commands = "shell sleep 3\nbreak src/lib.rs:15\ncontinue\nbacktrace 1\ncontinue\n";
    let ran = debug(&project, found["token"].as_str().unwrap(), commands);
    let (_, session) = ran.stdout.split_once("Breakpoint 1, ").expect(&ran.stdout);
    let (stop, rest) = session.split_once("Breakpoint 2, ").expect(session);
    assert!(
        stop.contains("count_a_pint") && stop.contains("poured."),
        "{stop}"
    );
    assert!(
        rest.contains("src/lib.rs:15") && rest.contains("exited normally"),
        "{rest}"
    );
    assert!(!rest.contains("Breakpoint 2, "), "one run: {rest}");
}

#[test]
fn what_cannot_be_debugged_or_verified_is_refused_with_its_reason() {
    let project = Scratch::bare(".");
    let (one, other) = ("v1.ieod42cu7000007nvrngc001okv0", "v1.g208100100001fuq");
    for (line, why) in [
        (
            format!("replay {one} --debugger windbg"),
            "expected gdb, lldb",
        ),
        (
            format!("replay {one} --debugger /no/such/gdb"),
            "cannot run the debugger /no/such/gdb",
        ),
        (
            format!("replay {one} {other} --files out"),
            "take one token, and there are 2",
        ),
        (
            format!("replay {one} --files Cargo.toml/out"),
            "cannot create Cargo.toml/out",
        ),
        ("replay --debugger gdb".into(), "needs standard input"),
        (format!("verify {}", &one[..20]), "cut short or mistyped"),
        (format!("verify {one} --max-stall 10"), "--max-stall"),
        (format!("verify {one}"), "no test replayed"),
    ] {
        project.run(&line).exits(2).says(why);
    }
}
