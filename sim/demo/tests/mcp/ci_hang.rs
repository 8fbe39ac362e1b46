use std::process::Command;

use lastorders::{Kind, Lab, Outcome, Profile};
use lastorders_demo::mcp::ci_hang::{Probe, scenario, settings};

fn lab(profile: Profile) -> Lab {
    settings(Lab::new().seed(2).runs(300), profile)
}

fn explore(probe: Probe, profile: Profile) -> Outcome {
    lab(profile).explore(move |sim| scenario(sim, probe))
}

#[test]
fn the_hasty_probe_passes_on_a_calm_machine_and_ours_on_a_busy_one() {
    for outcome in [
        explore(Probe::Hasty, Profile::Calm),
        explore(Probe::Ours, Profile::Ci),
    ] {
        assert!(
            outcome.findings().is_empty() && outcome.is_complete(),
            "{outcome}"
        );
    }
}

#[test]
#[should_panic = "saved case proptest-regressions/"]
fn saved() {
    lab(Profile::Ci).check(|sim| scenario(sim, Probe::Hasty));
}

#[test]
fn the_hasty_probe_hangs_on_a_busy_machine_and_replays_from_its_token() {
    let cargo_lab = |replay: Option<&str>| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lastorders-demo"));
        command.args(["ci-hang", "--runs", "200"]).env_clear();
        let output = command
            .envs(replay.map(|token| ("LASTORDERS_REPLAY", token)))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    // Who waits where, and the token. A replay prints a longer timeline.
    let gist = |report: &str| {
        let is_gist = |line: &&str| line.contains("waiting at") || line.contains("replay:");
        report.lines().filter(is_gist).collect::<String>()
    };
    let found = cargo_lab(None);
    assert!(
        found.contains(&format!("{}: \"test\" never returns", Kind::Hang)),
        "{found}"
    );
    let (_, token) = found
        .split_once("LASTORDERS_REPLAY=")
        .expect("a replay line");
    let replayed = cargo_lab(token.split_whitespace().next());
    assert!(replayed.contains("1 finding in 1 run"), "{replayed}");
    assert!(
        replayed.contains("gives up on server/discover"),
        "{replayed}"
    );
    assert_eq!(gist(&replayed), gist(&found));
}
