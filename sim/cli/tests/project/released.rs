//! The files in `v1/` were written by release 0.1.0, and are never to be written again.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::scratch::{Scratch, run};

const TEST: &str = include_str!("v1/test.json");
const HUNT: &str = include_str!("v1/hunt.json");
const REPLAY: &str = include_str!("v1/replay.json");

/// Reports as that release's lab did.
const RELEASED_LAB: &str = r#"#[test]
fn racy() {
    let folder = std::env::var("LASTORDERS_REPORT").unwrap();
    std::fs::copy("search.json", folder + "/1-0.json").unwrap();
    panic!();
}"#;

/// Each report, with the command line that gave it.
fn released() -> [(Value, String); 2] {
    let [test, replay] = [TEST, REPLAY].map(|text| serde_json::from_str::<Value>(text).unwrap());
    let token = test["searches"][0]["findings"][0]["token"]
        .as_str()
        .unwrap()
        .to_owned();
    [
        (test, "test racy --json --html findings".into()),
        (replay, format!("replay {token} --json --html findings")),
    ]
}

#[test]
fn the_released_labs_report_gives_the_released_output() {
    let project = Scratch::bare(".");
    project.write("tests/shop.rs", RELEASED_LAB);
    for (old, line) in released() {
        let mut search = old["searches"][0].clone();
        search.as_object_mut().unwrap().remove("verdict");
        search["findings"][0]
            .as_object_mut()
            .unwrap()
            .remove("page");
        project.write("search.json", &search.to_string());
        let new = project.run(&line).json();
        for (field, value) in old.as_object().unwrap() {
            assert_eq!(new.get(field), Some(value), "{field} of `{line}`");
        }
    }
}

/// The path of every field, and its type where it has a value.
fn fields(value: &Value, path: &str) -> BTreeSet<String> {
    let mut found = BTreeSet::from([path.to_owned()]);
    match value {
        Value::Object(object) => {
            let inner = object
                .iter()
                .map(|(name, value)| fields(value, &format!("{path}/{name}")));
            found.extend(inner.flatten());
        }
        Value::Array(items) => {
            found.extend(
                items
                    .iter()
                    .flat_map(|item| fields(item, &format!("{path}[]"))),
            );
        }
        Value::Null => {}
        Value::Bool(_) => found.extend([format!("{path}: bool")]),
        Value::Number(_) => found.extend([format!("{path}: number")]),
        Value::String(_) => found.extend([format!("{path}: string")]),
    }
    found
}

#[test]
#[ignore = "builds the scratch project"]
fn todays_lab_gives_every_released_field() {
    for (old, line) in released() {
        let new = run(Scratch::new().command(&line).env("CI", "1")).json();
        let lost = &fields(&old, "") - &fields(&new, "");
        assert!(lost.is_empty(), "`{line}` lacks {lost:?}");
    }
}

#[test]
#[ignore = "builds tokio"]
fn todays_hunt_gives_every_released_field_and_finds_a_released_tokens_failure() {
    let (project, old) = (
        Scratch::flakes(),
        serde_json::from_str::<Value>(HUNT).unwrap(),
    );
    let build = "--workspace --test planted";
    let line = format!("hunt {build} --runs 100 --seed 1 --json -- select_branch probe_timer");
    let lost = &fields(&old, "") - &fields(&project.run(&line).json(), "");
    assert!(lost.is_empty(), "`{line}` lacks {lost:?}");

    let tests = old["tests"].as_array().unwrap().iter();
    let flaky = Vec::from_iter(tests.filter(|test| test["result"] == "flaky"));
    assert_eq!(flaky.len(), 2);
    for test in flaky {
        let token = test["token"].as_str().unwrap();
        let replayed = project
            .run(&format!("replay {token} {build} --json"))
            .exits(1);
        let again = &replayed.json()["searches"][0]["findings"][0];
        assert_eq!(again["site"], test["findings"][0]["site"]);
    }
}
