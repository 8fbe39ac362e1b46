use std::future::{Ready, ready};
use std::io;
use std::path::PathBuf;
use std::process::Command;

use lastorders::{Finish, Lab, Sim};

pub(crate) use crate::asserts::{assert_clean, assert_only, assert_says, ms, secs};

/// What a repair of a fault with files must pass.
pub(crate) const REPAIR_RUNS: u64 = 10_000;

pub(crate) fn lab() -> Lab {
    Lab::new().seed(1).runs(100).isolate(true)
}

/// A scenario that is one server and nothing else.
pub(crate) fn server<F>(
    body: impl Fn(Sim) -> F + Send + Sync + 'static,
) -> impl Fn(Sim) -> Ready<()> + Send + Sync + 'static
where
    F: Future<Output: Finish> + Send + 'static,
{
    move |sim| {
        sim.server("server", |_| body(sim.clone()));
        ready(())
    }
}

/// Requires `work` to get to its end in every run, on a thread of a server. Returns how many of
/// them needed no fork.
#[track_caller]
pub(crate) fn always_works(
    lab: Lab,
    work: impl Fn() -> io::Result<()> + Clone + Send + Sync + 'static,
) -> u64 {
    let outcome = lab.explore(server(move |sim| {
        let work = work.clone();
        async move {
            tokio::task::spawn_blocking(work)
                .await?
                .map(|()| sim.reached("the end"))
        }
    }));
    assert_clean(&outcome);
    assert_eq!(outcome.reached("the end"), outcome.runs(), "{outcome}");
    outcome.summary().rewound_runs
}

/// A new folder, which goes with its run.
pub(crate) fn folder() -> PathBuf {
    let folder = tempfile::tempdir().unwrap().keep().join("data");
    std::fs::create_dir(&folder).unwrap();
    folder
}

pub(crate) fn sh(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

/// This binary, as a program that runs one of its ignored tests.
pub(crate) fn own_program(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--ignored", "--exact", "--nocapture", "--quiet", test])
        .env("AS_A_PROGRAM", "1");
    command
}

/// False if someone runs the ignored tests by hand.
pub(crate) fn is_a_program() -> bool {
    std::env::var_os("AS_A_PROGRAM").is_some()
}
