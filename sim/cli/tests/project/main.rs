//! `lastorders test` and `lastorders replay`, driven from a scratch cargo project.
//!
//! Those that build it are ignored, since its cold build is slow. `.ci/trials/cli.sh` runs them.
#![cfg(target_os = "linux")]

mod cargo_settings;
mod interrupts;
mod outputs;
mod refusals;
mod released;
mod replay;
mod scratch;
mod sweep;
