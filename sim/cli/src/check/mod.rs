//! `lastorders check`: how an MCP server stops, tried on real processes.

// Elsewhere, only the options are in use.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_mut))]

mod catalog;
mod endpoint;
mod error;
#[cfg(target_os = "linux")]
mod live;
mod options;
mod report;
mod text;

use std::process::ExitCode;

pub(crate) use self::options::Options;
use self::report::Report;

pub(crate) fn run(options: Options) -> ExitCode {
    let mut report = Report::new(&options);
    #[cfg(target_os = "linux")]
    let ended = match options.warden {
        true => return live::be_warden(&options),
        false => live::run(&options, &mut report),
    };
    #[cfg(not(target_os = "linux"))]
    let ended = Err(error::Error::NotLinux);
    report.finish(ended)
}
