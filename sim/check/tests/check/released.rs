//! The files in `v1/` were written by release 0.1.0, and are never to be written again.

use std::mem::discriminant;

use serde_json::Value;

use crate::harness::stdio;

/// The other strings are sentences, whose wording may change.
const FIXED: [&str; 4] = ["version", "id", "verdict", "eras"];

#[track_caller]
fn assert_has_fields(new: &Value, old: &Value) {
    for (name, value) in old.as_object().unwrap() {
        assert_eq!(discriminant(&new[name]), discriminant(value), "{name}");
        if FIXED.contains(&name.as_str()) {
            assert_eq!(&new[name], value, "{name}");
        }
    }
}

#[test]
fn the_json_keeps_every_field() {
    for (case, released) in [
        (
            stdio("--only eof-idle,probe,delete", "banner"),
            include_str!("v1/finished.json"),
        ),
        (
            stdio("", "").instead(&["./absent"]),
            include_str!("v1/stopped.json"),
        ),
    ] {
        let (run, old) = (case.run(), serde_json::from_str::<Value>(released).unwrap());
        assert_has_fields(&run.json, &old);
        let old_checks = old["checks"].as_array().unwrap();
        assert_eq!(run.checks().len(), old_checks.len());
        for (new, old) in run.checks().iter().zip(old_checks) {
            assert_has_fields(new, old);
        }
    }
}
