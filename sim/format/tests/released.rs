//! The files in `v1/` were written by release 0.1.0, and are never to be written again.

use std::path::Path;

use lastorders_format::report::{LiveSearch, VERSION};
use lastorders_format::token::Token;
use lastorders_format::{hash, saved};
use serde_json::{Value, json};

const DONE: &str = include_str!("v1/done.json");
const RUNNING: &str = include_str!("v1/running.json");

/// `new` may have further fields.
#[track_caller]
fn assert_keeps(new: &Value, old: &Value, path: &str) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            for (name, value) in old {
                let kept = new
                    .get(name)
                    .unwrap_or_else(|| panic!("{path}/{name} is lost"));
                assert_keeps(kept, value, &format!("{path}/{name}"));
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            std::iter::zip(new, old).for_each(|(new, old)| assert_keeps(new, old, path));
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

#[test]
fn reports_open_whole() {
    for (text, state) in [(DONE, LiveSearch::DONE), (RUNNING, LiveSearch::RUNNING)] {
        let live: LiveSearch = serde_json::from_str(text).unwrap();
        assert_eq!((live.search.version, &*live.state), (VERSION, state));
        assert_keeps(&json!(live), &serde_json::from_str(text).unwrap(), "");
    }
}

#[test]
fn a_saved_case_is_the_reported_run_of_its_test() {
    let search = serde_json::from_str::<LiveSearch>(DONE).unwrap().search;
    let finding = &search.findings[0];
    let token: Token = finding.token.as_ref().unwrap().parse().unwrap();
    assert_eq!(
        token.scenario,
        hash::scenario_code(&search.binary, &search.title, 0)
    );
    assert_eq!(token.plan.choices.len(), finding.choices);
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/v1/saved.txt");
    assert_eq!(saved::read(&file), Ok(vec![(3, token)]));
}
