//! The command lines of `hunt`, `test`, `replay` and `env`, which mix our options with cargo's.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, Args};
use lastorders_format::Millis;

use super::cargo_args::takes_a_value;
use super::values::{PROFILES, Shard, runs, seed, service, shard, stall, time};

#[derive(Args, Clone, Debug)]
#[command(
    override_usage = "lastorders hunt [OPTIONS] [CARGO TEST ARGUMENTS]...",
    after_help = "Settings can also stand under [workspace.metadata.lastorders] in Cargo.toml.\n\n\
        Exit status: 1 if a test is broken, or flaky and not in the baseline; 2 if none could be \
        judged; 101 if the build fails; 130 after Ctrl-C.",
    mut_args = with_hunts_help
)]
pub(crate) struct HuntOptions {
    #[command(flatten)]
    pub(super) search: SearchOptions,

    /// How slow the machine may be; `ci` stalls for seconds [default: mild stalls]
    #[arg(long, value_parser = PROFILES, ignore_case = true)]
    pub(super) profile: Option<String>,

    /// The most that a run is delayed in all, such as 10ms. A test that needs more is steady
    #[arg(long, value_name = "TIME", value_parser = stall, allow_hyphen_values = true)]
    pub(super) max_stall: Option<Millis>,

    /// A file of known flaky tests, which are listed and do not fail the hunt
    #[arg(long, value_name = "FILE")]
    pub(super) baseline: Option<PathBuf>,

    /// Write what this hunt finds to the baseline
    #[arg(long, conflicts_with = "shard")]
    pub(super) update_baseline: bool,

    /// Only the packages that the changes since this git revision can affect
    #[arg(long, value_name = "REV")]
    pub(super) changed: Option<String>,

    /// Connections to this address are real, and searches go one at a time. Repeat it for more
    #[arg(long, value_name = "HOST:PORT", value_parser = service)]
    pub(super) allow_service: Vec<String>,

    /// Reorder tasks even on `current_thread`, where tokio keeps their order
    #[arg(long)]
    pub(super) any_order: bool,

    /// Do not search tests together, for a project that runs each in a process of its own
    #[arg(long)]
    pub(super) alone: bool,

    /// Also report tasks and threads that are alive when a test ends
    #[arg(long)]
    pub(super) leaks: bool,

    /// Leave atomic operations uninstrumented, for a project that will not build otherwise
    #[arg(long)]
    pub(super) uninstrumented: bool,

    /// What cargo calls --profile
    #[arg(long, value_name = "NAME")]
    pub(super) cargo_profile: Option<String>,

    #[command(flatten)]
    pub(super) outputs: Outputs,

    #[arg(last = true, hide = true)]
    pub(super) cargo: Vec<OsString>,
}

#[derive(Args, Debug)]
#[command(override_usage = "eval \"$(lastorders env [CARGO OPTIONS]...)\"")]
pub(crate) struct EnvOptions {
    #[arg(last = true, hide = true)]
    pub(super) cargo: Vec<OsString>,
}

#[derive(Args, Debug)]
#[command(
    override_usage = "lastorders test [OPTIONS] [CARGO TEST ARGUMENTS]...",
    after_help = "Exit status: that of `cargo test`; 2 if no lab test could run; 130 after Ctrl-C."
)]
pub(crate) struct TestOptions {
    #[command(flatten)]
    pub(super) search: SearchOptions,

    #[command(flatten)]
    pub(super) outputs: Outputs,

    #[arg(last = true, hide = true)]
    pub(super) cargo: Vec<OsString>,
}

#[derive(Args, Debug)]
#[command(
    override_usage = "lastorders replay [OPTIONS] [SOURCE]... [CARGO TEST OPTIONS]...",
    after_help = "Exit status: 0 if the run now passes, 1 if it fails, 2 if it could not be replayed."
)]
pub(crate) struct ReplayOptions {
    /// A token, a file of saved cases, a CI log, or text pasted from one [default: standard input]
    #[arg(value_name = "SOURCE")]
    pub(super) sources: Vec<OsString>,

    /// Save the case under proptest-regressions/, so that `cargo test` tries it first
    #[arg(long)]
    pub(super) keep: bool,

    /// For a token from `hunt --uninstrumented`
    #[arg(long)]
    pub(super) uninstrumented: bool,

    #[command(flatten)]
    pub(super) inspection: super::replay::Inspection,

    #[command(flatten)]
    pub(super) outputs: Outputs,

    #[arg(last = true, hide = true)]
    pub(super) cargo: Vec<OsString>,
}

// The help here is that of `test`.
#[derive(Args, Clone, Debug)]
pub(super) struct SearchOptions {
    /// Runs for each search [default: the test's own, or as many as fit in --time]
    #[arg(long, value_name = "N", value_parser = runs, allow_negative_numbers = true)]
    pub(super) runs: Option<u64>,

    /// Real time for all the searches together, such as 30s or 10m
    #[arg(long, value_parser = time)]
    pub(super) time: Option<Duration>,

    /// The seed of every search [default: the test's own, or else a fresh one; 0 with --shard]
    #[arg(long, value_name = "N", value_parser = seed, allow_negative_numbers = true)]
    pub(super) seed: Option<u64>,

    /// Threads for each search [default: one a core]. Cargo's own option is -j
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub(super) jobs: Option<u16>,

    /// Make only this part of each search, such as 2/8
    #[arg(long, value_name = "K/N", value_parser = shard)]
    pub(super) shard: Option<Shard>,

    /// Interleave tasks in the middle of a poll too, in a build that shows atomic operations
    #[arg(long)]
    pub(super) parallel: bool,

    /// Fail on any note that limits what a pass means
    #[arg(long)]
    pub(super) strict: bool,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Output")]
pub(super) struct Outputs {
    /// Print the result as JSON, and send everything else to standard error
    #[arg(long)]
    pub(super) json: bool,

    /// Write JUnit XML to this file
    #[arg(long, value_name = "FILE")]
    pub(super) junit: Option<PathBuf>,

    /// Write each finding's page in this folder [default: target/lastorders/findings]
    #[arg(long, value_name = "FOLDER")]
    pub(super) html: Option<PathBuf>,

    /// Print GitHub annotations [default: only under GitHub Actions]
    #[arg(long)]
    pub(super) github: bool,
}

fn with_hunts_help(option: Arg) -> Arg {
    let help = match option.get_id().as_str() {
        "runs" => "Runs for each test [default: a few each, and then more where runs differ most]",
        "time" => "Real time for all the tests, such as 30s or 10m [default: up to a minute]",
        "seed" => "The seed of the hunt [default: a fresh one; 0 with --shard]",
        "jobs" => "Tests searched at once [default: one a core]. Cargo's own option is -j",
        "shard" => "Make only this part of each test's runs, such as 2/8",
        "strict" => "Also fail if a test is skipped or cut short",
        // A hunt always interleaves threads.
        "parallel" => return option.hide(true),
        _ => return option,
    };
    option.help(help)
}

/// Moves cargo's arguments behind a `--`, so that ours may stand anywhere among them.
pub(crate) fn own_arguments_first(cli: &clap::Command, args: Vec<OsString>) -> Vec<OsString> {
    let name = args.get(1).and_then(|name| name.to_str());
    let name = name.filter(|name| ["hunt", "test", "replay", "verify", "env"].contains(name));
    let Some(command) = name.and_then(|name| cli.find_subcommand(name)) else {
        return args;
    };
    let mut rest = args.into_iter();
    let mut own: Vec<_> = rest.by_ref().take(2).collect();
    let mut cargos = vec![OsString::from("--")];
    while let Some(arg) = rest.next() {
        let word = arg.to_string_lossy().into_owned();
        let long = word.strip_prefix("--").and_then(|w| w.split('=').next());
        let option = (command.get_arguments()).find(|o| long.is_some() && o.get_long() == long);
        let is_source = matches!(command.get_name(), "replay" | "verify")
            && (word == "-" || !word.starts_with('-') || word.contains('\n'));
        let (list, values) = match option {
            Some(option) => {
                let has_next = option.get_action().takes_values() && !word.contains('=');
                (&mut own, usize::from(has_next))
            }
            None if word == "--" => (&mut cargos, usize::MAX),
            // A pasted log may start with dashes, which clap would take for an option.
            None if is_source && word.contains('\n') => {
                own.push(format!("\n{word}").into());
                continue;
            }
            None if is_source || word == "-h" || word == "--help" => (&mut own, 0),
            None => (&mut cargos, usize::from(takes_a_value(&word))),
        };
        list.push(arg);
        list.extend(rest.by_ref().take(values));
    }
    own.extend(cargos);
    own
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn sorted(line: &str) -> String {
        let args = line.split(' ').map(OsString::from).collect();
        let args = own_arguments_first(&crate::Cli::command(), args);
        args.join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn our_options_may_stand_among_cargos() {
        assert_eq!(
            sorted("l test -p a --runs 5 name --json -j 2 --seed=1 -- --runs x"),
            "l test --runs 5 --json --seed=1 -- -p a name -j 2 -- --runs x"
        );
        assert_eq!(
            sorted("l replay -p a log --release --keep -"),
            "l replay log --keep - -- -p a --release"
        );
        assert_eq!(sorted("l check --json -- a"), "l check --json -- a");
    }
}
