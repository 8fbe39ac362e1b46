//! `lastorders hunt`, `test` and `replay`, driven from scratch cargo projects.
//!
//! Those that build the lab are ignored, since its cold build is slow. `.ci/trials/cli.sh` runs them.
#![cfg(target_os = "linux")]

mod cargo_settings;
mod hunt;
mod interrupts;
mod outputs;
mod parallel;
mod refusals;
mod released;
mod replay;
mod scratch;
mod sweep;
