//! `lastorders test` and `lastorders replay`: a Rust project's lab tests, run through cargo.
//!
//! The lab is never linked, so one command serves every release of it. The two talk through the
//! `LASTORDERS_*` variables and the files of `LASTORDERS_REPORT`.

mod cargo;
mod cargo_args;
mod error;
mod flags;
mod locate;
mod options;
mod output;
mod paste;
mod replay;
mod reports;
mod signals;
mod summary;
mod supervise;
mod sweep;
mod text;
mod transcript;

use std::process::ExitCode;

pub(crate) use self::options::{ReplayOptions, TestOptions, own_arguments_first};

pub(crate) fn test(options: &TestOptions) -> ExitCode {
    error::exit_code(sweep::run(options))
}

pub(crate) fn replay(options: &ReplayOptions) -> ExitCode {
    error::exit_code(replay::run(options))
}
