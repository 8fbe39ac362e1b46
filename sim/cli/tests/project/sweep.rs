use std::time::{Duration, Instant};

use crate::scratch::{CONFIG, LASTORDERS, Scratch, run, target};

#[test]
#[ignore = "builds the scratch project"]
fn it_needs_no_set_up_and_ends_with_a_table() {
    let shop = Scratch::new();
    let ran = shop.run("test").exits(101).says("test racy ... FAILED");
    let ran = ran.says("pass 60 0 shop clean expected 60 1 shop named/by name fail 60 1 shop racy");
    ran.says("FAILED. 4 searches, 240 runs, 1 finding, 2 expected findings");
    assert!(!target().join("debug").exists(), "the ordinary build");

    // The twin's and the race's saved cases now run first.
    let mut command = shop.program(env!("CARGO_BIN_EXE_cargo-lastorders"));
    command.args(["lastorders", "test", "-q"]).env("FIXED", "1");
    run(&mut command)
        .exits(0)
        .says("pass 60 0 shop racy expected 1 1 shop twin");
}

#[test]
#[ignore = "builds the scratch project"]
fn the_projects_flags_are_kept_from_every_source() {
    // The scratch tests compile only with `own_flag` and without `overridden`.
    let loser = "build.rustflags = ['--cfg', 'overridden']\n";
    let table = format!("{loser}target.'cfg(unix)'.rustflags = ['--cfg', 'own_flag']");
    let sources = [
        ("build.rustflags = '--cfg own_flag'", None, None),
        (&table, None, None),
        (loser, Some(("RUSTFLAGS", "--cfg own_flag")), None),
        (
            loser,
            Some(("CARGO_ENCODED_RUSTFLAGS", "--cfg\x1fown_flag")),
            None,
        ),
        ("", Some(("CARGO_BUILD_RUSTFLAGS", "--cfg own_flag")), None),
        (
            "",
            None,
            Some("--config=build.rustflags=['--cfg','own_flag']"),
        ),
    ];
    let shop = Scratch::new();
    for (config, variable, option) in sources {
        shop.write(CONFIG, config);
        let ran = run(shop
            .command("test clean --runs 2")
            .envs(variable)
            .args(option));
        ran.exits(0).says("pass 2 0 shop clean");
    }
}

#[test]
#[ignore = "builds the scratch project"]
fn a_project_that_has_the_flag_keeps_its_own_build() {
    let (shop, own) = (Scratch::new(), target().join("lastorders"));
    let mut command = shop.command("test clean --runs 2 --target-dir");
    command
        .arg(&own)
        .env("RUSTFLAGS", "--cfg own_flag --cfg tokio_unstable");
    run(&mut command).exits(0).says("pass 2 0 shop clean");
    assert!(!own.join("lastorders/debug").exists());
}

#[test]
#[ignore = "builds the scratch project"]
fn shards_add_up_to_the_whole_search() {
    let shop = Scratch::new();
    let count = |options: &str| {
        let search = shop.run(&format!("test named --json --runs 101 {options}"));
        let search = search.exits(0).search("named/by name");
        assert_eq!(search["seed"], "7");
        [&search["runs"], &search["findings"][0]["failing_runs"]].map(|n| n.as_u64().unwrap())
    };
    let parts = ["1/3", "2/3", "3/3"].map(|shard| count(&format!("--seed 7 --shard {shard}")));
    assert_eq!(parts.iter().map(|[runs, _]| runs).sum::<u64>(), 101);
    assert!(parts.iter().all(|[_, failing]| *failing > 0));
    assert_eq!(count("--seed 7 --jobs 1"), count("--seed 7 --jobs 3"));
}

#[test]
#[ignore = "builds the scratch project"]
fn time_is_shared_and_lifts_the_limit_on_runs() {
    let shop = Scratch::new();
    // The harness runs behind this script, which records what the lab is told.
    shop.write(
        "spy.sh",
        "echo \"$LASTORDERS_RUNS $LASTORDERS_TIME\" >told; exec \"$@\"",
    );
    let mut command = shop.command("test --time 2s --json -- clean racy --test-threads=1");
    command.env("FIXED", "1");
    let config = shop.read(CONFIG) + "\ntarget.'cfg(unix)'.runner = 'sh spy.sh'";
    shop.write(CONFIG, &config);
    let began = Instant::now();
    let ran = run(&mut command).exits(0);
    assert!(began.elapsed() >= Duration::from_secs(2));
    assert_eq!(shop.read("told"), "unlimited 1000ms\n");
    assert_eq!(ran.search("racy")["verdict"], "pass");

    let ran = shop.run("test clean --time 100ms --runs 1,000,000,000");
    ran.exits(0)
        .says("its time ran out")
        .says("ok, but incomplete");
}

#[test]
#[ignore = "builds the scratch project"]
fn a_pass_needs_a_search() {
    let shop = Scratch::new();
    shop.run("test ordinary").exits(2).says("no lab test ran");
    shop.run("test --no-run").exits(0);
    let mut command = shop.command("test racy");
    command.env("LASTORDERS_REPLAY", "v1.ieod42cu7000007nvrngc001okv0");
    run(&mut command).exits(101).says("fail 60 1 shop racy");
}

#[test]
#[ignore = "builds the scratch project"]
fn only_a_terminal_gets_a_progress_bar() {
    let shop = Scratch::new();
    let line = "test clean --time 2s";
    let mut script = shop.program("script");
    script.args([
        "-qec",
        &format!("stty cols 100; \"$COMMAND\" {line}"),
        "/dev/null",
    ]);
    script.env("COMMAND", LASTORDERS).env("TERM", "xterm");
    run(&mut script)
        .exits(0)
        .says("Searching")
        .says("0 findings clean");
    let piped = shop.run(line).exits(0);
    assert!(!(piped.stdout + &piped.stderr).contains(['\x1b', '\r']));
}
