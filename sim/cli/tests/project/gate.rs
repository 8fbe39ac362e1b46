//! `lastorders hunt` as a gate: stalls, the baseline, settings, saved cases and shards.

use std::net::TcpListener;

use serde_json::json;

use crate::scratch::{LASTORDERS, Ran, Scratch, run};

const BASELINE: &str = "ci/known.txt";
const GATE: &str = "--baseline ci/known.txt";

fn project() -> Scratch {
    let project = Scratch::bare(".");
    project.write("src/lib.rs", include_str!("plain/gate.rs"));
    project
}

fn configure(project: &Scratch, settings: &str) {
    let manifest = project.read("Cargo.toml");
    let table = "[workspace.metadata.lastorders]\n";
    let rest = manifest.split(table).next().unwrap();
    project.write("Cargo.toml", &format!("{rest}{table}{settings}\n"));
}

/// `faults` are variables, such as `A_LIMIT=40 C_RACES=1`.
fn hunt(project: &Scratch, faults: &str, line: &str) -> Ran {
    let line = format!("hunt --lib --alone --seed 1 --json {line}");
    let variables = faults.split(' ').filter_map(|each| each.split_once('='));
    run(project.command(line.trim_end()).envs(variables))
}

/// Each test's name and stall, with 0 for a race.
fn known(project: &Scratch) -> Vec<(String, u64)> {
    let entry = |line: &str| {
        let mut words = line.strip_prefix("bare bare ")?.split(' ');
        let (name, needs) = (words.next()?, words.next()?);
        let stall = needs.replace("race", "0").replace("ms", "");
        Some((name.to_owned(), stall.parse().unwrap()))
    };
    project.read(BASELINE).lines().filter_map(entry).collect()
}

#[test]
fn races_come_first_and_a_test_that_needs_more_than_the_longest_stall_is_steady() {
    let (project, faults) = (project(), "A_LIMIT=40 B_LIMIT=5 C_RACES=1");
    let ran = hunt(&project, faults, "--runs 300").exits(1);
    let flaky = ran.stderr.lines().filter(|line| line.starts_with("flaky "));
    let order = Vec::from_iter(flaky.map(|line| line.split_whitespace().nth(2).unwrap()));
    assert_eq!(order, ["c_counts", "b_waits", "a_waits"]);
    let first_report = ran.stderr.lines().find(|line| line.starts_with("---- "));
    assert_eq!(first_report, Some("---- bare c_counts ----"));

    let ran = hunt(&project, faults, "--runs 300 --max-stall 10ms").exits(1);
    assert_eq!(ran.test("a_waits")["result"], "steady");
    assert_eq!(ran.json()["max_stall_ms"], 10);
    ran.says("2 flaky, 1 steady").says("stalls up to 10 ms");
    let ran = hunt(&project, faults, "--runs 300 --max-stall 0");
    ran.exits(1)
        .says("1 flaky, 2 steady")
        .says("needs no stall");
}

#[test]
fn known_tests_pass_the_gate_until_they_get_worse() {
    let project = project();
    let gate = |faults, more: &str| hunt(&project, faults, &format!("--runs 300 {GATE} {more}"));
    gate("", "")
        .exits(2)
        .says("there is no baseline ci/known.txt");
    let accepted = gate("A_LIMIT=40 C_RACES=1", "--update-baseline");
    accepted.exits(0).says("2 tests accepted, 0 removed");
    let tests = known(&project);
    assert_eq!(
        (&*tests[0].0, &tests[1]),
        ("a_waits", &("c_counts".into(), 0))
    );
    assert!((40..=42).contains(&tests[0].1), "{tests:?}");
    let written = project.read(BASELINE);

    let green = gate(
        "A_LIMIT=30 C_RACES=1",
        "--strict --github --junit junit.xml",
    )
    .exits(0);
    assert_eq!(green.test("c_counts")["result"], "flaky");
    assert_eq!(green.test("c_counts")["known"], true);
    assert!(!green.stderr.contains("::error") && !project.read("junit.xml").contains("<failure"));
    let token = green.test("c_counts")["token"].as_str().unwrap().to_owned();
    let green = green
        .says("known bare c_counts")
        .says("0 flaky, 2 known, 1 steady");
    green.says("cat target/lastorders/findings/hunt.txt");
    assert!(
        project
            .read("target/lastorders/findings/hunt.txt")
            .contains(&token)
    );

    gate("A_LIMIT=40 B_LIMIT=40", "")
        .exits(1)
        .says("1 flaky, 1 known");
    gate("A_LIMIT=10", "")
        .exits(1)
        .says("ms, and the baseline has 4");
    // The failure that it is known for comes first, and must not hide the rarer one.
    let racy = hunt(
        &project,
        "A_LIMIT=40 A_GAMBLES=1",
        &format!("{GATE} a_waits"),
    )
    .exits(1);
    assert_eq!(racy.test("a_waits")["known"], false);
    racy.says("needs no stall, and the baseline has 4");

    let mended = gate("", "--max-stall 10ms").exits(0);
    assert_eq!(
        mended.json()["baseline"]["now_steady"],
        json!(["bare bare c_counts"])
    );
    mended.says("c_counts is now steady");
    assert_eq!(project.read(BASELINE), written);
}

#[test]
fn an_update_changes_only_what_the_hunt_has_judged() {
    let project = project();
    let lines = "version 1\r\nbare bare c_counts race\r\nbare bare renamed 5ms\r\n\
        bare gone b_waits race\r\nbare bare b_waits 90ms\r\nbare bare a_waits 7ms # ask Ann\r\n";
    project.write(BASELINE, lines);
    let update = |faults, more| {
        hunt(
            &project,
            faults,
            &format!("--runs 200 {GATE} --update-baseline {more}"),
        )
    };
    update("", "no_such_test").exits(2).says("left as it was");
    assert_eq!(project.read(BASELINE), lines);

    let ran = update("A_LIMIT=5", "--max-stall 10ms _waits").exits(0);
    ran.says("renamed is no longer in the build")
        .says("0 tests accepted, 2 removed");
    let expected = "version 1\n\nbare bare a_waits 7ms # ask Ann\nbare bare b_waits 90ms\n\
        bare bare c_counts race\n";
    assert_eq!(project.read(BASELINE), expected);
    update("C_RACES=1 A_LIMIT=1", "")
        .exits(0)
        .says("1 test accepted, 1 removed");
    assert!(matches!(known(&project)[..], [(_, 1..=3), (_, 0)]));

    project.write(BASELINE, "version 1\n=======\n");
    update("", "")
        .exits(2)
        .says("ci/known.txt:2: `=======`: a merge has left this mark");
    update("", "--shard 1/2")
        .exits(2)
        .says("cannot be used with");
    hunt(&project, "", "--update-baseline")
        .exits(2)
        .says("needs a file");
}

#[test]
fn the_manifest_has_settings_and_options_win_over_them() {
    let project = project();
    configure(
        &project,
        "max-stall = '10ms'\nruns = 200\nbaseline = 'ci/known.txt'",
    );
    project.write(BASELINE, "version 1\nbare bare c_counts race\n");
    let mut from_below = project.command("hunt --lib --alone --seed 1");
    from_below.current_dir(project.path("src"));
    let ran = run(from_below.envs([("A_LIMIT", "40"), ("C_RACES", "1")]));
    ran.exits(0).says("1 known, 2 steady; 600 runs");
    hunt(&project, "A_LIMIT=40", "--max-stall 1s a_waits").exits(1);

    for (settings, refusal) in [
        (
            "max-stall = 10",
            "`max-stall = 10` under [workspace.metadata.lastorders]: expected 0, or",
        ),
        ("max-stal = '1ms'", "no such setting"),
        ("alone = 'no'", "expected true or false"),
        ("allow-service = ['localhost']", "expected one HOST:PORT"),
        ("[package.metadata.lastorders]", "move it to"),
    ] {
        let manifest = project.read("Cargo.toml");
        let manifest = manifest.replace(
            "package = { name = 'bare', edition = '2024' }",
            "[package]\nname = 'bare'",
        );
        project.write("Cargo.toml", &manifest);
        configure(&project, settings);
        hunt(&project, "", "").exits(2).says(refusal);
    }
}

#[test]
fn a_test_is_told_of_the_allowed_services_and_of_the_workspace() {
    let project = Scratch::bare(".");
    let test = r#"#[test] fn told() {
        let variable = |name| std::env::var(name).unwrap();
        assert_eq!(variable("INSTA_WORKSPACE_ROOT"), std::env::var("ROOT").unwrap_or(env!("CARGO_MANIFEST_DIR").into()));
        assert_eq!(variable("LASTORDERS_ALLOW_SERVICE"), "127.0.0.1:1,localhost:2");
    }"#;
    project.write("src/lib.rs", test);
    configure(&project, "allow-service = ['localhost:2']");
    hunt(&project, "", "--strict --allow-service 127.0.0.1:1").exits(0);
    let own_root = "INSTA_WORKSPACE_ROOT=own ROOT=own LASTORDERS_ALLOW_SERVICE=127.0.0.1:1";
    hunt(&project, own_root, "--strict").exits(0);
    hunt(&project, "", "--strict").exits(1).says("1 broken");
}

#[test]
fn a_test_that_needs_a_service_is_judged_once_that_is_allowed_and_its_replay_line_allows_it() {
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = service.local_addr().unwrap();
    let project = Scratch::bare(".");
    let test = format!(
        r#"#[test] fn asks() {{
            use std::hash::BuildHasher;
            if std::net::TcpStream::connect("{address}").is_ok() {{
                assert_eq!(std::hash::RandomState::new().hash_one(0) % 2, 0);
            }}
        }}"#
    );
    project.write("src/lib.rs", &test);
    let option = format!("--allow-service {address}");
    hunt(&project, "", "--runs 20").exits(2).says(&option);
    let found = hunt(&project, "", &format!("--runs 20 {option}")).exits(1);
    let test = found.test("asks");
    let line = test["findings"][0]["replay"].as_str().unwrap();
    let line = line.replace(" lastorders replay", " \"$0\" replay");
    let replayed = run(project.program("sh").args(["-c", &line, LASTORDERS]));
    replayed.exits(1).says("left: 1");
}

#[test]
fn a_saved_case_is_tried_before_the_search() {
    let project = project();
    let found = hunt(&project, "C_RACES=1", "--runs 300 c_counts").exits(1);
    let token = found.test("c_counts")["token"].as_str().unwrap().to_owned();
    hunt(&project, "C_RACES=1", "--runs 1 c_counts").exits(0);

    let file = "proptest-regressions/bare/bare.c_counts.txt";
    project.write(file, &format!("# kept\n{token}\n"));
    let again = hunt(&project, "C_RACES=1", "--runs 1 c_counts").exits(1);
    assert_eq!(again.test("c_counts")["result"], "flaky");
    again.says(&format!("the saved case at {file}:2 still fails"));
    hunt(&project, "", "--runs 1 --strict c_counts").exits(0);

    project.write(file, &token[..token.len() - 1]);
    hunt(&project, "", "--runs 1")
        .exits(2)
        .says("is not a saved case");
}

#[test]
fn shards_divide_each_tests_runs_and_make_different_ones() {
    let project = project();
    let tokens = ["1/2", "2/2"].map(|shard| {
        let ran = hunt(
            &project,
            "C_RACES=1",
            &format!("--runs 600 --shard {shard}"),
        );
        assert_eq!(ran.test("a_waits")["runs"], 300);
        assert_eq!(ran.json()["shard"], shard);
        let finding = &ran.exits(1).test("c_counts")["findings"][0];
        (
            finding["first_run"].clone(),
            finding["failing_runs"].clone(),
        )
    });
    assert_ne!(tokens[0], tokens[1]);
}
