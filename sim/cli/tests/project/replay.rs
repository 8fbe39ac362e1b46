use std::fs::{self, File};

use crate::planted::debug;
use crate::scratch::{Scratch, line_of, run};

const SAVED: &str = "proptest-regressions/shop/shop.racy.txt";

/// Finds the race as CI would, which saves nothing in the tree. Returns the log and the token.
fn found_in_ci(shop: &Scratch, title: &str) -> (String, String) {
    let test = title.split('/').next().unwrap();
    let ran = run(shop.command(&format!("test {test} --json")).env("CI", "1"));
    let token = ran.search(title)["findings"][0]["token"].clone();
    (ran.stderr, token.as_str().unwrap().into())
}

#[test]
#[ignore = "builds the scratch project"]
fn a_token_a_saved_file_and_a_log_each_rerun_one_run() {
    let shop = Scratch::new();
    let (log, token) = found_in_ci(&shop, "racy");
    let stamp = |line| format!("2026-01-02T03:04:05.6789012Z \x1b[31;1m{line}\x1b[0m\r\n");
    let log: String = log.lines().map(stamp).collect();
    shop.write("job log.txt", &log);
    let line = format!("LASTORDERS_REPLAY={token}");
    let sources: [&[&str]; 6] = [
        &[&token],
        &[&format!("target/{SAVED}")],
        &["job log.txt"],
        &[&format!("---- racy ----\n{log}")],
        &[&line, "cargo", "test", "racy"],
        &[],
    ];
    for source in sources {
        let input = File::open(shop.path("job log.txt")).unwrap();
        let ran = run(shop.command("replay").args(source).stdin(input)).exits(1);
        let ran = ran
            .says("INFO order taken table=7")
            .says("fail 1 1 shop racy");
        assert_eq!(ran.stdout.matches("replayed; ").count(), 1, "one report");
    }
    assert!(!shop.path("ordinary-ran").exists() && !shop.path(SAVED).exists());
    let fixed = run(shop.command("replay").arg(token).env("FIXED", "1"));
    fixed.exits(0).says("pass 1 0 shop racy");
}

#[test]
#[ignore = "builds the scratch project"]
fn a_kept_case_runs_first_from_then_on() {
    let shop = Scratch::new();
    let (_, token) = found_in_ci(&shop, "racy");
    shop.run("test racy --runs 1")
        .exits(101)
        .says("saved case target/");
    fs::remove_dir_all(shop.path("target")).unwrap();
    shop.run("test racy --runs 1").exits(0);

    let keep = format!("replay --keep {token}");
    shop.run(&keep).exits(1).says(&format!("kept in {SAVED}"));
    shop.run(&keep).exits(1).says("already in");
    assert_eq!(shop.read(SAVED).matches(&token).count(), 1);
    let ran = shop.run("test racy --runs 1");
    ran.exits(101).says(&format!("saved case {SAVED}"));
}

#[test]
#[ignore = "builds the scratch project"]
fn a_scenarios_fault_is_verified_and_its_case_is_kept_once_it_is_fixed() {
    let shop = Scratch::new();
    let (_, token) = found_in_ci(&shop, "racy");
    fs::remove_dir_all(shop.path("target")).unwrap();
    let ran = shop.run(&format!("verify {token}")).exits(1);
    ran.says("not fixed. It failed").says("of 60 runs before");
    let fixed = |line: &str| run(shop.command(line).env("FIXED", "1"));
    let ran = fixed(&format!("verify {token} --keep")).exits(0);
    ran.says("fixed. It failed")
        .says(&format!("kept in {SAVED}"));
    fixed("test racy --strict").exits(0);
    let ran = shop.run("test racy --runs 1").exits(101);
    ran.says(&format!("saved case {SAVED}"));
}

#[test]
#[ignore = "builds the scratch project, and needs gdb"]
fn a_breakpoint_in_an_isolated_scenario_is_hit_once() {
    let shop = Scratch::new();
    let (_, token) = found_in_ci(&shop, "racy");
    let line = line_of("let known = followers");
    let ran = debug(
        &shop,
        &token,
        &format!("break shop.rs:{line}\ncontinue\ncontinue\n"),
    );
    let (_, session) = ran.stdout.split_once("Breakpoint 1, ").expect(&ran.stdout);
    assert_eq!(session.matches("Breakpoint 2, ").count(), 1, "{session}");
    assert!(session.contains("test result: FAILED"), "{session}");
}

#[test]
#[ignore = "builds the scratch project"]
fn a_named_scenario_is_found_and_fails_though_its_test_passes() {
    let shop = Scratch::new();
    let (_, token) = found_in_ci(&shop, "named/by name");
    let hinted = format!("replay LASTORDERS_REPLAY={token} cargo test named");
    shop.run(&hinted).exits(1).says("task 4 spawned at");
    assert!(!shop.path("ordinary-ran").exists());
    let bare = shop.run(&format!("replay {token}"));
    bare.exits(1).says("fail 1 1 shop named/by name");
}

#[test]
#[ignore = "builds the scratch project"]
fn a_test_is_found_in_another_package_or_ignored() {
    let shop = Scratch::new();
    let ran = shop.run("test stalled --json -- --ignored").exits(101);
    let token = ran.search("stalled")["findings"][0]["token"].clone();
    shop.write(
        "Cargo.toml",
        &(shop.read("Cargo.toml") + "members = ['annex']"),
    );
    shop.write(
        "annex/Cargo.toml",
        "package = { name = 'annex', edition = '2024' }",
    );
    shop.write("annex/src/lib.rs", "");
    let mut command = shop.command("replay");
    command
        .arg(token.as_str().unwrap())
        .current_dir(shop.path("annex"));
    run(&mut command).exits(1).says("fail 1 1 shop stalled");
}

#[test]
#[ignore = "builds the scratch project"]
fn another_projects_token_is_an_error() {
    let ran = Scratch::new().run("replay v1.ieod42cu7000007nvrngc001okv0");
    ran.exits(2).says("no test replayed v1.ieod42");
}
