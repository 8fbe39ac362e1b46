//! `lastorders hunt`, `test`, `replay` and `verify`: a Rust project's tests, built through cargo.
//!
//! The lab is never linked, so one command serves every release of it. The two talk through the
//! `LASTORDERS_*` variables and the files of `LASTORDERS_REPORT`.

mod build;
mod cargo;
mod cargo_args;
mod cargo_config;
mod debugger;
mod error;
mod files;
mod flags;
mod hunt;
mod locate;
mod lockfile;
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
mod values;
mod verify;

use std::ffi::OsString;
use std::process::ExitCode;

pub(crate) use self::options::{
    EnvOptions, HuntOptions, ReplayOptions, TestOptions, own_arguments_first,
};
pub(crate) use self::verify::VerifyOptions;

pub(crate) fn hunt(options: &HuntOptions) -> ExitCode {
    error::exit_code(hunt::run(options))
}

pub(crate) fn record_binary(command: &[OsString]) -> ExitCode {
    error::exit_code(hunt::record_binary(command))
}

pub(crate) fn reap() -> ExitCode {
    hunt::reap();
    ExitCode::SUCCESS
}

/// `None` unless cargo has called this command in place of rustc.
pub(crate) fn wrap_rustc(args: &[OsString]) -> Option<ExitCode> {
    build::wrap_rustc(args).map(error::exit_code)
}

pub(crate) fn env(options: &EnvOptions) -> ExitCode {
    error::exit_code(build::print_variables(options))
}

pub(crate) fn test(options: &TestOptions) -> ExitCode {
    error::exit_code(sweep::run(options))
}

pub(crate) fn replay(options: &ReplayOptions) -> ExitCode {
    error::exit_code(replay::run(options))
}

pub(crate) fn verify(options: &VerifyOptions) -> ExitCode {
    error::exit_code(verify::run(options))
}
