//! The `lastorders` command. This library only lets its two binaries share code, and has no stable API.

mod project;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Finds shutdown races.
#[derive(Parser)]
#[command(name = "lastorders", bin_name = "lastorders", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Find which of a project's tests are flaky, with no edit
    Hunt(project::HuntOptions),
    /// Run a Rust project's lab tests, with no set-up
    Test(project::TestOptions),
    /// Rerun one failing run, from a token, a saved file or a CI log
    Replay(project::ReplayOptions),
    /// Say whether an edit has fixed the fault that a token was made for
    Verify(project::VerifyOptions),
    /// Check how an MCP server stops, in any language
    Check(lastorders_check::Options),
    /// Print the shell variables that make plain `cargo test` act as `test --parallel`
    Env(project::EnvOptions),
    /// Cargo calls this in place of each test binary during a hunt
    #[command(hide = true)]
    RecordBinary {
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Ends a hunt's tests if the hunt itself is killed
    #[command(hide = true)]
    Reap,
}

/// Runs the command. `args` starts with the program's name.
#[doc(hidden)]
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let args = Vec::from_iter(args);
    if let Some(status) = project::wrap_rustc(&args) {
        return status;
    }
    let args = project::own_arguments_first(&Cli::command(), args);
    match Cli::parse_from(args).command {
        Command::Hunt(options) => project::hunt(&options),
        Command::Test(options) => project::test(&options),
        Command::Replay(options) => project::replay(&options),
        Command::Verify(options) => project::verify(&options),
        Command::Check(options) => lastorders_check::run(options),
        Command::Env(options) => project::env(&options),
        Command::RecordBinary { command } => project::record_binary(&command),
        Command::Reap => project::reap(),
    }
}
