//! Bad input is refused before anything is built.

use std::fs;

use crate::scratch::{LASTORDERS, Scratch, run};

#[test]
fn each_bad_input_is_named() {
    let shop = Scratch::new();
    shop.write("empty.log", "Compiling tokio v1.55.0\n");
    shop.write("logs.zip", "PK\x03\x04");
    let cases = [
        ("test --runs 0", "above 0"),
        ("test --runs -5", "above 0"),
        ("test --time soon", "such as 30s"),
        ("test --shard 9/8", "K from 1 to N"),
        ("test --jobs 0", "--jobs"),
        ("test --junit", "a value is required"),
        ("test --junit tests", "cannot write tests"),
        ("test --html Cargo.toml", "cannot create Cargo.toml"),
        ("replay", "standard input holds no replay token"),
        ("replay missing.log", "there is no file `missing.log`"),
        ("replay empty.log", "empty.log holds no replay token"),
        ("replay logs.zip", "unpack it first"),
        ("replay tests", "cannot read tests"),
        ("replay v1.ieod42cu7000007nvrn", "cut short or mistyped"),
    ];
    for (line, cause) in cases {
        // A target folder of its own, which no other test's build has locked.
        let ran = run(shop
            .command(line)
            .env("CARGO_TARGET_DIR", shop.path("target")));
        ran.exits(2).says(cause);
    }
    fs::remove_file(shop.path("Cargo.toml")).unwrap();
    shop.run("test")
        .exits(2)
        .says("could not find `Cargo.toml`");
}

#[test]
fn the_checker_can_start_itself_again_under_either_name() {
    let project = Scratch::bare(".");
    for program in [LASTORDERS, env!("CARGO_BIN_EXE_cargo-lastorders")] {
        let ran = run(project
            .program(program)
            .args(["check", "--", "sh", "-c", "exit 9"]));
        ran.exits(2).says("the server exited with status 9");
    }
}
