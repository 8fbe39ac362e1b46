//! The `lastorders` command. This library only lets its two binaries share code, and has no stable API.

mod check;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Finds shutdown races.
#[derive(Parser)]
#[command(name = "lastorders", bin_name = "lastorders", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Check how an MCP server stops, in any language
    Check(check::Options),
}

/// Runs the command. `args` starts with the program's name.
#[doc(hidden)]
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    match Cli::parse_from(args).command {
        Command::Check(options) => check::run(options),
    }
}
