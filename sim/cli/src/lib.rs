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
    /// Run a Rust project's lab tests, with no set-up
    Test(project::TestOptions),
    /// Rerun one failing run, from a token, a saved file or a CI log
    Replay(project::ReplayOptions),
    /// Check how an MCP server stops, in any language
    Check(lastorders_check::Options),
}

/// Runs the command. `args` starts with the program's name.
#[doc(hidden)]
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let args = project::own_arguments_first(&Cli::command(), args.into_iter().collect());
    match Cli::parse_from(args).command {
        Command::Test(options) => project::test(&options),
        Command::Replay(options) => project::replay(&options),
        Command::Check(options) => lastorders_check::run(options),
    }
}
