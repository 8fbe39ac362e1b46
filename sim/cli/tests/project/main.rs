//! `lastorders hunt`, `test` and `replay`, driven from scratch cargo projects.
//!
//! Those that build the lab or tokio are ignored, since a cold build of those is slow. `.ci/trials/cli.sh` runs them.
#![cfg(target_os = "linux")]

mod cargo_settings;
mod changed;
mod gate;
mod hunt;
mod hunt_plain;
mod interrupts;
mod outputs;
mod parallel;
mod planted;
mod refusals;
mod released;
mod replay;
mod scratch;
mod sweep;
mod tutorial;
