//! Runs the lab and its peers on the same work, and prints the tables of `docs/figures.md`.

mod programs;
mod report;
mod rows;

use std::process::ExitCode;

use crate::programs::Programs;
use crate::report::Report;
use crate::rows::ROWS;

fn main() -> ExitCode {
    let wanted: Vec<_> = std::env::args_os().skip(1).collect();
    let names = ROWS.map(|(name, _)| name);
    if let Some(unknown) = wanted
        .iter()
        .find(|row| !names.iter().any(|name| name == row))
    {
        eprintln!(
            "there is no row {unknown:?}; name none, or any of {}",
            names.join(", ")
        );
        return ExitCode::from(2);
    }
    let (mut programs, mut report) = (Programs::default(), Report::default());
    let mut status = ExitCode::SUCCESS;
    for (name, measure) in ROWS {
        if wanted.is_empty() || wanted.iter().any(|row| row == name) {
            eprintln!("measuring {name}");
            if let Err(error) = measure(&mut programs, &mut report) {
                eprintln!("cannot measure {name}: {error}");
                status = ExitCode::FAILURE;
            }
        }
    }
    print!("{report}");
    status
}
