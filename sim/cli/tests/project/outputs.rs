use std::fs;

use serde_json::{Value, json};

use crate::scratch::{Scratch, line_of, run, target};

/// What Python's XML parser makes of each test case: its name, and its result if not a pass.
fn junit_cases(shop: &Scratch) -> Value {
    let script = "import json, xml.etree.ElementTree as xml
cases = xml.parse('out/junit.xml').iter('testcase')
results = ('failure', 'error', 'skipped')
print(json.dumps({c.get('name'): [e.tag for e in c if e.tag in results] for c in cases}))";
    run(shop.program("python3").args(["-c", script]))
        .exits(0)
        .json()
}

#[test]
#[ignore = "builds the scratch project"]
fn every_output_tells_a_failure_from_an_expected_finding() {
    let shop = Scratch::new();
    let mut command = shop.command("test --json --junit out/junit.xml --html out");
    command
        .env("BREAK_ORDINARY", "1")
        .env("GITHUB_ACTIONS", "true");
    let ran = run(&mut command).exits(101);

    let report = ran.json();
    assert_eq!(
        (&report["version"], &report["exit_status"]),
        (&json!(1), &json!(101))
    );
    assert_eq!(report["other_failures"], json!(["shop ordinary"]));
    let verdicts = ["clean", "racy", "twin"].map(|title| ran.search(title)["verdict"].clone());
    assert_eq!(verdicts, ["pass", "fail", "expected"]);
    for (title, is_expected) in [("racy", false), ("twin", true)] {
        let page = shop.read(ran.search(title)["findings"][0]["page"].as_str().unwrap());
        assert!(page.contains("class=\"survivor\""));
        assert_eq!(page.contains("its test passes"), is_expected);
    }
    assert_eq!(
        junit_cases(&shop),
        json!({"clean": [], "named/by name": [], "racy": ["failure"], "twin": [], "shop ordinary": ["failure"]})
    );
    let annotations = Vec::from_iter(ran.stderr.lines().filter(|line| line.starts_with("::")));
    let place = format!(
        "::error file=tests/shop.rs,line={},",
        line_of("follow.send(tokio::spawn")
    );
    assert!(
        matches!(annotations[..], [only] if only.starts_with(&place)),
        "{annotations:?}"
    );
}

#[test]
#[ignore = "builds the scratch project"]
fn a_failure_of_cargos_own_reaches_the_junit_file() {
    let shop = Scratch::new();
    shop.run("test --test missing --junit out/junit.xml")
        .exits(101)
        .says("no test target named");
    assert_eq!(junit_cases(&shop), json!({"test": ["error"]}));
}

/// `.ci/trials/cli.sh` then opens these pages in a browser.
#[test]
#[ignore = "builds the scratch project"]
fn hostile_labels_stay_text() {
    let (shop, pages) = (Scratch::new(), target().join("pages"));
    let _ = fs::remove_dir_all(&pages);
    let mut command = shop.command("test --github --junit out/junit.xml --html");
    command
        .arg(&pages)
        .args(["--", "--include-ignored", "hostile", "racy", "stalled"]);
    let ran = run(&mut command).exits(101);
    assert!(!ran.stdout.contains(['\x1b', '\0']));
    assert!(!ran.stdout.contains("\n::error::pwned"));
    assert_eq!(junit_cases(&shop)["hostile"], json!(["failure"]));
    let pages = Vec::from_iter(
        fs::read_dir(pages)
            .unwrap()
            .map(|page| page.unwrap().path()),
    );
    assert_eq!(pages.len(), 3);
    for page in pages {
        assert!(
            !fs::read_to_string(page)
                .unwrap()
                .to_lowercase()
                .contains("<script")
        );
    }
}

#[test]
#[ignore = "builds the scratch project"]
fn the_manual_names_every_field() {
    fn check(value: &Value, manual: &str) {
        for (field, value) in value.as_object().into_iter().flatten() {
            assert!(manual.contains(&format!("`{field}`")), "{field} is missing");
            value
                .as_array()
                .into_iter()
                .flatten()
                .for_each(|item| check(item, manual));
        }
    }
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reports.md");
    let ran = Scratch::new().run("test stalled --json -- --ignored");
    check(&ran.exits(101).json(), &fs::read_to_string(manual).unwrap());
}
