//! `lastorders hunt --changed`, in a repository whose workspace is one folder down.

use std::fs;

use crate::scratch::{Ran, Scratch, run};

/// Each package, with the rest of its manifest.
const PACKAGES: [(&str, &str); 4] = [
    ("base", ""),
    ("user", "[dependencies]\nbase.path = '../base'"),
    ("tester", "[dev-dependencies]\nuser.path = '../user'"),
    ("top", "[dependencies]\ntester.path = '../tester'"),
];

fn git(project: &Scratch, line: &str) {
    let mut git = project.program("git");
    git.env("GIT_CONFIG_GLOBAL", "/dev/null");
    git.args(["-c", "user.name=t", "-c", "user.email=t@example.invalid"]);
    run(git.args(line.split(' '))).exits(0);
}

fn hunt(project: &Scratch, line: &str) -> Ran {
    let mut command = project.command(&format!("hunt --json --alone --changed {line}"));
    run(command.current_dir(project.path("rust")))
}

/// The packages whose tests were judged.
fn hunted(project: &Scratch, line: &str) -> String {
    let json = hunt(project, line).exits(0).json();
    let tests = json["tests"].as_array().unwrap().iter();
    let mut packages = Vec::from_iter(tests.map(|test| test["package"].as_str().unwrap()));
    packages.sort();
    packages.join(" ")
}

#[test]
fn only_the_packages_that_a_change_can_affect_are_hunted() {
    let project = Scratch::bare("rust");
    let members = "members = ['base', 'user', 'tester', 'top']";
    project.write(
        "rust/Cargo.toml",
        &(project.read("rust/Cargo.toml") + members),
    );
    for (name, more) in PACKAGES {
        let manifest = format!("[package]\nname = '{name}'\nedition = '2024'\n{more}");
        project.write(&format!("rust/{name}/Cargo.toml"), &manifest);
        project.write(&format!("rust/{name}/src/lib.rs"), "#[test] fn t() {}");
    }
    project.write("rust/base/data.txt", "1");
    hunt(&project, "HEAD")
        .exits(2)
        .says("cannot find the repository");
    run(project
        .program("cargo")
        .arg("generate-lockfile")
        .current_dir(project.path("rust")))
    .exits(0);
    git(&project, "init -q -b trunk");
    git(&project, "add rust");
    git(&project, "commit -qm first");
    hunt(&project, "origin/trunk")
        .exits(2)
        .says("git knows no commit `origin/trunk`");

    let all = "base tester top user";
    for (file, packages) in [
        ("README.md", ""),
        ("rust/user/a \"new\" é.txt", "tester user"),
        ("rust/base/tests/input.txt", "base"),
        ("rust/proptest-regressions/user/a.txt", "user"),
        ("rust/.cargo/notes", all),
        ("schema.sql", all),
    ] {
        project.write(file, "");
        assert_eq!(hunted(&project, "HEAD"), packages, "{file}");
        fs::remove_file(project.path(file)).unwrap();
    }

    // What the trunk has gained meanwhile is not this branch's change.
    git(&project, "branch work");
    project.write("rust/top/data.txt", "2");
    git(&project, "add rust");
    git(&project, "commit -qm second");
    git(&project, "checkout -q work");
    git(&project, "mv rust/base/data.txt rust/user/data.txt");
    git(&project, "commit -qm third");
    assert_eq!(hunted(&project, "trunk"), "base tester user");
    assert_eq!(
        hunted(&project, "trunk --workspace --exclude base"),
        "tester user"
    );
    hunt(&project, "trunk -p top")
        .exits(0)
        .says("none of the chosen tests");
    hunt(&project, "trunk no_such_test")
        .exits(2)
        .says("no test ran");

    // A lockfile that was out of date for one package.
    let lock = project.read("rust/Cargo.lock");
    project.write(
        "rust/Cargo.lock",
        &lock.replace(
            "\"tester\"\nversion = \"0.0.0",
            "\"tester\"\nversion = \"0.0.1",
        ),
    );
    git(&project, "commit -qam fourth");
    project.write("rust/Cargo.lock", &lock);
    assert_eq!(hunted(&project, "HEAD"), "tester top");
}
