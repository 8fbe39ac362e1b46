//! Why a command ends early.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use super::text::printable_lines;

pub(super) const COULD_NOT_RUN: u8 = 2;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("{0}")]
    CannotRun(String),
    /// Cargo has given the reason already.
    #[error("cargo failed")]
    Cargo { status: u8 },
    #[error("interrupted before any search")]
    Interrupted { status: u8 },
}

impl Error {
    /// For `map_err`: "cannot `verb` `path`: why".
    pub(super) fn at(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |why| Self::CannotRun(format!("cannot {verb} {}: {why}", path.display()))
    }
}

pub(super) fn exit_code(result: Result<u8, Error>) -> ExitCode {
    ExitCode::from(result.unwrap_or_else(|error| {
        let message = printable_lines(&error.to_string());
        let _ = writeln!(io::stderr(), "lastorders: {message}");
        match error {
            Error::CannotRun(_) => COULD_NOT_RUN,
            Error::Cargo { status } | Error::Interrupted { status } => status,
        }
    }))
}
