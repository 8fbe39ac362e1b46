//! The `check` subcommand alone, for the tests to run.

use clap::Parser;

#[derive(Parser)]
enum Command {
    Check(lastorders_check::Options),
}

fn main() -> std::process::ExitCode {
    let Command::Check(options) = Command::parse();
    lastorders_check::run(options)
}
